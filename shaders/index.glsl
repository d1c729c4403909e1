// What the shaders of kernels/index.hpp share. vk/index.hpp is the other side.
#ifndef INDEX_GLSL
#define INDEX_GLSL

#include "dispatch.glsl"

layout(local_size_x_id = 0) in;

const uint IN_FLIGHT = 4;  // gpu::packs_in_flight

// A view is three arguments from `view` on: its lowest address, and the bytes from there to its
// first element. Offsets from that element may wrap round, as negative strides make them do.
Address element(uint view, uint offset) {
  return advance(address_argument(view), argument(view + 2) + offset);
}

#endif
