// A product of 16-bit factors on cooperative matrices of type REAL. A group stages TILE_K terms of
// its tile in shared memory, as they are stored, while it fetches the next ones.

layout(constant_id = 18) const uint SUBGROUP = 32;
// The shape that the device multiplies.
layout(constant_id = 19) const uint MATRIX_M = 16;
layout(constant_id = 20) const uint MATRIX_N = 16;
layout(constant_id = 21) const uint MATRIX_K = 16;

#define MatrixA coopmat<REAL, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define MatrixB coopmat<REAL, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>

// A pack is eight elements here, and a run is the contiguous ones of a step.
const uint A_FETCHES = TILE_M * TILE_K / 8 / GROUP, B_FETCHES = TILE_N * TILE_K / 8 / GROUP;
// One more pack a run spreads the runs of a matrix over the banks.
const uint A_STAGE = TILE_M * TILE_K / 8 + (A_ALONG_SUM ? TILE_M : TILE_K);
const uint STAGE = A_STAGE + TILE_N * TILE_K / 8 + (B_ALONG_SUM ? TILE_N : TILE_K);
// At the end each subgroup passes its sums through shared memory, a row of matrices at a time.
const uint SUMS_PITCH = PART_N / 4 + 2;
const uint PASSED_SUMS = GROUP / SUBGROUP * MATRIX_M * SUMS_PITCH;
const uint STORES = MATRIX_M * PART_N / 4 / SUBGROUP;
const uint DOWN = PART_M / MATRIX_M, ACROSS = PART_N / MATRIX_N;

shared uvec4 stage[STAGE > PASSED_SUMS ? STAGE : PASSED_SUMS];

uint run_packs(Factor factor) { return (factor.along_sum ? TILE_K : factor.tile_lines) / 8; }

// The line and the term at which one of a thread's packs starts.
uvec2 pack_place(Factor factor, uint turn) {
  const uint packs = run_packs(factor), thread = gl_LocalInvocationID.x % GROUP;
  const uint pack = turn * GROUP + thread;
  const uvec2 stored = GROUP % packs == 0 ? uvec2(turn * (GROUP / packs) + thread / packs, thread % packs * 8)
                                          : uvec2(pack / packs, pack % packs * 8);
  return factor.along_sum ? stored : stored.yx;
}

// What moving by this many lines and terms adds to an index into the stage.
uint stage_offset(Factor factor, uvec2 place) {
  const uvec2 stored = factor.along_sum ? place : place.yx;
  return stored.x * (run_packs(factor) + 1) + stored.y / 8;
}

uint stage_index(Factor factor, uvec2 place) { return (factor.operand == A ? 0 : A_STAGE) + stage_offset(factor, place); }

uvec4 fetch(Factor factor, Tile tile, uint step, uint turn) {
  const uvec2 place = pack_place(factor, turn);
  return load_pack(address_argument(factor.operand), slot_source(factor, tile, step, turn, place.x, place.y, 8), U32);
}

void put(Factor factor, Tile tile, uint step, uint turn, uvec4 bits) {
  const uvec2 place = pack_place(factor, turn);
  const uvec4 value = slot_value(factor, turn, bits);
  stage[stage_index(factor, place)] = is_term(tile, step + place.y) ? value : uvec4(0);
}

// Both at once, for a factor that is not in packs.
void gather(Factor factor, Tile tile, uint step) {
  [[dont_unroll]] for (uint turn = 0; turn < factor.tile_lines * TILE_K / 8 / GROUP; ++turn) {
    const uvec2 place = pack_place(factor, turn);
    uvec4 bits = uvec4(0);
    [[unroll]] for (uint i = 0; i < 8; ++i) {
      const uvec2 at = place + (factor.along_sum ? uvec2(0, i) : uvec2(i, 0));
      const uint value = load_stored(address_argument(factor.operand), source(factor, tile, step, at.x, at.y, 1), TYPE).x;
      bits[i / 2] |= (is_term(tile, step + at.y) ? value : 0) << i % 2 * 16;
    }
    stage[stage_index(factor, place)] = bits;
  }
}

uvec4 next_a[A_FETCHES];
uvec4 next_b[B_FETCHES];
Sums sums[DOWN][ACROSS];

void assign_slots(Tile tile) {
  const Factor a = left_factor(tile), b = right_factor(tile);
  [[unroll]] for (uint f = 0; f < A_FETCHES; ++f) assign_slot(a, tile, f, pack_place(a, f).x, 8);
  [[unroll]] for (uint f = 0; f < B_FETCHES; ++f) assign_slot(b, tile, f, pack_place(b, f).x, 8);
}

