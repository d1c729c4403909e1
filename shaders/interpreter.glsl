// Runs the launch's Program. Everything that steers it is a specialization constant, so the driver
// unrolls the loop in `run` and keeps only the formula's own arithmetic.
//
// Before including it, a family defines OWN_ARGUMENTS, the number of arguments that come before the
// Program's scalars, and SLOTS, the number of packs whose inputs it holds at one time. With
// BASIC_OPS_ONLY defined, the opcodes outside `basic_opcodes` (vk/map.hpp) are left out.
#ifndef INTERPRETER_GLSL
#define INTERPRETER_GLSL

#include "lanes.glsl"
#include "program.glsl"

const uint FAULT_ARGUMENT = OWN_ARGUMENTS + SCALAR_WORDS;
const uint PROGRAM_ARGUMENTS_END = FAULT_ARGUMENT + 2 * USES(OP_REQUIRE);

// `held[slot * INPUT_COUNT + port]` is an input of the pack in a slot. The family fills it.
Lanes held[SLOTS * INPUT_COUNT + 1];
Lanes registers[LENGTH];
vec4 row_results;  // One for each row reduction.
uvec2 fault = uvec2(0);  // A FaultRecord.

// The first factor lets a driver drop a case before it unrolls, which keeps compiling quick.
#define IS(OP) ((USES(OP) & uint(op == OP)) != 0)
#define IS_EITHER(A, B) (((USES(A) & uint(op == A)) | (USES(B) & uint(op == B))) != 0)
#define HAS_TYPE(type, TYPE) ((USES_TYPE(TYPE) & uint(type == TYPE)) != 0)

uvec4 real_op(uint op, vec4 a, vec4 b) {
  vec4 r = a;
  if (IS(OP_ADD)) r = real_add(a, b);
  if (IS(OP_SUBTRACT)) r = real_subtract(a, b);
  if (IS(OP_MULTIPLY)) r = real_multiply(a, b);
  if (IS(OP_SIGMOID)) r = real_sigmoid(a);
#ifndef BASIC_OPS_ONLY
  if (IS(OP_DIVIDE)) r = real_divide(a, b);
  if (IS(OP_NEGATE)) r = REAL(BITS(a) ^ SIGN_BIT);
  if (IS(OP_ABS)) r = REAL(BITS(a) & ~SIGN_BIT);
  if (IS(OP_ROUND_F16)) r = REAL(widen(narrow_f16(BITS(a)), F16));
  if (IS(OP_ROUND_BF16)) r = REAL(round_bf16(BITS(a)) & 0xFFFF0000u);
  if (IS(OP_FLOOR)) r = floor(a);
  if (IS(OP_ROUND)) r = roundEven(a);
  if (IS(OP_EXP)) r = real_exp(a);
  if (IS(OP_EXPM1)) r = real_expm1(a);
  if (IS(OP_LOG)) r = real_log(a);
  if (IS(OP_LOG1P)) r = real_log1p(a);
  if (IS(OP_ERF)) r = real_erf(a);
  if (IS(OP_SQRT)) r = real_sqrt(a);
  if (IS(OP_RSQRT)) r = inversesqrt(a);
  if (IS(OP_SIN)) r = real_sin(a);
  if (IS(OP_COS)) r = real_cos(a);
  if (IS(OP_TANH)) r = real_tanh(a);
  if (IS(OP_POW)) r = real_pow(a, b);
  if (IS(OP_MINIMUM)) r = real_minimum(a, b);
  if (IS(OP_MAXIMUM)) r = real_maximum(a, b);
  if (IS(OP_EQUAL)) r = REAL(uvec4(equal(a, b)));
  if (IS(OP_NOT_EQUAL)) r = REAL(uvec4(notEqual(a, b)));
  if (IS(OP_LESS)) r = REAL(uvec4(lessThan(a, b)));
  if (IS(OP_LESS_EQUAL)) r = REAL(uvec4(lessThanEqual(a, b)));
#endif
  return BITS(r);
}

#ifndef BASIC_OPS_ONLY

// For an i32 or u32.
uvec4 integer_op(uint op, uint type, uvec4 a, uvec4 b) {
  const uvec4 fill = extend(a, type).high;
  uvec4 r = a, unused;
  if (IS(OP_NEGATE)) r = -a;
  if (IS(OP_ABS)) r = negate_where(a, fill);
  if (IS(OP_ADD)) r = a + b;
  if (IS(OP_SUBTRACT)) r = a - b;
  if (IS(OP_MULTIPLY)) r = a * b;
  if (IS(OP_MULTIPLY_HIGH)) umulExtended(a, b, r, unused);
  if (IS_EITHER(OP_DIVIDE, OP_REMAINDER)) r = integer_divide(a, b, type, op == OP_REMAINDER);
  if (IS(OP_MINIMUM)) r = mix(b, a, integer_less(a, b, type));
  if (IS(OP_MAXIMUM)) r = mix(a, b, integer_less(a, b, type));
  if (IS(OP_EQUAL)) r = uvec4(equal(a, b));
  if (IS(OP_NOT_EQUAL)) r = uvec4(notEqual(a, b));
  if (IS(OP_LESS)) r = uvec4(integer_less(a, b, type));
  if (IS(OP_LESS_EQUAL)) r = uvec4(not(integer_less(b, a, type)));
  if (IS(OP_SHIFT_LEFT)) r = shift_left(a, b);
  if (IS(OP_SHIFT_RIGHT)) r = shift_right(a ^ fill, b) ^ fill;
  return r;
}

