// Adds up the pieces of a product's sums, in order, and finishes them. Operand A holds them as f32
// [pieces, batches, m, n], with rows padded to whole packs. A thread takes one pack.

// In place of the arguments that only tiles need.
const uint PIECES = PIECE_TERMS, PACKS_ACROSS = TILES_ACROSS, ROWS = BANDS;

void main() {
  uint batch = group_index() * GROUP + gl_LocalInvocationID.x;
  const uint column = split(batch, PACKS_ACROSS) * 4;
  const uint row = split(batch, ROWS);
  if (batch >= argument(BATCHES)) return;
  const uvec4 addend = fetch_addend(batch, row, column);
  // Runs of pieces keep several loads in flight, and the rounding error small.
  const uint run = 8;
  vec4 total = vec4(0);
  for (uint first = 0; first < argument(PIECES); first += run) {
    vec4 sum = vec4(0);
    [[unroll]] for (uint i = 0; i < run; ++i) {
      const uint piece = min(first + i, argument(PIECES) - 1);
      const uint from = offset(A, piece * argument(BATCHES) + batch, row, column, 4);
      const vec4 value = uintBitsToFloat(load_pack(address_argument(A), from, F32));
      sum += piece == first + i ? value : vec4(0);
    }
    total += sum;
  }
  store_sums(batch, row, column, total, addend);
}
