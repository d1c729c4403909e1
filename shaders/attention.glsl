// What the attention shaders share. vk/attention.hpp is the other side.
//
// All three passes have one form. A group owns OWN tokens of one head and streams the tokens of the
// other side past them, STEP at a time. Scores have a row for each own token and a column for each
// streamed one, so no two groups add to the same result.
//
//   pass      owns     streams   sums
//   FORWARD   q        k, v      y  = p * STREAM_2
//   QUERIES   q, dy    k, v      dq = ds * STREAM_1
//   KEYS      k, v     q, dy     dk = ds * STREAM_1, dv = p * STREAM_2
#ifndef ATTENTION_GLSL
#define ATTENTION_GLSL

#include "dispatch.glsl"

const uint FORWARD = 0, QUERIES = 1, KEYS = 2;

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint GROUP = 128;
layout(constant_id = 1) const uint PASS = FORWARD;
layout(constant_id = 2) const uint TYPE = F32;
layout(constant_id = 3) const bool HAS_MASK = false;
layout(constant_id = 4) const uint MASK_TYPE = F32;
layout(constant_id = 5) const uint OWN = 64;
layout(constant_id = 6) const uint STEP = 64;
// The elements of a head that a group writes. Wider heads are cut into slices.
layout(constant_id = 7) const uint COLUMNS = 64;
// The elements of a head that shared memory holds at once.
layout(constant_id = 8) const uint DEPTH = 16;

// Arguments. A head operand has five: its address and three strides, in units of 16 bytes.
const uint FIRST_GROUP = 0, BATCHES = 1, HEADS = 2, KEY_HEADS = 3, QUERY_COUNT = 4, KEY_COUNT = 5;
const uint WIDTH = 6, REACH = 7, SCALE = 8;
const uint OWN_1 = 9, OWN_2 = 14, STREAM_1 = 19, STREAM_2 = 24, RESULT_1 = 29, RESULT_2 = 34;
const uint LOG_SUM_EXP = 39, DELTA = 41, MASK = 43;

#define MINUS_INFINITY uintBitsToFloat(0xFF800000u)
// What is subtracted from scores is never below this, so a row of -inf needs no special case.
#define LOWEST uintBitsToFloat(0xFF7FFFFFu)

uint ceil_div(uint value, uint divisor) { return (value + divisor - 1) / divisor; }

float scale() { return uintBitsToFloat(argument(SCALE)); }
uint own_count() { return argument(PASS == KEYS ? KEY_COUNT : QUERY_COUNT); }
uint stream_count() { return argument(PASS == KEYS ? QUERY_COUNT : KEY_COUNT); }

// Adds `count << shift` bytes, where `count` has a sign.
Address displaced(Address base, uint count, uint shift) {
  return advance(base, count << shift) + Address(0, int(count) >> (32 - shift));
}

// Consecutive tokens of one head, from `first` on.
struct Tokens {
  uint head;
  uint first;
};

// The group's work, which `find_work` sets.
uint batch;
uint first_column;
Tokens own;
Tokens start;  // Of the stream.
uint stream_end;
uint steps;

// Groups go through a band of heads at a time, whose streams then share the cache. Within a band,
// those that a causal mask leaves the most to do come first.
void find_work() {
  const uint band_heads = 32;
  const uint heads = argument(PASS == KEYS ? KEY_HEADS : HEADS);
  const uint sharing = argument(HEADS) / argument(KEY_HEADS);
  const uint slices = ceil_div(argument(WIDTH), COLUMNS);
  const uint blocks = ceil_div(own_count(), OWN);
  const uint index = (argument(FIRST_GROUP) + group_index()) / slices;
  const uint band = index / blocks / band_heads * band_heads;
  const uint height = min(band_heads, argument(BATCHES) * heads - band);
  const uint within = index - band * blocks;
  const uint head = band + within % height;
  const int reach = int(argument(REACH));

  batch = head / heads;
  first_column = (argument(FIRST_GROUP) + group_index()) % slices * COLUMNS;
  own = Tokens(head % heads, (PASS == KEYS ? within / height : blocks - 1 - within / height) * OWN);
  if (PASS == KEYS) {
    start = Tokens(own.head * sharing, max(int(own.first) - reach, 0));
    stream_end = stream_count();
    steps = ceil_div(stream_end - start.first, STEP) * sharing;
  } else {
    start = Tokens(own.head / sharing, 0);
    stream_end = clamp(int(min(own.first + OWN, own_count())) + reach, 0, int(stream_count()));
    steps = ceil_div(stream_end, STEP);
  }
}

