#version 460
#extension GL_GOOGLE_include_directive : require
// GatherKernel, laid out by gpu::GatherGeometry.

#include "index.glsl"

layout(constant_id = 1) const uint PIECE_BYTES = 4;
layout(constant_id = 2) const bool BATCHED = false;

const uint TABLE = 0, INDICES = 3, RESULT = 5, FAULTS = 7, PIECES = 9, ROWS = 10, BATCH_STEP = 11,
           ROW_STEP = 12, PIECE_STEP = 13, BY_ROW_PIECES = 14, BY_COUNT = 17;
const uint FAULT_ROW = 2;

uvec4 load_piece(Address at) {
  if (PIECE_BYTES == 16) return Word4(at).bits;
  if (PIECE_BYTES == 8) return uvec4(Word2(at).bits, 0, 0);
  return uvec4(PIECE_BYTES == 4 ? Word(at).bits : load_narrow(at, PIECE_BYTES), 0, 0, 0);
}

void store_piece(Address at, uvec4 bits) {
  if (PIECE_BYTES == 16) Word4(at).bits = bits;
  else if (PIECE_BYTES == 8) Word2(at).bits = bits.xy;
  else if (PIECE_BYTES == 4) Word(at).bits = bits.x;
  else store_narrow(at, PIECE_BYTES, bits.x);
}

void main() {
  const uint first = group_index() * gl_WorkGroupSize.x * IN_FLIGHT + gl_LocalInvocationID.x;
  uint rows[IN_FLIGHT];
  uint offsets[IN_FLIGHT];
  [[unroll]] for (uint i = 0; i < IN_FLIGHT; ++i) {
    uint k = min(first + i * gl_WorkGroupSize.x, argument(PIECES) - 1);
    offsets[i] = split(k, BY_ROW_PIECES) * argument(PIECE_STEP);
    rows[i] = Word(advance(address_argument(INDICES), k * 4)).bits;
    if (BATCHED) {
      split(k, BY_COUNT);
      offsets[i] += k * argument(BATCH_STEP);
    }
  }
  uvec4 pieces[IN_FLIGHT];
  [[unroll]] for (uint i = 0; i < IN_FLIGHT; ++i) {
    const uint offset = offsets[i] + rows[i] * argument(ROW_STEP);
    pieces[i] = uvec4(0);
    if (rows[i] < argument(ROWS)) pieces[i] = load_piece(element(TABLE, offset));
  }
  [[unroll]] for (uint i = 0; i < IN_FLIGHT; ++i) {
    const uint piece = first + i * gl_WorkGroupSize.x;
    if (piece >= argument(PIECES)) break;
    store_piece(advance(address_argument(RESULT), piece * PIECE_BYTES), pieces[i]);
    if (rows[i] >= argument(ROWS)) Word2(address_argument(FAULTS)).bits = uvec2(FAULT_ROW, rows[i]);
  }
}
