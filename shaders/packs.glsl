// Moving packs of one row between memory and registers, and the constants that all families with
// a Program share. vk/space.hpp is the other side.
#ifndef PACKS_GLSL
#define PACKS_GLSL

#include "dispatch.glsl"

layout(local_size_x_id = 0) in;
const uint GROUP = gl_WorkGroupSize.x;
// Threads that may exchange values by shuffles: 1 if none can.
layout(constant_id = 1) const uint SUBGROUP = 1;
// Whether the device rounds quotients and square roots correctly.
layout(constant_id = 2) const bool EXACT_DIVISION = false;
// Packs that a thread loads before it uses any.
layout(constant_id = 3) const uint PACKS = 1;
// Threads that share a result.
layout(constant_id = 4) const uint TEAM = 1;
// Whether pack p of a row of n packs holds columns p, p + n, p + 2n and p + 3n, so that neighbouring
// threads touch neighbouring elements where vectors cannot be used.
layout(constant_id = 5) const bool INTERLEAVED = false;
// Whether the width may be no multiple of 4.
layout(constant_id = 6) const bool RAGGED = false;

#include "lanes.glsl"

// How an operand is reached along a row.
const uint PACKED = 0;   // A pack is one aligned vector.
const uint UNIFORM = 1;  // One element serves the whole row.
const uint STRIDED = 2;

// One operand's part of a row. Offsets wrap, so a stride can be negative.
struct Row {
  Address base;
  uint offset, stride;  // In bytes.
  uint type, walk;
};

uint width;  // Of the row, in elements. The family sets it.

uint thread_index() {
#ifdef NARROW_STORAGE
  if (SUBGROUP > 1) return gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
#endif
  return gl_LocalInvocationID.x;
}

uint row_packs() { return (width + 3) / 4; }

uvec4 columns_of(uint pack) {
  return INTERLEAVED ? pack + uvec4(0, 1, 2, 3) * row_packs() : 4 * pack + uvec4(0, 1, 2, 3);
}

// The lanes of a pack of the row that hold elements.
bvec4 in_row(uint pack) { return RAGGED ? lessThan(columns_of(pack), uvec4(width)) : bvec4(true); }

uvec4 offsets_of(Row row, uint pack) {
  const uvec4 columns = RAGGED ? min(columns_of(pack), width - 1) : columns_of(pack);
  return row.offset + (row.walk == UNIFORM ? uvec4(0) : columns * row.stride);
}

Address address_of(Row row, uint pack) {
  return advance(row.base, row.offset + pack * 4 * size_of(row.type));
}

// Has no branch, so that many loads can be in flight. Lanes past the row's end are unspecified.
Lanes load(Row row, uint pack) {
  Lanes value = lanes(uvec4(0));
  if (row.walk == PACKED) {
    value.low = unpack(load_pack(address_of(row, pack), row.type), row.type);
  } else {
    const uvec4 offsets = offsets_of(row, pack);
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) {
      const uvec2 stored = load_stored(advance(row.base, offsets[lane]), row.type);
      value.low[lane] = stored.x;
      value.high[lane] = stored.y;
    }
    if (row.walk == UNIFORM) value = Lanes(value.low.xxxx, value.high.xxxx);
    value.low = widen(value.low, row.type);
  }
  return value;
}

// A uniform row takes the first lane.
void store(Row row, uint pack, Lanes value) {
  const bvec4 wanted = row.walk == UNIFORM ? bvec4(true, false, false, false) : in_row(pack);
  if (row.walk == PACKED && wanted.w) {
    store_pack(address_of(row, pack), row.type, value.low);
  } else {
    const uvec4 offsets = offsets_of(row, pack), stored = narrow(value.low, row.type);
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) {
      if (wanted[lane]) {
        store_stored(advance(row.base, offsets[lane]), row.type, uvec2(stored[lane], value.high[lane]));
      }
    }
  }
}

#endif
