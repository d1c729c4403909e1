// Attention on cooperative matrices of type REAL. A subgroup keeps some own tokens and their results
// in registers. The group stages a step of the stream in shared memory while it fetches the next.
//
// Which element of a matrix a lane holds is not known, only that matrices of one type agree. So
// whatever depends on the row or the column is itself loaded as a matrix.

// A device with cooperative matrices has narrow storage.
#ifndef NARROW_STORAGE
#define NARROW_STORAGE
#endif
#include "attention.glsl"

layout(constant_id = 9) const uint SUBGROUP = 32;
// The shape that the device multiplies. A subgroup has a lane for each row.
layout(constant_id = 10) const uint MATRIX_M = 16;
layout(constant_id = 11) const uint MATRIX_N = 16;
layout(constant_id = 12) const uint MATRIX_K = 16;
// A software driver takes a subgroup's barrier for the group's, so all must meet the same ones.
layout(constant_id = 13) const bool SOFTWARE = false;

#define Left coopmat<REAL, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define Right coopmat<REAL, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
#define FOR(i, count) [[unroll]] for (uint i = 0; i < count; ++i)
#define FOR_ELEMENTS(e, matrix) [[unroll]] for (int e = 0; e < matrix.length(); ++e)

const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor;
const int BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

const uint SUBGROUPS = GROUP / SUBGROUP;
const uint DOWN = OWN / SUBGROUPS / MATRIX_M, ACROSS = STEP / MATRIX_N;
// Staged packs have eight elements, the others four. Spare ones spread the rows over the banks.
const uint PACKS = DEPTH / 8, PITCH = PACKS + 1;
const uint FETCHES = (STEP * PACKS + GROUP - 1) / GROUP;
const uint STRIP_PACKS = STEP / 4, STRIP_PITCH = STRIP_PACKS + 2;

shared uvec4 staged[2 * STEP * PITCH];
// A row of matrices for each subgroup, in which its lanes can tell elements apart.
shared vec4 strips[SUBGROUPS * MATRIX_M * STRIP_PITCH];
// A value for each row of each subgroup, or the log-sum-exp and the delta of each column.
shared float edge[PASS == KEYS ? 2 * STEP : SUBGROUPS * MATRIX_M];

// Scores are kept as powers of two, which saves a product, unless a mask could then overflow.
#define UNIT (HAS_MASK ? 1.0 : 1.442695041)
float power(float x) { return HAS_MASK ? exp(x) : exp2(x); }

float load_level(Tokens queries, uint row) {
  return max(load_row(LOG_SUM_EXP, queries, row) * UNIT, LOWEST);
}

uint thread, top, strip;
Left owned[2][DOWN][DEPTH / MATRIX_K];
Sums scores[2][DOWN][ACROSS];  // Of operands 1 and 2. The backward passes make them p and ds.
Left weights[DOWN][STEP / MATRIX_K];
Sums results[2][DOWN][COLUMNS / MATRIX_N];

// The pack of a strip that this lane handles in round `f`: its row, and its place in the row.
const uint STRIP_ROUNDS = MATRIX_M * STRIP_PACKS / SUBGROUP;
uvec2 strip_pack(uint f) {
  const uint pack = f * SUBGROUP + gl_SubgroupInvocationID % SUBGROUP;
  return uvec2(pack / STRIP_PACKS, pack % STRIP_PACKS);
}
uint strip_index(uvec2 pack) { return strip + pack.x * STRIP_PITCH + pack.y; }

void to_strip(Sums matrix, uint j) {
  coopMatStore(matrix, strips, strip + j * MATRIX_N / 4, STRIP_PITCH, BY_ROWS);
}

// Rounds `scores[which]` into `weights`.
#ifdef CONVERSIONS
void make_weights(uint which) {
  FOR(i, DOWN) FOR(j, ACROSS) weights[i][j] = Left(scores[which][i][j]);
}
#else
shared REAL4 rounded[SUBGROUPS * MATRIX_M * STRIP_PITCH];

void make_weights(uint which) {
  FOR(i, DOWN) {
    FOR(j, ACROSS) to_strip(scores[which][i][j], j);
    subgroupBarrier();
    FOR(f, STRIP_ROUNDS) {
      const uint index = strip_index(strip_pack(f));
      rounded[index] = REAL4(strips[index]);
    }
    subgroupBarrier();
    FOR(t, STEP / MATRIX_K) {
      coopMatLoad(weights[i][t], rounded, strip + t * MATRIX_K / 4, STRIP_PITCH, BY_ROWS);
    }
  }
}
#endif

uint lane_row() { return gl_SubgroupInvocationID % MATRIX_M; }

// The sum or the maximum of row `lane_row()`.
float join_row(Sums matrix, bool add) {
  to_strip(matrix, 0);
  subgroupBarrier();
  vec4 joined = vec4(add ? 0.0 : LOWEST);
  FOR(p, MATRIX_N / 4) {
    const vec4 pack = strips[strip_index(uvec2(lane_row(), p))];
    joined = add ? joined + pack : max(joined, pack);
  }
  subgroupBarrier();
  return add ? (joined.x + joined.y) + (joined.z + joined.w)
             : max(max(joined.x, joined.y), max(joined.z, joined.w));
}

