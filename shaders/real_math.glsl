// f32 functions that are good to a few ulp over their whole range, with IEEE's special values.
// Vulkan's own promise neither. `precise` marks
// what a compiler must not rearrange. Devices may flush subnormal results to zero.
#ifndef REAL_MATH_GLSL
#define REAL_MATH_GLSL

#define REAL uintBitsToFloat
#define BITS floatBitsToUint

const uint SIGN_BIT = 0x80000000u, INFINITY_BITS = 0x7F800000u, NAN_BITS = 0x7FC00000u;

bvec4 is_nan(vec4 x) { return greaterThan(BITS(x) << 1, uvec4(INFINITY_BITS << 1)); }
bvec4 is_finite(vec4 x) { return lessThan(BITS(x) & ~SIGN_BIT, uvec4(INFINITY_BITS)); }
bvec4 both(bvec4 a, bvec4 b) { return mix(a, b, a); }
bvec4 either(bvec4 a, bvec4 b) { return mix(b, a, a); }
vec4 with_sign_of(vec4 magnitude, vec4 x) { return REAL(BITS(magnitude) | BITS(x) & SIGN_BIT); }

vec4 real_add(vec4 a, vec4 b) { precise vec4 result = a + b; return result; }
vec4 real_subtract(vec4 a, vec4 b) { precise vec4 result = a - b; return result; }
vec4 real_multiply(vec4 a, vec4 b) { precise vec4 result = a * b; return result; }
// These two pass NaN on.
vec4 real_minimum(vec4 a, vec4 b) { return mix(b, a, either(lessThan(a, b), is_nan(a))); }
vec4 real_maximum(vec4 a, vec4 b) { return mix(b, a, either(greaterThan(a, b), is_nan(a))); }

// A GPU multiplies by a rough reciprocal, so 6 / 3 need not be 2 until the residual is added. Its
// reciprocal of a huge divisor is 0.
vec4 real_divide(vec4 a, vec4 b) {
  const vec4 scale = mix(vec4(1), vec4(0.25), greaterThan(abs(b), vec4(4e37)));
  precise vec4 top = a * scale, bottom = b * scale;
  precise vec4 rough = top / bottom;
  precise vec4 residual = fma(-bottom, rough, top);
  if (IS_SOFTWARE) return rough;
  const vec4 refined = fma(residual, 1 / bottom, rough);
  return mix(rough, with_sign_of(abs(refined), rough), is_finite(refined));
}

vec4 real_sqrt(vec4 x) {
  precise vec4 rough = sqrt(x);
  precise vec4 residual = fma(-rough, rough, x);
  if (IS_SOFTWARE) return rough;
  return mix(rough, fma(residual, 0.5 * inversesqrt(x), rough),
             greaterThan(abs(residual), vec4(0)));
}

// ln 2 in two parts. The first has 8 bits, so its product with 16 bits is exact.
const float LN2_HEAD = 0.69140625, LN2_TAIL = 0.00174093056;

// 2^power, mended by what the rounding of `power` has lost.
vec4 real_exp(vec4 x) {
  vec4 power = x * 1.44269504;
  precise vec4 lost = fma(power, vec4(-0.693147181), x);
  if (IS_SOFTWARE) {
    power = REAL(BITS(power) & 0xFFFFFF00u);
    lost = x - power * LN2_HEAD - power * LN2_TAIL;
    lost += 0.5 * lost * lost;
  }
  const vec4 rough = exp2(power);
  return mix(rough, fma(rough, lost, rough), lessThan(abs(power), vec4(128)));
}

vec4 real_sigmoid(vec4 x) { return 1 / (1 + real_exp(-x)); }

#ifndef BASIC_OPS_ONLY

vec4 real_expm1(vec4 x) {
  vec4 series = 1 / 5040.0 + x * (1 / 40320.0 + x * (1 / 362880.0));
  series = 0.5 + x * (1 / 6.0 + x * (1 / 24.0 + x * (1 / 120.0 + x * (1 / 720.0 + x * series))));
  return mix(real_exp(x) - 1, x * (1 + x * series), lessThan(abs(x), vec4(0.7)));
}

vec4 real_tanh(vec4 x) {
  const vec4 grown = real_expm1(2 * abs(x));
  return with_sign_of(mix(grown / (grown + 2), vec4(1), greaterThan(abs(x), vec4(10))), x);
}

