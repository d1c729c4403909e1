// What the shaders of products share: their arguments, a group's tile, and how sums are stored.
// vk/product.hpp is the other side. A family (matmul_stored.glsl, conv.glsl) includes this, says
// how many FAMILY_ARGUMENTS come first, and defines the four functions that are only declared here.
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
// Rows of the result are not evenly spaced, and the family knows where they lie.
layout(constant_id = 5) const bool SCATTERED_RESULT = false;
layout(constant_id = 6) const uint TYPE = F32;
layout(constant_id = 7) const uint TILE_M = 16;
layout(constant_id = 8) const uint TILE_N = 16;
layout(constant_id = 9) const uint TILE_K = 16;
// The results that one thread keeps, or with cooperative matrices one subgroup.
layout(constant_id = 10) const uint PART_M = 16;
layout(constant_id = 11) const uint PART_N = 16;
// Whether a factor is contiguous along the sum, and whether it is made of aligned packs.
layout(constant_id = 12) const bool A_ALONG_SUM = true;
layout(constant_id = 13) const bool A_PACKED = false;
layout(constant_id = 14) const bool B_ALONG_SUM = false;
layout(constant_id = 15) const bool B_PACKED = false;
// The sum is made of whole steps of TILE_K terms.
layout(constant_id = 16) const bool WHOLE_STEPS = false;
// The result is made of whole tiles.
layout(constant_id = 17) const bool WHOLE_TILES = false;

// Where each operand's four arguments start: its address, leading stride and batch stride.
const uint A = FAMILY_ARGUMENTS, B = A + 4, RESULT = A + 8, ADDEND = A + 12;
// The sum is cut into pieces of PIECE_TERMS, each with a result of its own.
const uint M = A + 16, N = A + 17, K = A + 18, PIECE_TERMS = A + 19;
// Groups count over [pieces, batches, bands, tiles across, tiles down a band]. The last is a power
// of two and this is its logarithm; the three before it are Dividers.
const uint BAND_BITS = A + 20, TILES_ACROSS = A + 21, BANDS = A + 24, BATCHES = A + 27;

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

// Loads under a condition would wait for each other, so a pack of `count` elements beyond the factor
// moves to its edge: such lines are never stored, and such terms must be replaced with zeros.
uint factor_line(Factor factor, uint line, uint count) {
  line += factor.first_line;
  if (!WHOLE_TILES) line = min(line, factor.lines - (factor.along_sum ? 1 : count));
  return line;
}

uint factor_term(Factor factor, Tile tile, uint step, uint term, uint count) {
  if (WHOLE_STEPS) term += step;
  else term = min(step + term, tile.end_term - (factor.along_sum ? count : 1));
  return term;
}

// The offset, in a stored factor, of the pack at this line of the tile and this term of the step.
uint source(Factor factor, Tile tile, uint step, uint line, uint term, uint count) {
  line = factor_line(factor, line, count);
  term = factor_term(factor, tile, step, term, count);
  return offset(factor.operand, tile.batch, factor.along_sum ? line : term, factor.along_sum ? term : line, count);
}

bool is_term(Tile tile, uint term) { return WHOLE_STEPS || term < tile.end_term; }

// A thread fetches each factor's packs in the same few slots at every step, and a slot keeps its
// line. This is called once for each, before the first step.
void assign_slot(Factor factor, Tile tile, uint slot, uint line, uint count);
// What a slot loads at this step, as `source` gives it for a stored factor.
uint slot_source(Factor factor, Tile tile, uint step, uint slot, uint line, uint term, uint count);
// The pack that the last such load stands for.
uvec4 slot_value(Factor factor, uint slot, uvec4 loaded);
// Like `offset`.
uint result_offset(uint batch, uint row, uint column, uint count);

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
  const uint at = result_offset(batch, row, column, PACKED_RESULT ? 4 : 1);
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
