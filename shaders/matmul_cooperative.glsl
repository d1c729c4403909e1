// A product of 16-bit factors on cooperative matrices of type REAL. A group stages TILE_K terms of
// its tile in shared memory, as they are stored, while it fetches the next ones.

#include "matmul.glsl"

layout(constant_id = 15) const uint SUBGROUP = 32;
// The shape that the device multiplies.
layout(constant_id = 16) const uint MATRIX_M = 16;
layout(constant_id = 17) const uint MATRIX_N = 16;
layout(constant_id = 18) const uint MATRIX_K = 16;
// With two stages, one is filled while the other is multiplied.
layout(constant_id = 19) const uint STAGES = 2;

#define MatrixA coopmat<REAL, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define MatrixB coopmat<REAL, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>

// A pack is eight elements here. One more pack a line spreads a matrix's lines over the banks.
const uint A_LINES = A_ALONG_SUM ? TILE_M : TILE_K, A_PACKS = (A_ALONG_SUM ? TILE_K : TILE_M) / 8;
const uint B_LINES = B_ALONG_SUM ? TILE_N : TILE_K, B_PACKS = (B_ALONG_SUM ? TILE_K : TILE_N) / 8;
const uint A_FETCHES = (A_LINES * A_PACKS + GROUP - 1) / GROUP;
const uint B_FETCHES = (B_LINES * B_PACKS + GROUP - 1) / GROUP;
const uint STAGE = A_LINES * (A_PACKS + 1) + B_LINES * (B_PACKS + 1);
// At the end each subgroup passes its sums through shared memory, a row of matrices at a time.
const uint SUMS_PITCH = PART_N / 4 + 2;
const uint PASSED_SUMS = GROUP / SUBGROUP * MATRIX_M * SUMS_PITCH;
const uint DOWN = PART_M / MATRIX_M, ACROSS = PART_N / MATRIX_N;

shared uvec4 stages[STAGES * STAGE > PASSED_SUMS ? STAGES * STAGE : PASSED_SUMS];

struct Factor {
  uint operand;
  bool along_sum;
  bool in_packs;
  uint lines;
  uint packs;
  uint stage_start;
  uint first;  // The tile's first row of a, or column of b.
  uint count;  // All of them.
};

// Zeros beyond the factor and the piece.
uvec4 fetch(Factor factor, Tile tile, uint first_term, uint pack) {
  uvec2 place = uvec2(factor.first, first_term);
  uvec2 end = uvec2(factor.count, tile.end_term);
  if (!factor.along_sum) place = place.yx, end = end.yx;
  place += uvec2(pack / factor.packs, pack % factor.packs * 8);
  const Address from = element(factor.operand, TYPE, tile.batch, place.x, place.y);
  uvec4 bits = uvec4(0);
  if (factor.in_packs) {
    if (all(lessThan(place, end))) bits = Word4(from).bits;
  } else {
    [[unroll]] for (uint i = 0; i < 8; ++i) {
      if (place.x < end.x && place.y + i < end.y) bits[i / 2] |= load_narrow(advance(from, i * 2), 2) << i % 2 * 16;
    }
  }
  return bits;
}

void put(Factor factor, uint stage, uint pack, uvec4 bits) {
  const uint size = factor.lines * factor.packs;
  if (size % GROUP == 0 || pack < size) stages[stage + factor.stage_start + pack + pack / factor.packs] = bits;
}

// Of the matrix that starts at this row of a, or column of b, and this term.
uint matrix_start(Factor factor, uint stage, uint index, uint term) {
  const uvec2 place = factor.along_sum ? uvec2(index, term) : uvec2(term, index);
  return stage + factor.stage_start + place.x * (factor.packs + 1) + place.y / 8;
}

