// A matrix product in f32 arithmetic, for every device. A group stages TILE_K terms of its tile in
// shared memory while it fetches the next ones. Where the tile has fewer parts than the group has
// threads, the threads form slices that take turns at the terms, and add up at the end.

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

// Quads change places from term to term, so that neighbouring threads write to different banks.
uint stage_index(Factor factor, uint term, uint quad) {
  const uint quads = factor.tile_lines / 4;
  const uint shuffle = factor.along_sum ? term / 4 % min(quads, 8) : 0;
  return (factor.operand == A ? 0 : TILE_K * A_QUADS) + term * quads + (quad ^ shuffle);
}

// The quad and the first term of a square. Neighbouring squares are neighbours in memory. Where
// there are more threads than squares, some do the same work twice.
uvec2 square_place(Factor factor, uint square) {
  const uint quads = factor.tile_lines / 4;
  if (factor.along_sum) return uvec2(square / (TILE_K / 4) % quads, square % (TILE_K / 4) * 4);
  return uvec2(square % quads, square / quads % (TILE_K / 4) * 4);
}

// Four packs as they are stored.
struct Square {
  uvec4 packs[4];
};

// A thread's square `turn` has four slots.
void assign_slots(Factor factor, Tile tile, uint turn, uint thread) {
  const uint line = square_place(factor, turn * GROUP + thread).x * 4;
  [[unroll]] for (uint i = 0; i < 4; ++i) assign_slot(factor, tile, 4 * turn + i, line + (factor.along_sum ? i : 0), 4);
}

Square fetch(Factor factor, Tile tile, uint step, uint turn, uint thread) {
  const uvec2 corner = square_place(factor, turn * GROUP + thread) * uvec2(4, 1);
  const uvec2 along = factor.along_sum ? uvec2(0, 1) : uvec2(1, 0);
  const Address base = address_argument(factor.operand);
  Square stored;
  [[unroll]] for (uint i = 0; i < 4; ++i) {
    const uvec2 first = corner + i * along.yx;
    if (factor.in_packs) {
      stored.packs[i] = load_pack(base, slot_source(factor, tile, step, 4 * turn + i, first.x, first.y, 4), TYPE);
      continue;
    }
    [[unroll]] for (uint j = 0; j < 4; ++j) {
      const uvec2 at = first + j * along;
      stored.packs[i][j] = load_stored(base, source(factor, tile, step, at.x, at.y, 1), TYPE).x;
    }
  }
  return stored;
}

void put(Factor factor, Tile tile, uint step, uint turn, uint thread, Square stored) {
  const uint square = turn * GROUP + thread;
  mat4 values;
  [[unroll]] for (uint i = 0; i < 4; ++i) {
    values[i] = uintBitsToFloat(factor.in_packs ? unpack(slot_value(factor, 4 * turn + i, stored.packs[i]), TYPE)
                                                : widen(stored.packs[i], TYPE));
  }
  if (factor.along_sum) values = transpose(values);
  const uvec2 place = square_place(factor, square);
  [[unroll]] for (uint i = 0; i < 4; ++i) {
    stage[stage_index(factor, place.y + i, place.x)] = is_term(tile, step + place.y + i) ? values[i] : vec4(0);
  }
}

void main() {
  Tile tile;
  if (!find_tile(tile)) return;
  const Factor a = left_factor(tile), b = right_factor(tile);
  const uint thread = gl_LocalInvocationID.x % GROUP;
  // A thread's quads are spread out, so that its neighbours read the ones between.
  const uvec2 part = uvec2(thread / PARTS_ACROSS % PARTS_DOWN, thread % PARTS_ACROSS);
  const uint slice = SLICES == 1 ? 0 : thread / (PARTS_ACROSS * PARTS_DOWN);

  vec4 sums[PART_M][PART_N / 4];
  [[unroll]] for (uint i = 0; i < PART_M; ++i) {
    [[unroll]] for (uint j = 0; j < PART_N / 4; ++j) sums[i][j] = vec4(0);
  }
  [[unroll]] for (uint s = 0; s < A_SQUARES; ++s) assign_slots(a, tile, s, thread);
  [[unroll]] for (uint s = 0; s < B_SQUARES; ++s) assign_slots(b, tile, s, thread);
  Square next_a[A_SQUARES];
  Square next_b[B_SQUARES];
  // The first round only fetches, and the last only multiplies.
  [[dont_unroll]] for (uint step = tile.first_term;; step += TILE_K) {
    if (step < tile.end_term) {
      [[unroll]] for (uint s = 0; s < A_SQUARES; ++s) next_a[s] = fetch(a, tile, step, s, thread);
      [[unroll]] for (uint s = 0; s < B_SQUARES; ++s) next_b[s] = fetch(b, tile, step, s, thread);
    }
    if (step != tile.first_term) {
      [[unroll]] for (uint turn = 0; turn < TILE_K / SLICES; ++turn) {
        const uint term = turn * SLICES + slice;
        [[unroll]] for (uint i = 0; i < PART_M / 4; ++i) {
          const vec4 rows = stage[stage_index(a, term, i * PARTS_DOWN + part.x)];
          [[unroll]] for (uint j = 0; j < PART_N / 4; ++j) {
            const vec4 columns = stage[stage_index(b, term, j * PARTS_ACROSS + part.y)];
            [[unroll]] for (uint r = 0; r < 4; ++r) {
              sums[i * 4 + r][j] = fma(vec4(rows[r]), columns, sums[i * 4 + r][j]);
            }
          }
        }
      }
      barrier();
    }
    if (step >= tile.end_term) break;
    [[unroll]] for (uint s = 0; s < A_SQUARES; ++s) put(a, tile, step, s, thread, next_a[s]);
    [[unroll]] for (uint s = 0; s < B_SQUARES; ++s) put(b, tile, step, s, thread, next_b[s]);
    barrier();
  }

  [[unroll]] for (uint i = 0; i < PART_M / 4; ++i) {
    [[unroll]] for (uint j = 0; j < PART_N / 4; ++j) {
      const uint row = (i * PARTS_DOWN + part.x) * 4, quad = j * PARTS_ACROSS + part.y;
      if (SLICES != 1) {
        [[unroll]] for (uint r = 0; r < 4; ++r) stage[(slice * TILE_M + row + r) * B_QUADS + quad] = sums[i * 4 + r][j];
        continue;
      }
      const uvec2 first = uvec2(tile.row + row, tile.column + quad * 4);
      uvec4 addends[4];
      [[unroll]] for (uint r = 0; r < 4; ++r) addends[r] = fetch_addend(tile.batch, first.x + r, first.y);
      [[unroll]] for (uint r = 0; r < 4; ++r) store_sums(tile.result_batch, first.x + r, first.y, sums[i * 4 + r][j], addends[r]);
    }
  }
  if (SLICES == 1) return;
  barrier();
  [[dont_unroll]] for (uint at = thread; at < TILE_M * B_QUADS; at += GROUP) {
    const uint row = tile.row + at / B_QUADS, column = tile.column + at % B_QUADS * 4;
    const uvec4 addend = fetch_addend(tile.batch, row, column);
    vec4 total = stage[at];
    [[unroll]] for (uint s = 1; s < SLICES; ++s) total += stage[s * TILE_M * B_QUADS + at];
    store_sums(tile.result_batch, row, column, total, addend);
  }
}
