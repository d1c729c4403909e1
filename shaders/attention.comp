#version 450
#extension GL_GOOGLE_include_directive : require

// Attention in f32 arithmetic, for every device. Threads stand in rows of sixteen. Each keeps four
// neighbouring columns of ROWS rows: of the scores, and of every 64 columns of a result. STEP is 64.

#include "attention.glsl"

// A software driver compiles unrolled loads slowly, and does not fuse multiply-adds.
layout(constant_id = 13) const bool SOFTWARE = false;

const uint ACROSS = 16;
const uint ROWS = OWN * ACROSS / GROUP;
const uint BLOCKS = COLUMNS / 64;
// One more pack a token spreads neighbouring tokens over the banks.
const uint PACKS = DEPTH / 4, PITCH = PACKS + 1;

shared vec4 staged[(OWN + STEP) * PITCH];
shared vec4 weights[OWN * ACROSS];

uint thread, across, top;
vec4 results[2][BLOCKS][ROWS];

vec4 fetch(uint operand, Tokens tokens, uint row, uint column) {
  if (!is_inside(operand, tokens, row, column)) return vec4(0);
  return uintBitsToFloat(unpack(load_pack(pack_address(operand, tokens, row, column), TYPE), TYPE));
}

vec4 multiply_add(mat4 streamed, vec4 factors, vec4 sums) {
  if (SOFTWARE) return sums + streamed * factors;  // Rounds the running sums once, not four times.
  [[unroll]] for (uint t = 0; t < 4; ++t) sums = fma(vec4(factors[t]), streamed[t], sums);
  return sums;
}

void multiply_pack(uint p, inout vec4 dots[ROWS]) {
  mat4 streamed;
  [[unroll]] for (uint j = 0; j < 4; ++j) streamed[j] = staged[(j * ACROSS + across) * PITCH + p];
  streamed = transpose(streamed);
  [[unroll]] for (uint i = 0; i < ROWS; ++i) {
    dots[i] = multiply_add(streamed, staged[(STEP + top + i) * PITCH + p], dots[i]);
  }
}

// The dot product of each own token with each streamed one.
void multiply_tokens(uint own_operand, uint stream_operand, Tokens stream, out vec4 dots[ROWS]) {
  [[unroll]] for (uint i = 0; i < ROWS; ++i) dots[i] = vec4(0);
  [[dont_unroll]] for (uint first = 0; first < argument(WIDTH); first += DEPTH) {
    const uint pack = thread % PACKS;
    vec4 fetched[(OWN + STEP) * PACKS / GROUP];
    [[unroll]] for (uint f = 0; f < fetched.length(); ++f) {
      const uint slot = (f * GROUP + thread) / PACKS;
      // Streamed tokens are dealt out, so that neighbouring threads read neighbouring slots.
      fetched[f] = f * GROUP < STEP * PACKS
          ? fetch(stream_operand, stream, slot % ACROSS * 4 + slot / ACROSS, first + pack * 4)
          : fetch(own_operand, own, slot - STEP, first + pack * 4);
    }
    barrier();
    [[unroll]] for (uint f = 0; f < fetched.length(); ++f) {
      staged[(f * GROUP + thread) / PACKS * PITCH + pack] = fetched[f];
    }
    barrier();
    if (SOFTWARE) {
      vec4 part[ROWS];  // Short sums round less.
      [[unroll]] for (uint i = 0; i < ROWS; ++i) part[i] = vec4(0);
      [[dont_unroll]] for (uint p = 0; p < PACKS; ++p) multiply_pack(p, part);
      [[unroll]] for (uint i = 0; i < ROWS; ++i) dots[i] += part[i];
    } else {
      [[unroll]] for (uint p = 0; p < PACKS; ++p) multiply_pack(p, dots);
    }
  }
}

void accumulate_pack(uint result, uint b, uint first, uint p) {
  mat4 streamed;
  [[unroll]] for (uint t = 0; t < 4; ++t) streamed[t] = staged[(p * 4 + t) * ACROSS + across];
  [[unroll]] for (uint i = 0; i < ROWS; ++i) {
    const vec4 weight = weights[(top + i) * ACROSS + first / 4 + p];
    results[result][b][i] = multiply_add(streamed, weight, results[result][b][i]);
  }
}

// Adds the streamed tokens, weighted, to one of the results.
void accumulate(uint result, vec4 values[ROWS], uint operand, Tokens stream) {
  barrier();
  [[unroll]] for (uint i = 0; i < ROWS; ++i) weights[(top + i) * ACROSS + across] = values[i];
  [[unroll]] for (uint b = 0; b < BLOCKS; ++b) {
    [[dont_unroll]] for (uint first = 0; first < STEP; first += DEPTH) {
      vec4 fetched[DEPTH * ACROSS / GROUP];
      [[unroll]] for (uint f = 0; f < fetched.length(); ++f) {
        const uint row = first + (f * GROUP + thread) / ACROSS;
        fetched[f] = fetch(operand, stream, row, first_column + b * 64 + across * 4);
      }
      barrier();
      [[unroll]] for (uint f = 0; f < fetched.length(); ++f) staged[f * GROUP + thread] = fetched[f];
      barrier();
      if (SOFTWARE) [[dont_unroll]] for (uint p = 0; p < PACKS; ++p) accumulate_pack(result, b, first, p);
      else [[unroll]] for (uint p = 0; p < PACKS; ++p) accumulate_pack(result, b, first, p);
    }
  }
}

