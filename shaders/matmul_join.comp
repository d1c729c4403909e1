#version 450
#extension GL_GOOGLE_include_directive : require

// Adds up the pieces of a product's sums, in order, and finishes them. Operand A holds them as f32
// [pieces, batches, m, n], with rows padded to whole packs. A thread takes one pack.

#include "matmul.glsl"

void main() {
  const uint packs = ceil_div(argument(N), 4);
  const uint index = group_index() * GROUP + gl_LocalInvocationID.x;
  const uint column = index % packs * 4;
  const uint row = index / packs % argument(M);
  const uint batch = index / packs / argument(M);
  if (batch >= argument(BATCHES)) return;
  // Runs of pieces keep several loads in flight, and the rounding error small.
  const uint run = 8;
  vec4 total = vec4(0);
  for (uint first = 0; first < argument(PIECES); first += run) {
    vec4 sum = vec4(0);
    [[unroll]] for (uint i = 0; i < run; ++i) {
      const uint piece = min(first + i, argument(PIECES) - 1);
      const Address from = element(A, F32, piece * argument(BATCHES) + batch, row, column);
      const vec4 value = uintBitsToFloat(load_pack(from, F32));
      sum += piece == first + i ? value : vec4(0);
    }
    total += sum;
  }
  store_sums(batch, row, column, total);
}