void fetch_step(Tile tile, uint step) {
  const Factor a = left_factor(tile), b = right_factor(tile);
  if (A_PACKED) [[unroll]] for (uint f = 0; f < A_FETCHES; ++f) next_a[f] = fetch(a, tile, step, f);
  if (B_PACKED) [[unroll]] for (uint f = 0; f < B_FETCHES; ++f) next_b[f] = fetch(b, tile, step, f);
}

void put_step(Tile tile, uint step) {
  const Factor a = left_factor(tile), b = right_factor(tile);
  if (A_PACKED) [[unroll]] for (uint f = 0; f < A_FETCHES; ++f) put(a, tile, step, f, next_a[f]);
  else gather(a, tile, step);
  if (B_PACKED) [[unroll]] for (uint f = 0; f < B_FETCHES; ++f) put(b, tile, step, f, next_b[f]);
  else gather(b, tile, step);
}

const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor, BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

// Adds the staged terms to the sums of the part that starts at this row and column of the tile.
void multiply_step(Tile tile, uvec2 part) {
  const Factor a = left_factor(tile), b = right_factor(tile);
  [[unroll]] for (uint t = 0; t < TILE_K; t += MATRIX_K) {
    MatrixB columns[ACROSS];
    [[unroll]] for (uint j = 0; j < ACROSS; ++j) {
      const uint start = stage_index(b, uvec2(part.y, 0)) + stage_offset(b, uvec2(j * MATRIX_N, t));
      if (B_ALONG_SUM) coopMatLoad(columns[j], stage, start, TILE_K / 8 + 1, BY_COLUMNS);
      else coopMatLoad(columns[j], stage, start, TILE_N / 8 + 1, BY_ROWS);
    }
    [[unroll]] for (uint i = 0; i < DOWN; ++i) {
      MatrixA rows;
      const uint start = stage_index(a, uvec2(part.x, 0)) + stage_offset(a, uvec2(i * MATRIX_M, t));
      if (A_ALONG_SUM) coopMatLoad(rows, stage, start, TILE_K / 8 + 1, BY_ROWS);
      else coopMatLoad(rows, stage, start, TILE_M / 8 + 1, BY_COLUMNS);
      [[unroll]] for (uint j = 0; j < ACROSS; ++j) sums[i][j] = coopMatMulAdd(rows, columns[j], sums[i][j]);
    }
  }
}

// The row and the column at which one of a thread's packs of passed sums starts.
uvec2 sums_place(uint turn) {
  const uint packs = PART_N / 4, lane = gl_SubgroupInvocationID % SUBGROUP;
  if (SUBGROUP % packs == 0) return uvec2(turn * (SUBGROUP / packs) + lane / packs, lane % packs * 4);
  return uvec2((turn * SUBGROUP + lane) / packs, (turn * SUBGROUP + lane) % packs * 4);
}

void main() {
  Tile tile;
  if (!find_tile(tile)) return;
  const uvec2 part = uvec2(gl_SubgroupID / (TILE_N / PART_N) * PART_M, gl_SubgroupID % (TILE_N / PART_N) * PART_N);
  [[unroll]] for (uint i = 0; i < DOWN; ++i) {
    [[unroll]] for (uint j = 0; j < ACROSS; ++j) sums[i][j] = Sums(0.0);
  }
  assign_slots(tile);
  fetch_step(tile, tile.first_term);
  put_step(tile, tile.first_term);
  // No fetch is in flight from one round to the next, where compilers would copy its registers.
  for (uint step = tile.first_term + TILE_K; step < tile.end_term; step += TILE_K) {
    barrier();
    fetch_step(tile, step);
    multiply_step(tile, part);
    barrier();
    put_step(tile, step);
  }
  barrier();
  multiply_step(tile, part);
  barrier();

  const uint passed = gl_SubgroupID * MATRIX_M * SUMS_PITCH;
  [[unroll]] for (uint i = 0; i < DOWN; ++i) {
    const uvec2 corner = uvec2(tile.row + i * MATRIX_M, tile.column) + part;
    uvec4 addends[STORES];
    [[unroll]] for (uint s = 0; s < STORES; ++s) {
      const uvec2 place = corner + sums_place(s);
      addends[s] = fetch_addend(tile.batch, place.x, place.y);
    }
    [[unroll]] for (uint j = 0; j < ACROSS; ++j) {
      coopMatStore(sums[i][j], stage, passed + j * MATRIX_N / 4, SUMS_PITCH, BY_ROWS);
    }
    subgroupBarrier();
    vec4 packs[STORES];
    [[unroll]] for (uint s = 0; s < STORES; ++s) {
      packs[s] = uintBitsToFloat(stage[passed + sums_place(s).x * SUMS_PITCH + sums_place(s).y / 4]);
    }
    subgroupBarrier();
    [[unroll]] for (uint s = 0; s < STORES; ++s) {
      const uvec2 place = corner + sums_place(s);
      store_sums(tile.result_batch, place.x, place.y, packs[s], addends[s]);
    }
  }
}
