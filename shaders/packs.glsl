// Moving packs of one row between memory and registers, and the constants that all families with
// a Program share. vk/space.hpp is the other side.
#ifndef PACKS_GLSL
#define PACKS_GLSL

#include "dispatch.glsl"

layout(local_size_x_id = 0) in;
const uint GROUP = gl_WorkGroupSize.x;
// Threads that may exchange values by shuffles: 1 if none can.
layout(constant_id = 1) const uint SUBGROUP = 1;
// A software driver rounds quotients and square roots correctly, but does not fuse multiply-adds.
layout(constant_id = 2) const bool IS_SOFTWARE = false;
// Packs that a thread loads before it uses any.
layout(constant_id = 3) const uint PACKS = 1;
// Threads that share a result.
layout(constant_id = 4) const uint TEAM = 1;
// Whether a pack's elements lie apart, so that neighbouring threads touch neighbouring elements
// where vectors cannot be used.
layout(constant_id = 5) const bool INTERLEAVED = false;
// Whether the width may be no multiple of 4.
layout(constant_id = 6) const bool RAGGED = false;

#include "lanes.glsl"

// How an operand is reached along a row.
const uint PACKED = 0;   // A pack is one aligned vector.
const uint UNIFORM = 1;  // One element serves the whole row.
const uint DENSE = 2;    // Elements lie side by side.
const uint STRIDED = 3;

// One operand's part of a row. Offsets wrap, so a stride can be negative.
struct Row {
  Address base;
  uint offset, stride;  // In bytes. Only a strided row needs the stride.
  uint type, walk;
};

// Four columns of a row, `gap` apart. Those from `end` on are left out.
struct Pack {
  uint column, gap, end;
  uint index;     // Among the row's vectors, unless it is interleaved.
  bool is_whole;  // Known at compile time to leave none out.
};

uint thread_index() {
#ifdef NARROW_STORAGE
  if (SUBGROUP > 1) return gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
#endif
  return gl_LocalInvocationID.x;
}

// Pack `index` of a row that has it.
Pack pack_of_row(uint index, uint width) {
  return Pack(INTERLEAVED ? index : 4 * index, INTERLEAVED ? (width + 3) / 4 : 1, width, index,
              !RAGGED);
}

// A thread's pack of the 4 * `threads` columns from `first` on, a multiple of 4 unless it is
// interleaved.
Pack pack_of_run(uint first, uint thread, uint threads, uint end, bool is_whole) {
  return Pack(first + (INTERLEAVED ? thread : 4 * thread), INTERLEAVED ? threads : 1, end,
              first / 4 + thread, is_whole);
}

uvec4 columns_of(Pack pack) { return pack.column + uvec4(0, 1, 2, 3) * pack.gap; }

// The lanes that hold elements.
bvec4 in_row(Pack pack) {
  if (pack.is_whole) return bvec4(true);
  return RAGGED || INTERLEAVED ? lessThan(columns_of(pack), uvec4(pack.end))
                               : bvec4(pack.column < pack.end);
}

// Lanes that are left out take the row's last column.
uvec4 safe_columns(Pack pack) {
  return pack.is_whole ? columns_of(pack) : min(columns_of(pack), pack.end - 1);
}

uvec4 offsets_of(Row row, uvec4 columns) {
  return row.offset + (row.walk == UNIFORM ? uvec4(0) : columns * row.stride);
}

// Has no branch, so that many loads can be in flight. Lanes that are left out are unspecified.
Lanes load(Row row, Pack pack) {
  const Address start = advance(row.base, row.offset);
  const uvec4 columns = safe_columns(pack), offsets = offsets_of(row, columns);
  Lanes value = lanes(uvec4(0));
  if (row.walk == PACKED) {
    const uint index = pack.is_whole ? pack.index : min(pack.index, (pack.end - 1) / 4);
    value.low = unpack(load_pack(start, index, row.type), row.type);
  } else {
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) {
      const bool is_dense = row.walk == DENSE;
      const uvec2 stored = load_stored(is_dense ? start : advance(row.base, offsets[lane]),
                                       is_dense ? columns[lane] : 0, row.type);
      value.low[lane] = stored.x;
      value.high[lane] = stored.y;
    }
    if (row.walk == UNIFORM) value = Lanes(value.low.xxxx, value.high.xxxx);
    value.low = widen(value.low, row.type);
  }
  return value;
}

// A uniform row takes the first lane.
void store(Row row, Pack pack, Lanes value) {
  const Address start = advance(row.base, row.offset);
  const bvec4 wanted = in_row(pack);
  if (row.walk == PACKED && wanted.w) {
    store_pack(start, pack.index, row.type, value.low);
  } else if (row.walk != PACKED || RAGGED) {
    const uvec4 columns = columns_of(pack), offsets = offsets_of(row, columns);
    const uvec4 stored = narrow(value.low, row.type);
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) {
      const bool is_dense = row.walk == DENSE || row.walk == PACKED;
      if (wanted[lane] && (lane == 0 || row.walk != UNIFORM)) {
        store_stored(is_dense ? start : advance(row.base, offsets[lane]),
                     is_dense ? columns[lane] : 0, row.type, uvec2(stored[lane], value.high[lane]));
      }
    }
  }
}

#endif