void main() {
  Tile tile;
  if (!find_tile(tile)) return;
  const Factor a = Factor(A, A_ALONG_SUM, A_PACKED, A_LINES, A_PACKS, 0, tile.row, argument(M));
  const Factor b = Factor(B, B_ALONG_SUM, B_PACKED, B_LINES, B_PACKS, A_LINES * (A_PACKS + 1),
                          tile.column, argument(N));
  const uint thread = gl_LocalInvocationID.x % GROUP;
  const uint part_row = gl_SubgroupID / (TILE_N / PART_N) * PART_M;
  const uint part_column = gl_SubgroupID % (TILE_N / PART_N) * PART_N;
  const int by_rows = gl_CooperativeMatrixLayoutRowMajor;
  const int by_columns = gl_CooperativeMatrixLayoutColumnMajor;

  Sums sums[DOWN][ACROSS];
  [[unroll]] for (uint i = 0; i < DOWN; ++i) {
    [[unroll]] for (uint j = 0; j < ACROSS; ++j) sums[i][j] = Sums(0.0);
  }
  uvec4 next_a[A_FETCHES];
  uvec4 next_b[B_FETCHES];
  [[unroll]] for (uint f = 0; f < A_FETCHES; ++f) next_a[f] = fetch(a, tile, tile.first_term, f * GROUP + thread);
  [[unroll]] for (uint f = 0; f < B_FETCHES; ++f) next_b[f] = fetch(b, tile, tile.first_term, f * GROUP + thread);
  uint stage = 0;
  [[dont_unroll]] for (uint term = tile.first_term; term < tile.end_term; term += TILE_K) {
    [[unroll]] for (uint f = 0; f < A_FETCHES; ++f) put(a, stage, f * GROUP + thread, next_a[f]);
    [[unroll]] for (uint f = 0; f < B_FETCHES; ++f) put(b, stage, f * GROUP + thread, next_b[f]);
    [[unroll]] for (uint f = 0; f < A_FETCHES; ++f) next_a[f] = fetch(a, tile, term + TILE_K, f * GROUP + thread);
    [[unroll]] for (uint f = 0; f < B_FETCHES; ++f) next_b[f] = fetch(b, tile, term + TILE_K, f * GROUP + thread);
    barrier();
    [[unroll]] for (uint t = 0; t < TILE_K; t += MATRIX_K) {
      MatrixB columns[ACROSS];
      [[unroll]] for (uint j = 0; j < ACROSS; ++j) {
        const uint start = matrix_start(b, stage, part_column + j * MATRIX_N, t);
        if (B_ALONG_SUM) coopMatLoad(columns[j], stages, start, B_PACKS + 1, by_columns);
        else coopMatLoad(columns[j], stages, start, B_PACKS + 1, by_rows);
      }
      [[unroll]] for (uint i = 0; i < DOWN; ++i) {
        MatrixA rows;
        const uint start = matrix_start(a, stage, part_row + i * MATRIX_M, t);
        if (A_ALONG_SUM) coopMatLoad(rows, stages, start, A_PACKS + 1, by_rows);
        else coopMatLoad(rows, stages, start, A_PACKS + 1, by_columns);
        [[unroll]] for (uint j = 0; j < ACROSS; ++j) sums[i][j] = coopMatMulAdd(rows, columns[j], sums[i][j]);
      }
    }
    if (STAGES == 1) barrier();
    else stage = STAGE - stage;
  }

  barrier();
  const uint passed = gl_SubgroupID * MATRIX_M * SUMS_PITCH;
  [[unroll]] for (uint i = 0; i < DOWN; ++i) {
    [[unroll]] for (uint j = 0; j < ACROSS; ++j) {
      coopMatStore(sums[i][j], stages, passed + j * MATRIX_N / 4, SUMS_PITCH, by_rows);
    }
    subgroupBarrier();
    for (uint first = 0; first < MATRIX_M * PART_N / 4; first += SUBGROUP) {
      const uint row = (first + gl_SubgroupInvocationID) / (PART_N / 4);
      const uint pack = (first + gl_SubgroupInvocationID) % (PART_N / 4);
      store_sums(tile.result_batch, tile.row + part_row + i * MATRIX_M + row, tile.column + part_column + pack * 4,
                 uintBitsToFloat(stages[passed + row * SUMS_PITCH + pack]));
    }
    subgroupBarrier();
  }
}