// The matrix whose row `lane_row()` is all `value`.
Sums spread(float value) {
  if (gl_SubgroupInvocationID < MATRIX_M) edge[gl_SubgroupID * MATRIX_M + lane_row()] = value;
  subgroupBarrier();
  Sums matrix;
  coopMatLoad(matrix, edge, gl_SubgroupID * MATRIX_M, 0, BY_COLUMNS);
  subgroupBarrier();
  return matrix;
}

// Eight elements, or zeros beyond the operand.
uvec4 fetch(uint operand, Tokens tokens, uint row, uint column) {
  uvec4 bits = uvec4(0);
  if (is_inside(operand, tokens, row, column)) bits = Word4(head_address(operand, tokens, row, column)).bits;
  return bits;
}

// A strip has room for 2 * STEP elements of each token.
void load_owned(uint which) {
  FOR(i, DOWN) FOR(part, (DEPTH + 2 * STEP - 1) / (2 * STEP)) {
    FOR(f, STRIP_ROUNDS) {
      const uvec2 pack = strip_pack(f);
      const uvec4 bits = fetch(which == 0 ? OWN_1 : OWN_2, own, top + i * MATRIX_M + pack.x,
                               part * 2 * STEP + pack.y * 8);
      strips[strip_index(pack)] = uintBitsToFloat(bits);
    }
    subgroupBarrier();
    FOR(t, DEPTH / MATRIX_K) {
      const uint index = strip + t * MATRIX_K % (2 * STEP) / 8;
      if (t * MATRIX_K / (2 * STEP) == part) coopMatLoad(owned[which][i][t], strips, index, STRIP_PITCH, BY_ROWS);
    }
    subgroupBarrier();
  }
}

// This thread's share of the next step.
uvec4 fetched[2][FETCHES];
vec2 fetched_edge;

void fetch_step(Tokens stream) {
  FOR(which, 2) FOR(f, FETCHES) {
    const uint pack = f * GROUP + thread;
    fetched[which][f] = fetch(which == 0 ? STREAM_1 : STREAM_2, stream, pack / PACKS, pack % PACKS * 8);
  }
  if (PASS == KEYS && thread < STEP) {
    fetched_edge = vec2(load_level(stream, thread), load_row(DELTA, stream, thread));
  }
}

uint staged_index(uint which, uint row, uint column) {
  return (which * STEP + row) * PITCH + column / 8;
}

void stage_step() {
  barrier();
  FOR(which, 2) FOR(f, FETCHES) {
    const uint pack = f * GROUP + thread;
    if (STEP * PACKS % GROUP == 0 || pack < STEP * PACKS) {
      staged[staged_index(which, pack / PACKS, pack % PACKS * 8)] = fetched[which][f];
    }
  }
  if (PASS == KEYS && thread < STEP) {
    edge[thread] = fetched_edge.x;
    edge[STEP + thread] = fetched_edge.y;
  }
  barrier();
}

// The dot product of each own token with each staged one.
void multiply_tokens(uint which) {
  FOR(i, DOWN) FOR(j, ACROSS) scores[which][i][j] = Sums(0.0);
  FOR(t, DEPTH / MATRIX_K) FOR(j, ACROSS) {
    Right streamed;
    coopMatLoad(streamed, staged, staged_index(which, j * MATRIX_N, t * MATRIX_K), PITCH, BY_COLUMNS);
    FOR(i, DOWN) scores[which][i][j] = coopMatMulAdd(owned[which][i][t], streamed, scores[which][i][j]);
  }
}

// Adds the staged tokens of operand `which`, times `weights`, to one of the results.
void accumulate(uint result, uint which) {
  const uint first = COLUMNS == DEPTH ? 0 : first_column;
  FOR(t, STEP / MATRIX_K) FOR(j, COLUMNS / MATRIX_N) {
    Right streamed;
    coopMatLoad(streamed, staged, staged_index(which, t * MATRIX_K, first + j * MATRIX_N), PITCH, BY_ROWS);
    FOR(i, DOWN) results[result][i][j] = coopMatMulAdd(weights[i][t], streamed, results[result][i][j]);
  }
}

void find_scores(Tokens stream) {
  multiply_tokens(0);
  FOR(i, DOWN) FOR(j, ACROSS) scores[0][i][j] *= scale() * UNIT;
  if (!has_bias(stream, SOFTWARE ? 0 : top, SOFTWARE ? OWN : DOWN * MATRIX_M)) return;
  FOR(i, DOWN) {
    FOR(f, STRIP_ROUNDS) {
      const uvec2 pack = strip_pack(f);
      strips[strip_index(pack)] = biases(stream, top + i * MATRIX_M + pack.x, pack.y * 4);
    }
    subgroupBarrier();
    FOR(j, ACROSS) {
      Sums added;
      coopMatLoad(added, strips, strip + j * MATRIX_N / 4, STRIP_PITCH, BY_ROWS);
      scores[0][i][j] += added;
    }
    subgroupBarrier();
  }
}

