// What every shader receives: its arguments and its place. vk/dispatch.hpp is the other side.
#ifndef DISPATCH_GLSL
#define DISPATCH_GLSL

#include "memory.glsl"

const uint PUSHED_ARGUMENTS = 30;

layout(push_constant) uniform Push {
  uint words[PUSHED_ARGUMENTS];
  Address rest;
} push;

layout(buffer_reference, buffer_reference_align = 4) readonly restrict buffer ArgumentBlock {
  uint words[];
};

// `index` must be the same in the whole group, and is free where it folds to a constant.
uint argument(uint index) {
  if (index < PUSHED_ARGUMENTS) return push.words[index];
  return ArgumentBlock(push.rest).words[index - PUSHED_ARGUMENTS];
}

Address address_argument(uint index) { return Address(argument(index), argument(index + 1)); }

// Counts from 0, and may run a little past the number of groups that the host asked for.
uint group_index() { return gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x; }

// Divides `n`, which is below 2^31, by the gpu::Divider in three arguments from `index` on. Returns
// the remainder, and leaves the quotient in `n`.
uint split(inout uint n, uint index) {
  uint high, low;
  umulExtended(n, argument(index + 1), high, low);
  const uint quotient = (high + n) >> argument(index + 2);
  const uint remainder = n - quotient * argument(index);
  n = quotient;
  return remainder;
}

#endif