Lanes wide_op(uint op, Lanes a, Lanes b) {
  const uvec4 fill = sign_mask(a.high), count = mix(b.low, uvec4(64), bvec4(b.high | b.low >> 6));
  Lanes r = a;
  if (IS(OP_NEGATE)) r = negate_where(a, uvec4(~0u));
  if (IS(OP_ABS)) r = negate_where(a, fill);
  if (IS(OP_ADD)) r = wide_add(a, b);
  if (IS(OP_SUBTRACT)) r = wide_subtract(a, b);
  if (IS(OP_MULTIPLY)) r = wide_multiply(a, b);
  if (IS_EITHER(OP_DIVIDE, OP_REMAINDER)) r = wide_divide(a, b, op == OP_REMAINDER);
  if (IS_EITHER(OP_MINIMUM, OP_MAXIMUM)) r = choose(equal(wide_less(a, b), bvec4(op == OP_MINIMUM)), a, b);
  if (IS_EITHER(OP_EQUAL, OP_NOT_EQUAL)) {
    r.low = uvec4(bvec4(a.low ^ b.low | a.high ^ b.high)) ^ uint(op == OP_EQUAL);
  }
  if (IS(OP_LESS)) r.low = uvec4(wide_less(a, b));
  if (IS(OP_LESS_EQUAL)) r.low = uvec4(not(wide_less(b, a)));
  if (IS(OP_SHIFT_LEFT)) r = shift_left(a, count);
  if (IS(OP_SHIFT_RIGHT)) {
    r = shift_right(Lanes(a.low ^ fill, a.high ^ fill), count);
    r = Lanes(r.low ^ fill, r.high ^ fill);
  }
  return r;
}

Lanes convert(Lanes a, uint from, uint to) {
  Lanes r = extend(a.low, from);
  if (HAS_TYPE(from, F32)) r = real_to_integer(REAL(a.low), to);
  if (HAS_TYPE(to, F32)) {
    r.low = BITS(from == I32 ? vec4(ivec4(a.low)) : vec4(a.low));
    if (HAS_TYPE(from, I64)) r.low = BITS(wide_to_real(a));
  }
  return r;
}

#endif

// Leaves the values of one phase, for the pack in `slot`, in `registers`. Only the lanes that are
// `live` can report a fault.
void run(uint slot, uint phase, bvec4 live) {
  [[unroll]] for (uint index = 0; index < LENGTH; ++index) {
    const Instruction now = instruction_at(index);
    const uint op = now.op;
    const Lanes a = registers[now.a], b = registers[now.b];
    Lanes r = a;
    if (HAS_TYPE(now.first_type, F32)) r.low = real_op(op, REAL(a.low), REAL(b.low));
#ifndef BASIC_OPS_ONLY
    if (HAS_TYPE(now.first_type, I32) || HAS_TYPE(now.first_type, U32)) {
      r.low = integer_op(op, now.first_type, a.low, b.low);
    }
    if (HAS_TYPE(now.first_type, I64)) r = wide_op(op, a, b);
    if (IS(OP_REDUCED)) r.low = uvec4(BITS(row_results[now.immediate & 3]));
    if (IS(OP_CONVERT)) r = convert(a, now.first_type, now.type);
    if (IS(OP_SWAP_PAIRS)) r = Lanes(a.low.yxwz, a.high.yxwz);
    if (IS(OP_BIT_NOT)) r = Lanes(~a.low, ~a.high);
    if (IS(OP_BIT_AND)) r = Lanes(a.low & b.low, a.high & b.high);
    if (IS(OP_BIT_OR)) r = Lanes(a.low | b.low, a.high | b.high);
    if (IS(OP_BIT_XOR)) r = Lanes(a.low ^ b.low, a.high ^ b.high);
    if (IS(OP_SELECT)) r = choose(bvec4(a.low), b, registers[now.c]);
    if (IS(OP_PHILOX)) r.low = philox(a.low, b.low, registers[now.c].low, now.immediate);
    if (IS(OP_REQUIRE)) {
      const bvec4 fails = both(both(live, equal(a.low, uvec4(0))), bvec4(bool(now.phases >> phase & 1)));
      const uint value = fails.x ? b.low.x : fails.y ? b.low.y : fails.z ? b.low.z : b.low.w;
      fault = mix(fault, uvec2(now.immediate, value), bvec2(any(fails)));
    }
#endif
    if (IS(OP_LOAD)) r = held[slot * INPUT_COUNT + now.immediate];
    if (IS(OP_CONSTANT)) r = extend(uvec4(now.immediate), I32);
    if (IS(OP_SCALAR)) {
      const uint word = OWN_ARGUMENTS + now.immediate;
      r = splat(uvec2(argument(word), argument(word + uint(now.type == I64))));
    }
    registers[index] = Lanes(r.low, USES_TYPE(I64) != 0 ? r.high : uvec4(0));
  }
}

// Call at the end of the shader.
void report_fault() {
  if (USES(OP_REQUIRE) != 0 && fault.x != 0) Word2(address_argument(FAULT_ARGUMENT)).bits = fault;
}

#endif
