// Runs the launch's Program. Its instructions are specialization constants, so the driver keeps
// only the formula's own arithmetic. vk/link.hpp resolves the switch in `perform` beforehand.
//
// Before including it, a family defines OWN_ARGUMENTS, the number of arguments that come before the
// Program's scalars, and SLOTS, the number of packs whose inputs it holds at one time. With
// BASIC_OPS_ONLY defined, the opcodes outside `basic_opcodes` (vk/map.hpp) are left out.
#ifndef INTERPRETER_GLSL
#define INTERPRETER_GLSL

#include "lanes.glsl"
#include "program.glsl"

const uint FAULT_ARGUMENT = OWN_ARGUMENTS + SCALAR_WORDS;
const uint PROGRAM_ARGUMENTS_END = FAULT_ARGUMENT + 2 * CAN_FAULT;

// `held[slot * INPUT_COUNT + port]` is an input of the pack in a slot. The family fills it.
Lanes held[SLOTS * INPUT_COUNT + 1];
Lanes registers[LENGTH];
vec4 row_results;        // One for each row reduction.
uvec2 fault = uvec2(0);  // A FaultRecord.

// The instructions whose values are the same all along a row, and the others.
const uint UNIFORM_PART = 1, VARYING_PART = 2, BOTH_PARTS = 3;

bvec4 live_lanes;  // The last argument of `run`.

Lanes scalar(uint word, uint type) {
  const uint at = OWN_ARGUMENTS + word;
  return splat(uvec2(argument(at), argument(at + uint(type == I64))));
}

uvec4 require(uvec4 holds, uvec4 values, uint kind) {
  const bvec4 fails = both(live_lanes, equal(holds, uvec4(0)));
  const uint value = fails.x ? values.x : fails.y ? values.y : fails.z ? values.z : values.w;
  fault = mix(fault, uvec2(kind, value), bvec2(any(fails)));
  return holds;
}

// The fields of the instruction `code`, as vk/program_constants.hpp packs them.
#define FIRST_TYPE (code.x >> 6 & 3)
#define TYPE (code.x >> 8 & 3)
#define IS_WANTED ((code.x & wanted & 0xF000) * (code.x & wanted & 0xC00) != 0)
#define FIRST registers[code.x >> 16 & 0xFF]
#define SECOND registers[code.x >> 24]
#define THIRD registers[code.y >> 24]
#define IMMEDIATE code.y

// `wanted` has the bits of a phase and of parts, placed as in `code`. It and `slot` are parameters
// and not globals, so that a driver folds them before it unrolls anything.
#define PARAMETERS const uint index, const uvec2 code, const uint slot, const uint wanted
#define ARGUMENTS index, code, slot, wanted

// Each step becomes a function.
#define STEP(NAME, T, A, B, VALUE) \
  void NAME(PARAMETERS) { if (IS_WANTED) { const T a = A, b = B; registers[index] = VALUE; } }
#define ANY_STEP(OP, VALUE) STEP(any_##OP, Lanes, FIRST, SECOND, VALUE)
#define TYPED_STEP(OP, T, VALUE) STEP(T##OP, Lanes, FIRST, SECOND, VALUE)
#define INTEGER_STEP(OP, VALUE) STEP(integer_##OP, uvec4, FIRST.low, SECOND.low, lanes(VALUE))
#define REAL_STEP(OP, VALUE) \
  STEP(real_##OP, vec4, REAL(FIRST.low), REAL(SECOND.low), lanes(BITS(VALUE)))
#include "steps.glsl"

// And a case that does nothing but call it.
void perform(PARAMETERS) {
#define CASE(OP, T) case OP | T << 6:
#define ANY_STEP(OP, VALUE) \
  CASE(OP, F32) CASE(OP, I32) CASE(OP, U32) CASE(OP, I64) any_##OP(ARGUMENTS); break;
#define TYPED_STEP(OP, T, VALUE) CASE(OP, T) T##OP(ARGUMENTS); break;
#define INTEGER_STEP(OP, VALUE) CASE(OP, I32) CASE(OP, U32) integer_##OP(ARGUMENTS); break;
#define REAL_STEP(OP, VALUE) CASE(OP, F32) real_##OP(ARGUMENTS); break;
  switch (code.x & 0xFF) {
#include "steps.glsl"
  }
}

#define PERFORM_2(N, AT) \
  perform(AT, uvec2(N##a, N##b), slot, wanted); perform(AT + 1, uvec2(N##c, N##d), slot, wanted);
#define PERFORM_8(N, AT) \
  PERFORM_2(N##a, AT) PERFORM_2(N##b, AT + 2) PERFORM_2(N##c, AT + 4) PERFORM_2(N##d, AT + 6)
#define PERFORM_32(N, AT) \
  PERFORM_8(N##a, AT) PERFORM_8(N##b, AT + 8) PERFORM_8(N##c, AT + 16) PERFORM_8(N##d, AT + 24)

// Linking removes the calls past the Program's end.
void perform_all(const uint slot, const uint wanted) {
  PERFORM_32(CODE_a, 0) PERFORM_32(CODE_b, 32) PERFORM_32(CODE_c, 64) PERFORM_32(CODE_d, 96)
}

// Leaves the values of one phase, for the pack in `slot`, in `registers`. Only the lanes that are
// `live` can report a fault.
void run(uint slot, uint phase, uint parts, bvec4 live) {
  live_lanes = live;
  perform_all(slot, 0x1000u << phase | parts << 10);
}

// Call at the end of the shader.
void report_fault() {
  if (CAN_FAULT != 0 && fault.x != 0) Word2(address_argument(FAULT_ARGUMENT)).bits = fault;
}

#undef STEP
#undef TYPE
#undef FIRST

#endif
