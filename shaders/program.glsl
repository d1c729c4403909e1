// The launch's Program, as the specialization constants that vk/program_constants.hpp writes.
#ifndef PROGRAM_GLSL
#define PROGRAM_GLSL

#include "opcodes.glsl"

layout(constant_id = 48) const uint LENGTH = 1;
layout(constant_id = 49) const uint INPUT_COUNT = 1;
layout(constant_id = 50) const uint PORT_COUNT = 2;
layout(constant_id = 51) const uint SCALAR_WORDS = 0;
layout(constant_id = 52) const uint REDUCTION_COUNT = 0;
layout(constant_id = 53) const uint LAST_PHASE = 0;
// One bit for each opcode, and each register type, that occurs.
layout(constant_id = 54) const uint LOW_OPCODES = 0;
layout(constant_id = 55) const uint HIGH_OPCODES = 0;
layout(constant_id = 56) const uint TYPES = 0;

// 1 or 0, and known before any loop is unrolled.
#define USES(OP) ((OP < 32 ? LOW_OPCODES : HIGH_OPCODES) >> (OP & 31) & 1)
#define USES_TYPE(TYPE) (TYPES >> TYPE & 1)

// Specialization constants are scalars, so arrays of them are spelled out.
#define DECLARE_4(N, ID) \
  layout(constant_id = ID) const uint N##a = 0; layout(constant_id = ID + 1) const uint N##b = 0; \
  layout(constant_id = ID + 2) const uint N##c = 0; layout(constant_id = ID + 3) const uint N##d = 0;
#define DECLARE_16(N, ID) \
  DECLARE_4(N##a, ID) DECLARE_4(N##b, ID + 4) DECLARE_4(N##c, ID + 8) DECLARE_4(N##d, ID + 12)
#define DECLARE_64(N, ID) \
  DECLARE_16(N##a, ID) DECLARE_16(N##b, ID + 16) DECLARE_16(N##c, ID + 32) DECLARE_16(N##d, ID + 48)
#define WORDS(N) uvec4(N##a, N##b, N##c, N##d)
// Sets `words` to the four constants of N that are number `quad`, if N has them. Its first four are
// number FIRST. Selections fold away once `quad` is known, where an array would be copied.
#define PICK_4(N, FIRST) words = mix(words, WORDS(N), bvec4(quad == FIRST));
#define PICK_16(N, FIRST) \
  PICK_4(N##a, FIRST) PICK_4(N##b, FIRST + 1) PICK_4(N##c, FIRST + 2) PICK_4(N##d, FIRST + 3)
#define PICK_CODE_16(N, FIRST) if (LENGTH > 2 * (FIRST)) { PICK_16(N, FIRST) }
#define PICK_CODE_64(N, FIRST) \
  PICK_CODE_16(N##a, FIRST) PICK_CODE_16(N##b, FIRST + 4) \
  PICK_CODE_16(N##c, FIRST + 8) PICK_CODE_16(N##d, FIRST + 12)

DECLARE_4(REDUCTION_, 57)
DECLARE_16(PORT_, 61)
DECLARE_64(CODE_a, 77) DECLARE_64(CODE_b, 141) DECLARE_64(CODE_c, 205) DECLARE_64(CODE_d, 269)

uvec4 bytes_of(uint word) { return uvec4(word) >> uvec4(0, 8, 16, 24) & 0xFFu; }

struct Reduction { uint reducer, source, phase; };

Reduction reduction_at(uint slot) {
  const uvec4 fields = bytes_of(WORDS(REDUCTION_)[slot]);
  return Reduction(fields.x, fields.y, fields.z);
}

struct Port { uint kind, type, source; };

Port port_at(uint index) {
  const uint quad = index / 4;
  uvec4 words = uvec4(0);
  PICK_16(PORT_, 0)
  const uvec4 fields = bytes_of(words[index % 4]);
  return Port(fields.x, fields.y, fields.z);
}

struct Instruction {
  uint op, type;
  uint first_type;  // Of the register `a`.
  uint phases, a, b, c, immediate;
};

Instruction instruction_at(uint index) {
  const uint quad = index / 2;
  uvec4 words = uvec4(0);
  PICK_CODE_64(CODE_a, 0) PICK_CODE_64(CODE_b, 16) PICK_CODE_64(CODE_c, 32) PICK_CODE_64(CODE_d, 48)
  words.xy = mix(words.xy, words.zw, bvec2(index % 2));
  const uvec4 fields = bytes_of(words.x);
  const bool has_c = fields.x >= OP_SELECT;
  return Instruction(fields.x, fields.y & 3, fields.y >> 2 & 3, fields.y >> 4, fields.z, fields.w,
                     has_c ? words.y >> 24 : 0, has_c ? words.y & 0xFFFFFFu : words.y);
}

#endif
