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
layout(constant_id = 54) const uint CAN_FAULT = 0;  // 1 or 0.

// Specialization constants are scalars, so arrays of them are spelled out.
#define DECLARE_4(N, ID) \
  layout(constant_id = ID) const uint N##a = 0; \
  layout(constant_id = ID + 1) const uint N##b = 0; \
  layout(constant_id = ID + 2) const uint N##c = 0; \
  layout(constant_id = ID + 3) const uint N##d = 0;
#define DECLARE_16(N, ID) \
  DECLARE_4(N##a, ID) DECLARE_4(N##b, ID + 4) DECLARE_4(N##c, ID + 8) DECLARE_4(N##d, ID + 12)
#define DECLARE_64(N, ID) \
  DECLARE_16(N##a, ID) DECLARE_16(N##b, ID + 16) DECLARE_16(N##c, ID + 32) DECLARE_16(N##d, ID + 48)
#define WORDS(N) uvec4(N##a, N##b, N##c, N##d)

DECLARE_4(REDUCTION_, 55)
DECLARE_16(PORT_, 59)
// Two words an instruction.
DECLARE_64(CODE_a, 75) DECLARE_64(CODE_b, 139) DECLARE_64(CODE_c, 203) DECLARE_64(CODE_d, 267)

uvec4 bytes_of(uint word) { return uvec4(word) >> uvec4(0, 8, 16, 24) & 0xFFu; }

struct Reduction { uint reducer, source, phase; };

Reduction reduction_at(uint slot) {
  const uvec4 fields = bytes_of(WORDS(REDUCTION_)[slot]);
  return Reduction(fields.x, fields.y, fields.z);
}

struct Port { uint kind, type, source; };

Port port_at(uint index) {
  const uint lane = index % 4;
  const uvec4 words = uvec4(WORDS(PORT_a)[lane], WORDS(PORT_b)[lane], WORDS(PORT_c)[lane],
                            WORDS(PORT_d)[lane]);
  const uvec4 fields = bytes_of(words[index / 4]);
  return Port(fields.x, fields.y, fields.z);
}

#endif