// Least-squares fits: of erf(x) / x in x^2 below 1, and of log2(erfc(x)) in x - 1 from there to 4.
vec4 real_erf(vec4 x) {
  const vec4 z = x * x, t = min(abs(x), 4) - 1;
  vec4 near = -0.0268543288 + z * (0.00518931194 + z * (-0.000801885499 + z * 7.88249711e-05));
  near = 1.12837917 + z * (-0.376126269 + z * (0.112835975 + z * near));
  vec4 far = -0.0598169398 + t * (0.0141623677 + t * (-0.00254645412 + t * 0.000242234886));
  far = -2.66841672 + t * (-3.80722346 + t * (-1.21637479 + t * far));
  return mix(x * near, with_sign_of(1 - exp2(far), x), greaterThanEqual(z, vec4(1)));
}

// Splits a finite |x| into (1 + f) * 2^exponent, with 1 + f between sqrt(1/2) and sqrt(2).
vec4 split_exponent(vec4 x, out vec4 exponent) {
  const uvec4 magnitude = BITS(x) & ~SIGN_BIT;
  const bvec4 subnormal = lessThan(magnitude, uvec4(0x800000u));
  const ivec4 bits = ivec4(mix(magnitude, BITS(vec4(magnitude)), subnormal));
  const ivec4 shift = (bits - 0x3F3504F3) >> 23;
  exponent = vec4(shift) - mix(vec4(0), vec4(149), subnormal);
  return real_subtract(intBitsToFloat(bits - (shift << 23)), vec4(1));
}

// ln(1 + f) is 2 * atanh(s), for s = f / (2 + f). This is that, less 2 * s, over s.
vec4 atanh_tail(vec4 s) {
  const vec4 z = s * s;
  return z * (2 / 3.0 + z * (2 / 5.0 + z * (2 / 7.0 + z * (2 / 9.0 + z * (2 / 11.0)))));
}

vec4 real_log(vec4 x) {
  vec4 exponent;
  const vec4 f = split_exponent(x, exponent);
  const vec4 s = f / (2 + f);
  const vec4 tail = exponent * LN2_TAIL + s * (atanh_tail(s) - f);
  const vec4 finite = real_add(exponent * LN2_HEAD, real_add(f, tail));
  uvec4 result = BITS(mix(x, finite, is_finite(x)));
  result = mix(result, uvec4(NAN_BITS), greaterThan(BITS(x), uvec4(SIGN_BIT)));
  return REAL(mix(result, uvec4(SIGN_BIT | INFINITY_BITS), equal(BITS(x) << 1, uvec4(0))));
}

vec4 real_log1p(vec4 x) {
  precise vec4 sum = 1 + x, lost = x - (sum - 1);
  const vec4 rough = real_log(sum);
  return mix(mix(rough, rough + lost / sum, is_finite(rough)), x, equal(sum, vec4(1)));
}

// The upper 12 bits: the product of two such numbers is exact.
vec4 head_of(vec4 x) { return REAL(BITS(x) & 0xFFFFF000u); }

// |x|^y for finite arguments, x not 0. The logarithm is carried to about 32 bits.
vec4 finite_pow(vec4 x, vec4 y) {
  vec4 exponent;
  const vec4 f = split_exponent(x, exponent);
  const vec4 s_head = head_of(f / (2 + f)), f_head = head_of(f), y_head = head_of(y);
  precise vec4 s_tail = (f - 2 * s_head - s_head * f_head - s_head * (f - f_head)) / (2 + f);
  precise vec4 s = s_head + s_tail;
  // Of ln 2, 16 bits and the rest.
  precise vec4 whole = exponent * 0.693145751953125;
  precise vec4 small = 2 * s_tail + s * atanh_tail(s) + exponent * 1.42860682e-6;
  precise vec4 log_head = head_of(whole + 2 * s_head + small);
  precise vec4 log_tail = whole - log_head + 2 * s_head + small;
  precise vec4 head = y_head * log_head, tail = (y - y_head) * log_head + y * log_tail;
  precise vec4 power = head + tail, lost = head - power + tail;
  return mix(real_exp(head), real_exp(power) * (1 + lost), lessThan(abs(head), vec4(128)));
}

