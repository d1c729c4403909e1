#version 450
#extension GL_GOOGLE_include_directive : require

// A matrix product in f32 arithmetic, for every device. A group stages TILE_K terms of its tile in
// shared memory while it fetches the next ones. Where the tile has fewer parts than the group has
// threads, the threads form slices that take turns at the terms, and add up at the end.

#include "matmul.glsl"

// A quad is four lines: rows of a, or columns of b. A square is four terms of a quad.
const uint A_QUADS = TILE_M / 4, B_QUADS = TILE_N / 4;
const uint PARTS_DOWN = TILE_M / PART_M, PARTS_ACROSS = TILE_N / PART_N;
const uint SLICES = GROUP / (PARTS_DOWN * PARTS_ACROSS);
const uint A_SQUARES = (A_QUADS * TILE_K / 4 + GROUP - 1) / GROUP;
const uint B_SQUARES = (B_QUADS * TILE_K / 4 + GROUP - 1) / GROUP;
const uint STAGED = TILE_K * (A_QUADS + B_QUADS);
const uint SLICE_SUMS = SLICES == 1 ? 0 : SLICES * TILE_M * B_QUADS;

// a's quads term by term, then b's. At the end, each slice's sums.
shared vec4 stage[STAGED > SLICE_SUMS ? STAGED : SLICE_SUMS];

struct Factor {
  uint operand;
  bool along_sum;
  bool in_packs;
  uint quads;
  uint stage_start;
  uint first_line;
  uint lines;
};

// Quads change places from term to term, so that neighbouring threads write to different banks.
uint stage_index(Factor factor, uint term, uint quad) {
  const uint shuffle = factor.along_sum ? term / 4 % min(factor.quads, 8) : 0;
  return factor.stage_start + term * factor.quads + (quad ^ shuffle);
}

// The quad and the first term of a square. Neighbouring squares are neighbours in memory.
uvec2 square_place(Factor factor, uint square) {
  if (factor.along_sum) return uvec2(square / (TILE_K / 4), square % (TILE_K / 4) * 4);
  return uvec2(square % factor.quads, square / factor.quads * 4);
}

// Four packs as they are stored, with zeros beyond the factor and the piece.
mat4 fetch(Factor factor, Tile tile, uint first_term, uint square) {
  mat4 packs = mat4(0);
  if (square >= factor.quads * TILE_K / 4) return packs;
  const uvec2 place = square_place(factor, square);
  uvec2 first = uvec2(factor.first_line + place.x * 4, first_term + place.y);
  uvec2 end = uvec2(factor.lines, tile.end_term);
  if (!factor.along_sum) first = first.yx, end = end.yx;
  [[unroll]] for (uint i = 0; i < 4; ++i) {
    const Address from = element(factor.operand, TYPE, tile.batch, first.x + i, first.y);
    if (factor.in_packs) {
      if (first.x + i < end.x && first.y < end.y) packs[i] = uintBitsToFloat(unpack(load_pack(from, TYPE), TYPE));
    } else {
      [[unroll]] for (uint j = 0; j < 4; ++j) {
        if (first.x + i < end.x && first.y + j < end.y) packs[i][j] = load_real(from, j, TYPE);
      }
    }
  }
  return packs;
}

void put(Factor factor, uint square, mat4 packs) {
  if (square >= factor.quads * TILE_K / 4) return;
  const uvec2 place = square_place(factor, square);
  const mat4 by_term = factor.along_sum ? transpose(packs) : packs;
  [[unroll]] for (uint i = 0; i < 4; ++i) stage[stage_index(factor, place.y + i, place.x)] = by_term[i];
}

void main() {
  Tile tile;
  if (!find_tile(tile)) return;
  const Factor a = Factor(A, A_ALONG_SUM, A_PACKED, A_QUADS, 0, tile.row, argument(M));
  const Factor b = Factor(B, B_ALONG_SUM, B_PACKED, B_QUADS, TILE_K * A_QUADS, tile.column, argument(N));
  const uint thread = gl_LocalInvocationID.x;
  // A thread's quads are spread out, so that its neighbours read the ones between.
  const uvec2 part = uvec2(thread / PARTS_ACROSS % PARTS_DOWN, thread % PARTS_ACROSS);
  const uint slice = SLICES == 1 ? 0 : thread / (PARTS_ACROSS * PARTS_DOWN);

  vec4 sums[PART_M][PART_N / 4];
  [[unroll]] for (uint i = 0; i < PART_M; ++i) {
    [[unroll]] for (uint j = 0; j < PART_N / 4; ++j) sums[i][j] = vec4(0);
  }
  mat4 next_a[A_SQUARES];
  mat4 next_b[B_SQUARES];
  // The first round only fetches.
  [[dont_unroll]] for (uint term = tile.first_term;; term += TILE_K) {
    [[unroll]] for (uint s = 0; s < A_SQUARES; ++s) next_a[s] = fetch(a, tile, term, s * GROUP + thread);
    [[unroll]] for (uint s = 0; s < B_SQUARES; ++s) next_b[s] = fetch(b, tile, term, s * GROUP + thread);
    if (term != tile.first_term) {
      [[unroll]] for (uint turn = 0; turn < TILE_K / SLICES; ++turn) {
        const uint t = turn * SLICES + slice;
        [[unroll]] for (uint i = 0; i < PART_M / 4; ++i) {
          const vec4 rows = stage[stage_index(a, t, i * PARTS_DOWN + part.x)];
          [[unroll]] for (uint j = 0; j < PART_N / 4; ++j) {
            const vec4 columns = stage[stage_index(b, t, j * PARTS_ACROSS + part.y)];
            [[unroll]] for (uint r = 0; r < 4; ++r) {
              sums[i * 4 + r][j] = fma(vec4(rows[r]), columns, sums[i * 4 + r][j]);
            }
          }
        }
      }
      barrier();
    }
    if (term >= tile.end_term) break;
    [[unroll]] for (uint s = 0; s < A_SQUARES; ++s) put(a, s * GROUP + thread, next_a[s]);
    [[unroll]] for (uint s = 0; s < B_SQUARES; ++s) put(b, s * GROUP + thread, next_b[s]);
    barrier();
  }

  [[unroll]] for (uint i = 0; i < PART_M; ++i) {
    [[unroll]] for (uint j = 0; j < PART_N / 4; ++j) {
      const uint row = (i / 4 * PARTS_DOWN + part.x) * 4 + i % 4;
      const uint quad = j * PARTS_ACROSS + part.y;
      if (SLICES == 1) store_sums(tile.result_batch, tile.row + row, tile.column + quad * 4, sums[i][j]);
      else stage[(slice * TILE_M + row) * B_QUADS + quad] = sums[i][j];
    }
  }
  if (SLICES == 1) return;
  barrier();
  for (uint at = thread; at < TILE_M * B_QUADS; at += GROUP) {
    vec4 total = stage[at];
    for (uint s = 1; s < SLICES; ++s) total += stage[s * TILE_M * B_QUADS + at];
    store_sums(tile.result_batch, tile.row + at / B_QUADS, tile.column + at % B_QUADS * 4, total);
  }
}
