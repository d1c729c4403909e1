// A register: four elements of one type. Integer arithmetic as expr/scalar_ops.hpp defines it.
#ifndef LANES_GLSL
#define LANES_GLSL

#include "real_math.glsl"

// Only an i64 has a `high` half.
struct Lanes { uvec4 low, high; };

Lanes lanes(uvec4 bits) { return Lanes(bits, uvec4(0)); }
Lanes splat(uvec2 bits) { return Lanes(bits.xxxx, bits.yyyy); }
Lanes choose(bvec4 first, Lanes a, Lanes b) {
  return Lanes(mix(b.low, a.low, first), mix(b.high, a.high, first));
}

// All ones where the top bit is set.
uvec4 sign_mask(uvec4 bits) { return uvec4(ivec4(bits) >> 31); }

// From an i32 or u32 to an i64.
Lanes extend(uvec4 bits, uint type) {
  return Lanes(bits, type == I32 ? sign_mask(bits) : uvec4(0));
}

Lanes wide_add(Lanes a, Lanes b) {
  uvec4 carry;
  const uvec4 low = uaddCarry(a.low, b.low, carry);
  return Lanes(low, a.high + b.high + carry);
}

Lanes wide_subtract(Lanes a, Lanes b) {
  return Lanes(a.low - b.low, a.high - b.high - uvec4(lessThan(a.low, b.low)));
}

bvec4 wide_less(Lanes a, Lanes b) {
  return mix(lessThan(ivec4(a.high), ivec4(b.high)), lessThan(a.low, b.low), equal(a.high, b.high));
}

bvec4 integer_less(uvec4 a, uvec4 b, uint type) {
  return type == I32 ? lessThan(ivec4(a), ivec4(b)) : lessThan(a, b);
}

#ifndef BASIC_OPS_ONLY

// `mask` is all ones where the result is to be -a.
uvec4 negate_where(uvec4 a, uvec4 mask) { return (a ^ mask) - mask; }
Lanes negate_where(Lanes a, uvec4 mask) {
  return wide_subtract(Lanes(a.low ^ mask, a.high ^ mask), Lanes(mask, mask));
}

// The quotient or the remainder. GLSL leaves both undefined for 0, and the latter for negatives.
uvec4 integer_divide(uvec4 a, uvec4 b, uint type, bool wants_remainder) {
  const uvec4 a_sign = extend(a, type).high, b_sign = extend(b, type).high;
  const uvec4 size = negate_where(a, a_sign) / max(negate_where(b, b_sign), 1u);
  const uvec4 quotient = negate_where(size, a_sign ^ b_sign);
  return mix(wants_remainder ? a - quotient * b : quotient, b, equal(b, uvec4(0)));
}

uvec4 shift_left(uvec4 a, uvec4 count) {
  return mix(uvec4(0), a << (count & 31u), lessThan(count, uvec4(32)));
}

uvec4 shift_right(uvec4 a, uvec4 count) {
  return mix(uvec4(0), a >> (count & 31u), lessThan(count, uvec4(32)));
}

// A count that has wrapped below 0 shifts everything out, which picks the terms that apply.
Lanes shift_left(Lanes a, uvec4 count) {
  return Lanes(shift_left(a.low, count), shift_left(a.high, count) |
                                             shift_right(a.low, 32 - count) |
                                             shift_left(a.low, count - 32));
}

Lanes shift_right(Lanes a, uvec4 count) {
  return Lanes(shift_right(a.low, count) | shift_left(a.high, 32 - count) |
                   shift_right(a.high, count - 32), shift_right(a.high, count));
}

Lanes signed_shift_right(Lanes a, uvec4 count) {
  const uvec4 fill = sign_mask(a.high);
  const Lanes shifted = shift_right(Lanes(a.low ^ fill, a.high ^ fill), count);
  return Lanes(shifted.low ^ fill, shifted.high ^ fill);
}

uvec4 shift_count(Lanes count) { return mix(min(count.low, 64u), uvec4(64), bvec4(count.high)); }

bvec4 wide_differs(Lanes a, Lanes b) { return bvec4(a.low ^ b.low | a.high ^ b.high); }

Lanes wide_multiply(Lanes a, Lanes b) {
  uvec4 high, low;
  umulExtended(a.low, b.low, high, low);
  return Lanes(low, high + a.low * b.high + a.high * b.low);
}

Lanes wide_divide(Lanes a, Lanes b, bool wants_remainder) {
  const uvec4 a_sign = sign_mask(a.high), b_sign = sign_mask(b.high);
  const Lanes divisor = negate_where(b, b_sign);
  Lanes quotient = negate_where(a, a_sign), rest = lanes(uvec4(0));
  if ((quotient.high | divisor.high) == uvec4(0)) {
    rest.low = quotient.low % max(divisor.low, 1u);
    quotient.low /= max(divisor.low, 1u);
  } else {
    // Long division: the dividend's bits leave at the top as the quotient's enter at the bottom.
    [[dont_unroll]] for (uint bit = 0; bit < 64; ++bit) {
      rest = wide_add(rest, rest);
      rest.low |= quotient.high >> 31;
      const Lanes reduced = wide_subtract(rest, divisor);
      const bvec4 fits = lessThan(reduced.high, uvec4(SIGN_BIT));
      rest = choose(fits, reduced, rest);
      quotient = wide_add(quotient, quotient);
      quotient.low |= uvec4(fits);
    }
  }
  const Lanes result =
      wants_remainder ? negate_where(rest, a_sign) : negate_where(quotient, a_sign ^ b_sign);
  return choose(equal(b.low | b.high, uvec4(0)), b, result);
}

// Rounds once: the bits that are shifted out leave a trace in the lowest that stays.
vec4 wide_to_real(Lanes a) {
  const Lanes size = negate_where(a, sign_mask(a.high));
  const uvec4 excess = uvec4(findMSB(size.high) + 1);
  const uvec4 kept =
      shift_right(size, excess).low | uvec4(bvec4(shift_left(size.low, 32 - excess)));
  return with_sign_of(vec4(kept) * REAL((127 + excess) << 23), REAL(a.high));
}

// Truncates and saturates, with NaN as 0.
Lanes real_to_integer(vec4 x, uint type) {
  const uvec4 is_negative = sign_mask(BITS(x));
  Lanes result = lanes(mix(uvec4(max(x, 0)), uvec4(~0u), greaterThanEqual(x, vec4(4294967296.0))));
  if (type == I32) {
    result.low =
        mix(uvec4(ivec4(x)), ~SIGN_BIT ^ is_negative, greaterThanEqual(abs(x), vec4(2147483648.0)));
  }
  if (type == I64) {
    const uvec4 exponent = BITS(x) >> 23 & 0xFFu;
    const Lanes top = Lanes(uvec4(0), BITS(x) << 8 | SIGN_BIT);
    result = choose(lessThan(exponent, uvec4(190)),
                    negate_where(shift_right(top, 190 - exponent), is_negative),
                    Lanes(~is_negative, ~SIGN_BIT ^ is_negative));
  }
  return choose(is_nan(x), lanes(uvec4(0)), result);
}

// Word `which` of Philox-2x32-10.
uvec4 philox(uvec4 left, uvec4 right, uvec4 key, uint which) {
  [[unroll]] for (uint round = 0; round < 10; ++round) {
    uvec4 high, low;
    umulExtended(left, uvec4(0xD256D193u), high, low);
    left = high ^ key ^ right;
    right = low;
    key += 0x9E3779B9u;
  }
  return which == 0 ? left : right;
}

#endif
#endif
