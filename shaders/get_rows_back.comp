#version 460
#extension GL_GOOGLE_include_directive : require
// ScatterKernel, laid out by gpu::ScatterGeometry.

#include "index.glsl"

layout(constant_id = 1) const uint DY_TYPE = F32;
layout(constant_id = 2) const bool PACKED = false;
layout(constant_id = 3) const bool TO_TARGET = false;
layout(constant_id = 4) const uint THREAD_PIECES = 1;

// A view is followed by its two strides.
const uint DY = 0, RESULT = 5, HITS = 10, SUMS = 12, FAULTS = 14, THREADS = 16, COUNT = 17, TOP = 18,
           LEVEL = 19, ONTO_ZEROS = 20, ROWS = 21, WIDTH = 22, BY_ROW_THREADS = 23;
const uint FAULT_ROW_GRADIENT = 3;

// As in HitLevels.
const uint BITS = 5;

uint entries(uint level) { return ((argument(COUNT) - 1) >> level * BITS) + 1; }

uint level_start(uint level) {
  uint total = 0;
  for (uint below = 1; below < level; ++below) total += entries(below);
  return total;
}

uint block_end(uint level, uint hit) {
  if (level == argument(TOP)) return entries(level);
  return min(((hit >> (level + 1) * BITS) + 1) << BITS, entries(level));
}

// Its row, then its position.
uvec2 hit_at(uint index) { return Word2(advance(address_argument(HITS), index * 8)).bits; }

Address cell(uint view, uint row, uint column, uint type) {
  return element(view, (row * argument(view + 3) + column * argument(view + 4)) * size_of(type));
}

uvec4 load_piece(Address at, uint type) {
  return PACKED ? load_pack(at, type) : uvec4(load_stored(at, type).x, 0, 0, 0);
}

vec4 values_of(uvec4 piece, uint type) { return uintBitsToFloat(unpack(piece, type)); }

// Adds to `total` the entries of `level` that go to `row`, from `first` to the end of the block of
// `hit`, and returns whether all did. `of_dy` is whether the level is 0.
bool add_entries(inout vec4 total, bool of_dy, uint level, uint first, uint hit, uint row,
                 uint column) {
  const uint type = of_dy ? DY_TYPE : F32;
  const uint end = block_end(level, hit);
  const uint start = level_start(level);
  bool all = true;
  for (; all && first < end; first += IN_FLIGHT) {
    uvec2 found[IN_FLIGHT];
    [[unroll]] for (uint i = 0; i < IN_FLIGHT; ++i) {
      found[i] = hit_at(min(first + i, end - 1) << level * BITS);
    }
    uvec4 pieces[IN_FLIGHT];
    [[unroll]] for (uint i = 0; i < IN_FLIGHT; ++i) {
      const uint stored = (start + first + i) * argument(WIDTH) + column;
      const Address at =
          of_dy ? cell(DY, found[i].y, column, type) : advance(address_argument(SUMS), stored * 4);
      pieces[i] = uvec4(0);
      if (found[i].x == row && first + i < end) pieces[i] = load_piece(at, type);
    }
    [[unroll]] for (uint i = 0; i < IN_FLIGHT; ++i) total += values_of(pieces[i], type);
    all = found[IN_FLIGHT - 1].x == row;
  }
  return all;
}

void store_sum(uint row, uint column, vec4 sum) {
  const Address at = cell(RESULT, row, column, F32);
  if (PACKED) Word4(at).bits = floatBitsToUint(sum);
  else Word(at).bits = floatBitsToUint(sum.x);
}

uvec4 old_piece(uint row, uint column) {
  if (argument(ONTO_ZEROS) != 0) return uvec4(0);
  return load_piece(cell(RESULT, row, column, F32), F32);
}

// For a row's only hit, all the thread's pieces can be in flight at once.
void add_only_hit(uvec2 hit, uint first_column, uint column_step) {
  uvec4 pieces[IN_FLIGHT];
  uvec4 olds[IN_FLIGHT];
  [[unroll]] for (uint i = 0; i < THREAD_PIECES; ++i) {
    const uint next = first_column + i * column_step;
    const uint column = next < argument(WIDTH) ? next : first_column;
    pieces[i] = load_piece(cell(DY, hit.y, column, DY_TYPE), DY_TYPE);
    olds[i] = old_piece(hit.x, column);
  }
  [[unroll]] for (uint i = 0; i < THREAD_PIECES; ++i) {
    const uint column = first_column + i * column_step;
    const vec4 sum = values_of(pieces[i], DY_TYPE) + uintBitsToFloat(olds[i]);
    if (column < argument(WIDTH)) store_sum(hit.x, column, sum);
  }
}

void add_all_hits(uint hit, uint row, uint column) {
  const uvec4 old = old_piece(row, column);
  vec4 total = vec4(0);
  bool more = add_entries(total, true, 0, hit, hit, row, column);
  for (uint level = 1; more && level <= argument(TOP); ++level) {
    vec4 part = vec4(0);
    more = add_entries(part, false, level, (hit >> level * BITS) + 1, hit, row, column);
    total += part;
  }
  store_sum(row, column, total + uintBitsToFloat(old));
}

void main() {
  const uint thread = group_index() * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
  if (thread >= argument(THREADS)) return;
  uint item = thread;
  const uint column = split(item, BY_ROW_THREADS) * (PACKED ? 4 : 1);
  const uint written = TO_TARGET ? 0 : argument(LEVEL);
  const uint hit = item << written * BITS;
  const uvec2 own = hit_at(hit);
  const bool starts_row = hit_at(max(hit, 1) - 1).x != own.x || hit == 0;

  if (TO_TARGET) {
    const uint last = argument(COUNT) - 1;
    const bool ends_row = hit_at(min(hit + 1, last)).x != own.x || hit == last;
    const uint highest = hit_at(last).x;
    if (highest >= argument(ROWS)) {
      if (thread == 0) Word2(address_argument(FAULTS)).bits = uvec2(FAULT_ROW_GRADIENT, highest);
      return;
    }
    if (!starts_row) return;
    const uint step = argument(BY_ROW_THREADS) * (PACKED ? 4 : 1);
    if (ends_row) add_only_hit(own, column, step);
    else for (uint at = column; at < argument(WIDTH); at += step) add_all_hits(hit, own.x, at);
  } else {
    vec4 total = vec4(0);
    if (!starts_row) {
      if (written == 1) add_entries(total, true, 0, item << BITS, hit, own.x, column);
      else add_entries(total, false, written - 1, item << BITS, hit, own.x, column);
    }
    store_sum(item, column, total);
  }
}
