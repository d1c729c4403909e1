// What the matmul shaders share: their arguments, a group's tile, and how sums are stored.
// vk/matmul.hpp is the other side.
#ifndef MATMUL_GLSL
#define MATMUL_GLSL

#include "dispatch.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint GROUP = 128;
layout(constant_id = 1) const uint RESULT_TYPE = F32;
layout(constant_id = 2) const bool HAS_ADDEND = false;
layout(constant_id = 3) const uint ADDEND_TYPE = F32;
// Rows of the result and of the addend are made of aligned packs.
layout(constant_id = 4) const bool PACKED_RESULT = false;
layout(constant_id = 5) const uint TYPE = F32;
layout(constant_id = 6) const uint TILE_M = 16;
layout(constant_id = 7) const uint TILE_N = 16;
layout(constant_id = 8) const uint TILE_K = 16;
// The results that one thread keeps, or with cooperative matrices one subgroup.
layout(constant_id = 9) const uint PART_M = 16;
layout(constant_id = 10) const uint PART_N = 16;
// Whether a factor is contiguous along the sum, and whether it is made of aligned packs.
layout(constant_id = 11) const bool A_ALONG_SUM = true;
layout(constant_id = 12) const bool A_PACKED = false;
layout(constant_id = 13) const bool B_ALONG_SUM = false;
layout(constant_id = 14) const bool B_PACKED = false;

// Where each operand's four arguments start: its address, leading stride and batch stride.
const uint A = 0, B = 4, RESULT = 8, ADDEND = 12;
// The other arguments. The sum is cut into pieces of PIECE_TERMS, each with a result of its own.
const uint M = 16, N = 17, K = 18, BATCHES = 19, PIECES = 20, PIECE_TERMS = 21;

uint ceil_div(uint value, uint divisor) { return (value + divisor - 1) / divisor; }

uint leading(uint operand) { return argument(operand + 2); }

// Element `index` of line `line` of a matrix as it is stored.
Address element(uint operand, uint type, uint batch, uint line, uint index) {
  const uint offset = batch * argument(operand + 3) + line * leading(operand) + index;
  return advance(address_argument(operand), offset * size_of(type));
}

struct Tile {
  uint batch;
  uint result_batch;  // Counts over pieces, then batches.
  uint row;
  uint column;
  uint first_term;
  uint end_term;
};

// False for a group beyond the last. Groups go down a band of tiles before they go across, so that
// those that run together share both factors in the cache.
bool find_tile(out Tile tile) {
  const uint band_height = 8;
  const uint down = ceil_div(argument(M), TILE_M);
  const uint across = ceil_div(argument(N), TILE_N);
  const uint index = group_index() % (down * across);
  const uint band_top = index / (band_height * across) * band_height;
  const uint height = min(band_height, down - band_top);
  const uint within = index - band_top * across;
  tile.row = (band_top + within % height) * TILE_M;
  tile.column = within / height * TILE_N;
  tile.result_batch = group_index() / (down * across);
  tile.batch = tile.result_batch % argument(BATCHES);
  const uint piece = tile.result_batch / argument(BATCHES);
  tile.first_term = piece * argument(PIECE_TERMS);
  tile.end_term = min(tile.first_term + argument(PIECE_TERMS), argument(K));
  return piece < argument(PIECES);
}

// Finishes the sums of four columns from a multiple of four on, those outside the result aside.
void store_sums(uint batch, uint row, uint column, vec4 sums) {
  if (row >= argument(M) || column >= argument(N)) return;
  const Address addend = element(ADDEND, ADDEND_TYPE, batch, row, column);
  const Address result = element(RESULT, RESULT_TYPE, batch, row, column);
  if (PACKED_RESULT) {
    if (HAS_ADDEND) sums += uintBitsToFloat(unpack(load_pack(addend, ADDEND_TYPE), ADDEND_TYPE));
    store_pack(result, RESULT_TYPE, floatBitsToUint(sums));
    return;
  }
  [[dont_unroll]] for (uint i = 0; i < min(4, argument(N) - column); ++i, sums = sums.yzwx) {
    const float sum = HAS_ADDEND ? sums.x + load_real(addend, i, ADDEND_TYPE) : sums.x;
    store_real(result, i, RESULT_TYPE, sum);
  }
}

#endif
