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
// The sum is made of whole steps of TILE_K terms.
layout(constant_id = 15) const bool WHOLE_STEPS = false;
// The result is made of whole tiles.
layout(constant_id = 16) const bool WHOLE_TILES = false;

// Where each operand's four arguments start: its address, leading stride and batch stride.
const uint A = 0, B = 4, RESULT = 8, ADDEND = 12;
// The sum is cut into pieces of PIECE_TERMS, each with a result of its own.
const uint M = 16, N = 17, K = 18, PIECE_TERMS = 19;
// Groups count over [pieces, batches, bands, tiles across, tiles down a band]. The last is a power
// of two and this is its logarithm; the three before it are Dividers.
const uint BAND_BITS = 20, TILES_ACROSS = 21, BANDS = 24, BATCHES = 27;

uint ceil_div(uint value, uint divisor) { return (value + divisor - 1) / divisor; }

// Where element `index` of a stored row or column lies, counted in packs of `count` elements.
uint offset(uint operand, uint batch, uint run, uint index, uint count) {
  return batch * (argument(operand + 3) / count) + run * (argument(operand + 2) / count) + index / count;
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
  uint index = group_index() >> argument(BAND_BITS);
  const uint down_band = group_index() - (index << argument(BAND_BITS));
  tile.column = split(index, TILES_ACROSS) * TILE_N;
  tile.row = ((split(index, BANDS) << argument(BAND_BITS)) + down_band) * TILE_M;
  tile.result_batch = index;
  tile.batch = split(index, BATCHES);
  tile.first_term = index * argument(PIECE_TERMS);
  tile.end_term = min(tile.first_term + argument(PIECE_TERMS), argument(K));
  return tile.first_term < argument(K);
}

// One factor as a tile sees it. Its lines are the rows of a, or the columns of b.
struct Factor {
  uint operand;
  bool along_sum;
  bool in_packs;
  uint tile_lines;
  uint first_line;
  uint lines;
};

Factor left_factor(Tile tile) { return Factor(A, A_ALONG_SUM, A_PACKED, TILE_M, tile.row, argument(M)); }

Factor right_factor(Tile tile) { return Factor(B, B_ALONG_SUM, B_PACKED, TILE_N, tile.column, argument(N)); }

// The offset of the pack of `count` elements at this line of the tile and this term of the step.
// Loads under a condition would wait for each other, so a place beyond the factor moves to its
// edge: such lines are never stored, and such terms must be replaced with zeros.
uint source(Factor factor, Tile tile, uint step, uint line, uint term, uint count) {
  line += factor.first_line;
  if (!WHOLE_TILES) line = min(line, factor.lines - (factor.along_sum ? 1 : count));
  if (WHOLE_STEPS) term += step;
  else term = min(step + term, tile.end_term - (factor.along_sum ? count : 1));
  return offset(factor.operand, tile.batch, factor.along_sum ? line : term, factor.along_sum ? term : line, count);
}

bool is_term(Tile tile, uint term) { return WHOLE_STEPS || term < tile.end_term; }

// The addend of four columns from a multiple of four on, as stored. Ask for several before the
// first store, since the compiler may not move a load above one.
uvec4 fetch_addend(uint batch, uint row, uint column) {
  if (!HAS_ADDEND || !PACKED_RESULT) return uvec4(0);
  if (!WHOLE_TILES) row = min(row, argument(M) - 1), column = min(column, argument(N) - 4);
  return load_pack(address_argument(ADDEND), offset(ADDEND, batch, row, column, 4), ADDEND_TYPE);
}

// Finishes the sums of those columns, and stores the ones that are inside the result.
void store_sums(uint batch, uint row, uint column, vec4 sums, uvec4 addend) {
  const bool inside = WHOLE_TILES || (row < argument(M) && column < argument(N));
  const uint at = offset(RESULT, batch, row, column, PACKED_RESULT ? 4 : 1);
  if (PACKED_RESULT) {
    if (HAS_ADDEND) sums += uintBitsToFloat(unpack(addend, ADDEND_TYPE));
    const uvec4 bits = narrow(floatBitsToUint(sums), RESULT_TYPE);
    if (RESULT_TYPE == F32) {
      if (inside) store_pack(address_argument(RESULT), at, U32, bits);
    } else {
      const uvec2 pairs = bits.xz | bits.yw << 16;
      if (inside) store_stored(address_argument(RESULT), at, I64, pairs);
    }
    return;
  }
  const uint count = inside ? min(4, argument(N) - column) : 0;
  [[dont_unroll]] for (uint i = 0; i < count; ++i, sums = sums.yzwx) {
    if (HAS_ADDEND) sums.x += load_real(address_argument(ADDEND), offset(ADDEND, batch, row, column + i, 1), ADDEND_TYPE);
    store_real(address_argument(RESULT), at + i, RESULT_TYPE, sums.x);
  }
}

#endif