void store_rows(uint result, uint i, Sums factors) {
  FOR(part, (COLUMNS + STEP - 1) / STEP) {
    FOR(j, ACROSS) {
      if (part * ACROSS + j < COLUMNS / MATRIX_N) to_strip(results[result][i][part * ACROSS + j] * factors, j);
    }
    subgroupBarrier();
    [[dont_unroll]] for (uint f = 0; f < STRIP_ROUNDS; ++f) {
      const uvec2 pack = strip_pack(f);
      const uint column = part * STEP + pack.y * 4;
      const vec4 values = strips[strip_index(pack)];
      const uint operand = result == 0 ? RESULT_1 : RESULT_2;
      if (column < COLUMNS) store_result(operand, top + i * MATRIX_M + pack.x, column, values);
    }
    subgroupBarrier();
  }
}

Sums levels[DOWN];  // What is subtracted from each row's scores.
Sums deltas[DOWN];
Sums sums[DOWN];  // Of p. A row's sum is that of its columns here.
float row_levels[DOWN];

// Finding a row's maximum costs a trip through shared memory, so its level is raised only when a
// score exceeds it by this much. p then stays below 256.
const float HEADROOM = 5.5;

void raise_levels(uint i) {
  Sums highest = scores[0][i][0];
  bool exceeds = false;
  FOR_ELEMENTS(e, highest) {
    FOR(j, ACROSS) highest[e] = max(highest[e], scores[0][i][j][e]);
    exceeds = exceeds || highest[e] - levels[i][e] > HEADROOM;
  }
  exceeds = subgroupAny(exceeds);
  if (!exceeds && !SOFTWARE) return;
  const float maximum = join_row(highest, false);
  if (exceeds) row_levels[i] = max(row_levels[i], maximum);
  const Sums raised = spread(row_levels[i]);
  Sums decay = levels[i] - raised;
  FOR_ELEMENTS(e, decay) decay[e] = power(decay[e]);
  levels[i] = raised;
  sums[i] *= decay;
  FOR(j, COLUMNS / MATRIX_N) results[0][i][j] *= decay;
}

Sums probabilities(Sums score, Sums level) {
  Sums p = score - level;
  FOR_ELEMENTS(e, p) p[e] = power(p[e]);
  return p;
}

void step_forward() {
  FOR(i, DOWN) {
    raise_levels(i);
    FOR(j, ACROSS) {
      scores[0][i][j] = probabilities(scores[0][i][j], levels[i]);
      sums[i] += scores[0][i][j];
    }
  }
  make_weights(0);
  accumulate(0, 1);
}

void step_backward() {
  multiply_tokens(1);
  FOR(j, ACROSS) FOR(i, DOWN) {
    if (PASS == KEYS && i == 0) {
      coopMatLoad(levels[0], edge, j * MATRIX_N, 0, BY_ROWS);
      coopMatLoad(deltas[0], edge, STEP + j * MATRIX_N, 0, BY_ROWS);
    }
    scores[0][i][j] = probabilities(scores[0][i][j], levels[PASS == KEYS ? 0 : i]);
    scores[1][i][j] = scores[0][i][j] * (scores[1][i][j] - deltas[PASS == KEYS ? 0 : i]);
  }
  if (PASS == KEYS) {
    make_weights(0);
    accumulate(1, 1);
  }
  make_weights(1);
  accumulate(0, 0);
}

void main() {
  find_work();
  thread = gl_LocalInvocationID.x % GROUP;
  top = gl_SubgroupID * DOWN * MATRIX_M;
  strip = gl_SubgroupID * MATRIX_M * STRIP_PITCH;
  fetch_step(start);
  load_owned(0);
  if (PASS != FORWARD) load_owned(1);
  FOR(i, DOWN) {
    FOR(j, COLUMNS / MATRIX_N) results[0][i][j] = results[1][i][j] = Sums(0.0);
    if (PASS == FORWARD) {
      row_levels[i] = LOWEST;
      levels[i] = Sums(row_levels[i]);
      sums[i] = Sums(0.0);
    } else if (PASS == QUERIES) {
      levels[i] = spread(load_level(own, top + i * MATRIX_M + lane_row()));
      deltas[i] = spread(load_row(DELTA, own, top + i * MATRIX_M + lane_row()));
    }
  }

  Tokens stream = start;
  [[dont_unroll]] for (uint step = 0; step < steps; ++step, stream = after(stream)) {
    stage_step();
    if (step + 1 < steps) fetch_step(after(stream));
    find_scores(stream);
    if (PASS == FORWARD) step_forward();
    else step_backward();
  }

  FOR(i, DOWN) {
    if (PASS == FORWARD) {
      const float sum = join_row(sums[i], true);
      if (gl_SubgroupInvocationID < MATRIX_M) {
        store_log_sum_exp(top + i * MATRIX_M + lane_row(), row_levels[i] / UNIT, sum);
      }
      store_rows(0, i, spread(normalizer(sum)));
    } else {
      store_rows(0, i, Sums(scale()));
      if (PASS == KEYS) store_rows(1, i, Sums(1.0));
    }
  }
}