vec4 real_pow(vec4 x, vec4 y) {
  const uvec4 base = BITS(x) & ~SIGN_BIT;
  const bvec4 is_regular = both(is_finite(x), notEqual(base, uvec4(0)));
  const bvec4 grows = equal(greaterThan(base, uvec4(BITS(1.0))), greaterThan(y, vec4(0)));
  const uvec4 limit = mix(uvec4(0), uvec4(INFINITY_BITS), grows);
  uvec4 result = mix(limit, BITS(finite_pow(x, y)), both(is_regular, is_finite(y)));
  result = mix(result, uvec4(BITS(1.0)), equal(base, uvec4(BITS(1.0))));
  const bvec4 is_whole = equal(floor(y), y);
  const bvec4 is_odd = both(is_whole, notEqual(floor(0.5 * y), 0.5 * y));
  result |= mix(uvec4(0), BITS(x) & SIGN_BIT, is_odd);
  const bvec4 is_complex = both(both(is_regular, notEqual(base, BITS(x))), not(is_whole));
  result = mix(result, uvec4(NAN_BITS), either(is_complex, either(is_nan(x), is_nan(y))));
  return mix(REAL(result), vec4(1), either(equal(x, vec4(1)), equal(y, vec4(0))));
}

// 32 bits of 1 / (2 pi), from `first` bits after a point that stands 32 places before its own.
uvec4 turn_bits(uvec4 first) {
  const uint words[] = {0, 0x28BE60DBu, 0x9391054Au, 0x7F09D5F4u,
                        0x7D4D3770u, 0x36D8A566u, 0x4F10E410u, 0x7F9458EAu};
  uvec4 high = uvec4(0), low = uvec4(0);
  [[unroll]] for (uint word = 0; word < 7; ++word) {
    high = mix(high, uvec4(words[word]), equal(first >> 5, uvec4(word)));
    low = mix(low, uvec4(words[word + 1]), equal(first >> 5, uvec4(word)));
  }
  return high << (first & 31u) | low >> 1 >> (~first & 31u);
}

// Payne and Hanek's reduction: the fraction of a turn, in 64 bits, by integer arithmetic.
vec4 reduce_large_angle(vec4 size, out uvec4 quadrant) {
  const uvec4 mantissa = BITS(size) & 0x7FFFFFu | 0x800000u, first = (BITS(size) >> 23) - 118;
  uvec4 high, low, lower, unused, carry;
  umulExtended(mantissa, turn_bits(first + 64), lower, unused);
  umulExtended(mantissa, turn_bits(first + 32), high, low);
  low = uaddCarry(low, lower, carry);
  high += carry + mantissa * turn_bits(first);
  quadrant = (high + 0x20000000u) >> 30;
  const vec4 turns = vec4(ivec4(high - (quadrant << 30))) + vec4(low) / 4294967296.0;
  return mix(REAL(uvec4(NAN_BITS)), turns * (6.28318531 / 4294967296.0), is_finite(size));
}

// sin(size + quarter_turns * pi / 2), for a size that is not negative.
vec4 shifted_sin(vec4 size, uint quarter_turns) {
  const vec4 k = roundEven(size * 0.636619772);
  // Three parts of pi / 2 have 11 bits each, so their products with k are exact.
  precise vec4 near = size - k * 1.5703125 - k * 0.0004837512969970703
                           - k * 7.549533620476723e-08 - k * 2.563344151594519e-12;
  vec4 r = near;
  uvec4 quadrant = uvec4(k);
  const bvec4 is_large = greaterThan(size, vec4(8192));
  if (any(is_large)) {
    uvec4 far_quadrant;
    r = mix(r, reduce_large_angle(size, far_quadrant), is_large);
    quadrant = mix(quadrant, far_quadrant, is_large);
  }
  quadrant += quarter_turns;
  const vec4 z = r * r;
  const vec4 sine = r + r * z * (-0.166666547 + z * (0.0083321543 + z * -0.000195131692));
  const vec4 cosine =
      1 + z * (-0.5 + z * (0.0416666453 + z * (-0.00138872923 + z * 2.44297742e-05)));
  return REAL(BITS(mix(sine, cosine, bvec4(quadrant & 1u))) ^ (quadrant & 2u) << 30);
}

vec4 real_sin(vec4 x) { return REAL(BITS(shifted_sin(abs(x), 0)) ^ BITS(x) & SIGN_BIT); }
vec4 real_cos(vec4 x) { return shifted_sin(abs(x), 1); }

#endif
#endif