// Keys meet the queries of each head that shares them in turn.
Tokens after(Tokens stream) {
  if (PASS == KEYS && stream.first + STEP >= stream_end) return Tokens(stream.head + 1, start.first);
  return Tokens(stream.head, stream.first + STEP);
}

// Of the 16 bytes that hold element `column` of token `row` of `tokens`.
Address head_address(uint operand, Tokens tokens, uint row, uint column) {
  const uint offset = batch * argument(operand + 2) + (tokens.first + row) * argument(operand + 3) +
                      tokens.head * argument(operand + 4) + column / (16 / size_of(TYPE));
  return displaced(address_argument(operand), offset, 4);
}

// Of four elements, from a multiple of four on.
Address pack_address(uint operand, Tokens tokens, uint row, uint column) {
  return head_address(operand, tokens, row, column) | Address(column * size_of(TYPE) % 16, 0);
}

bool is_inside(uint operand, Tokens tokens, uint row, uint column) {
  const bool streamed = operand == STREAM_1 || operand == STREAM_2;
  return tokens.first + row < (streamed ? stream_count() : own_count()) && column < argument(WIDTH);
}

// Four of the group's columns of an own token.
void store_result(uint operand, uint row, uint column, vec4 values) {
  column += first_column;
  if (!is_inside(operand, own, row, column)) return;
  store_pack(pack_address(operand, own, row, column), TYPE, floatBitsToUint(values));
}

uint row_index(Tokens queries, uint row) {
  return (batch * argument(HEADS) + queries.head) * argument(QUERY_COUNT) + queries.first + row;
}

// A query's log-sum-exp or delta, or zero past the last query.
float load_row(uint operand, Tokens queries, uint row) {
  if (queries.first + row >= argument(QUERY_COUNT)) return 0.0;
  const float value = load_real(address_argument(operand), row_index(queries, row), F32);
  return operand == LOG_SUM_EXP ? max(value, LOWEST) : value;
}

// Of the sum of exp(score - level) over an own query's keys.
void store_log_sum_exp(uint row, float level, float sum) {
  if (own.first + row >= own_count() || first_column != 0) return;
  const float value = floatBitsToUint(sum) == 0 ? MINUS_INFINITY : level + log(sum);
  store_real(address_argument(LOG_SUM_EXP), row_index(own, row), F32, value);
}

float normalizer(float sum) { return floatBitsToUint(sum) == 0 ? 0.0 : 1.0 / sum; }

// Whether `bias` matters anywhere in `rows` own tokens from `row` on.
bool has_bias(Tokens stream, uint row, uint rows) {
  const int ahead = PASS == KEYS ? int(own.first + row + rows - 1 - stream.first)
                                 : int(stream.first + STEP - 1 - own.first - row);
  return HAS_MASK || stream.first + STEP > stream_count() || ahead > int(argument(REACH));
}

// What is added to a scaled score: the mask, or -inf where the query does not see the key.
float bias(Tokens stream, uint row, uint column) {
  const uint query = PASS == KEYS ? stream.first + column : own.first + row;
  const uint key = PASS == KEYS ? own.first + row : stream.first + column;
  const bool inside = query < argument(QUERY_COUNT) && key < argument(KEY_COUNT);
  if (!inside || int(key - query) > int(argument(REACH))) return MINUS_INFINITY;
  if (!HAS_MASK) return 0.0;
  const uint offset = batch * argument(MASK + 2) +
                      (PASS == KEYS ? stream.head : own.head) * argument(MASK + 3) +
                      query * argument(MASK + 4) + key * argument(MASK + 5);
  return load_real(displaced(address_argument(MASK), offset, size_of(MASK_TYPE) / 2), 0, MASK_TYPE);
}

vec4 biases(Tokens stream, uint row, uint column) {
  vec4 values;
  [[unroll]] for (uint i = 0; i < 4; ++i) values[i] = bias(stream, row, column + i);
  return values;
}

#endif