vec4 join(vec4 a, vec4 b, bool add) { return add ? a + b : max(a, b); }

float join(vec4 four, bool add) {
  const vec4 two = join(four, four.zwxy, add);
  return join(two, two.yxwz, add).x;
}

// Replaces each value by the sum or the maximum of its row. All threads of a row get the same bits.
void join_rows(inout float values[ROWS], bool add) {
  barrier();
  [[unroll]] for (uint i = 0; i < ROWS; i += 4) {
    weights[(top + i) * ACROSS + across] = vec4(values[i], values[i + 1], values[i + 2], values[i + 3]);
  }
  barrier();
  [[unroll]] for (uint i = 0; i < ROWS; i += 4) {
    vec4 joined = weights[(top + i) * ACROSS];
    [[unroll]] for (uint j = 1; j < ACROSS; ++j) joined = join(joined, weights[(top + i) * ACROSS + j], add);
    [[unroll]] for (uint j = 0; j < 4; ++j) values[i + j] = joined[j];
  }
}

void find_scores(Tokens stream, out vec4 scores[ROWS]) {
  multiply_tokens(OWN_1, STREAM_1, stream, scores);
  [[unroll]] for (uint i = 0; i < ROWS; ++i) scores[i] *= scale();
  if (!has_bias(stream, 0, OWN)) return;
  [[unroll]] for (uint i = 0; i < ROWS; ++i) scores[i] += biases(stream, top + i, across * 4);
}

void store_row(uint result, uint i, float factor) {
  [[unroll]] for (uint b = 0; b < BLOCKS; ++b) {
    const uint operand = result == 0 ? RESULT_1 : RESULT_2;
    store_result(operand, top + i, b * 64 + across * 4, results[result][b][i] * factor);
  }
}

void forward() {
  float levels[ROWS];
  float sums[ROWS];  // Over this thread's columns.
  [[unroll]] for (uint i = 0; i < ROWS; ++i) levels[i] = LOWEST, sums[i] = 0.0;
  Tokens stream = start;
  [[dont_unroll]] for (uint step = 0; step < steps; ++step, stream = after(stream)) {
    vec4 p[ROWS];
    find_scores(stream, p);
    float raised[ROWS];
    [[unroll]] for (uint i = 0; i < ROWS; ++i) raised[i] = max(levels[i], join(p[i], false));
    join_rows(raised, false);
    [[unroll]] for (uint i = 0; i < ROWS; ++i) {
      const float decay = exp(levels[i] - raised[i]);
      levels[i] = raised[i];
      p[i] = exp(p[i] - raised[i]);
      sums[i] = sums[i] * decay + join(p[i], true);
      [[unroll]] for (uint b = 0; b < BLOCKS; ++b) results[0][b][i] *= decay;
    }
    accumulate(0, p, STREAM_2, stream);
  }
  join_rows(sums, true);
  [[unroll]] for (uint i = 0; i < ROWS; ++i) {
    store_row(0, i, normalizer(sums[i]));
    if (across == 0) store_log_sum_exp(top + i, levels[i], sums[i]);
  }
}

// A row operand's value for each of this thread's scores in row `i`.
vec4 load_rows(uint operand, Tokens stream, uint i) {
  if (PASS == QUERIES) return vec4(load_row(operand, own, top + i));
  vec4 values;
  [[unroll]] for (uint j = 0; j < 4; ++j) values[j] = load_row(operand, stream, across * 4 + j);
  return values;
}

void backward() {
  Tokens stream = start;
  [[dont_unroll]] for (uint step = 0; step < steps; ++step, stream = after(stream)) {
    vec4 p[ROWS];
    vec4 ds[ROWS];
    find_scores(stream, p);
    vec4 levels, deltas;
    [[unroll]] for (uint i = 0; i < ROWS; ++i) {
      if (i == 0 || PASS == QUERIES) levels = load_rows(LOG_SUM_EXP, stream, i);
      p[i] = exp(p[i] - levels);
    }
    multiply_tokens(OWN_2, STREAM_2, stream, ds);
    [[unroll]] for (uint i = 0; i < ROWS; ++i) {
      if (i == 0 || PASS == QUERIES) deltas = load_rows(DELTA, stream, i);
      ds[i] = p[i] * (ds[i] - deltas);
    }
    accumulate(0, ds, STREAM_1, stream);
    if (PASS == KEYS) accumulate(1, p, STREAM_2, stream);
  }
  [[unroll]] for (uint i = 0; i < ROWS; ++i) {
    store_row(0, i, scale());
    if (PASS == KEYS) store_row(1, i, 1.0);
  }
}

void main() {
  find_work();
  thread = gl_LocalInvocationID.x % GROUP;
  across = thread % ACROSS;
  top = thread / ACROSS * ROWS;
  [[unroll]] for (uint b = 0; b < BLOCKS; ++b) {
    [[unroll]] for (uint i = 0; i < ROWS; ++i) results[0][b][i] = results[1][b][i] = vec4(0);
  }
  if (PASS == FORWARD) forward();
  else backward();
}
