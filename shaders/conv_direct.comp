#version 460
#extension GL_GOOGLE_include_directive : require

// The forward pass of a convolution with narrow groups, spread as gpu/conv_direct.hpp says.
#include "dispatch.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint GROUP_PACKS = 1;
layout(constant_id = 2) const uint PIXELS = 1;  // A thread.
layout(constant_id = 3) const uint TYPE = F32;
layout(constant_id = 4) const uint CHANNELS = 1;  // Of a group.
layout(constant_id = 5) const bool HAS_BIAS = false;
layout(constant_id = 6) const uint BIAS_TYPE = F32;

// Pairs are across and then down, and strides count packs: of a pixel, a row and an image.
const uint X = 0, W = 2, X_STRIDES = 4, X_EXTENTS = 7, TAPS = 9, DILATIONS = 11, STRIDES = 13,
           PADDINGS = 15, Y_COLUMNS = 17, Y_ROWS = 20, ACROSS = 23, PACK_COUNT = 26,
           PIXEL_COUNT = 27, Y = 28, Y_STRIDES = 30, BIAS = 33;

const uint PIXEL_STEP = gl_WorkGroupSize.x / GROUP_PACKS;
const uint RUN = CHANNELS < 4 ? CHANNELS : 4, RUNS = CHANNELS / RUN;

uvec2 pair_argument(uint index) { return uvec2(argument(index), argument(index + 1)); }

// Its column, row and image.
uvec3 pixel_place(uint pixel) {
  const uint column = split(pixel, Y_COLUMNS);
  const uint row = split(pixel, Y_ROWS);
  return uvec3(column, row, pixel);
}

// It wraps, so a column or a row may be negative.
uint offset_of(uint strides, uvec3 place) {
  return place.x * argument(strides) + place.y * argument(strides + 1) + place.z * argument(strides + 2);
}

vec4 load_reals(uint operand, uint pack, uint type) {
  return uintBitsToFloat(unpack(load_pack(address_argument(operand), pack, type), type));
}

// Run `index` of the weights, as what each lane of a pack of x gives to an output in `lane`.
vec4 load_weights(uint index, uint lane) {
  if (RUN == 4) return load_reals(W, index, TYPE);
  vec4 weights = vec4(0);
  [[unroll]] for (uint at = 0; at < RUN; ++at) {
    weights[lane / RUN * RUN + at] = load_real(address_argument(W), index * RUN + at, TYPE);
  }
  return weights;
}

uvec3 corners[PIXELS];  // Of each window: a column, a row and an offset in x.
vec4 terms[PIXELS];

void sum_window_row(uint pack, uint row) {
  const uint steps = argument(TAPS) * RUNS, filter_runs = steps * argument(TAPS + 1);
  [[unroll]] for (uint k = 0; k < PIXELS; ++k) terms[k] = vec4(0);
  [[dont_unroll]] for (uint step = 0; step < steps; ++step) {
    const uvec2 tap = uvec2(step / RUNS, row) * pair_argument(DILATIONS);
    const uint offset = offset_of(X_STRIDES, uvec3(tap, 0)) + pack / RUNS * RUNS + step % RUNS;
    vec4 weights[4];
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) {
      weights[lane] = load_weights((4 * pack + lane) * filter_runs + row * steps + step, lane);
    }
    [[unroll]] for (uint k = 0; k < PIXELS; ++k) {
      const bool inside = all(lessThan(corners[k].xy + tap, pair_argument(X_EXTENTS)));
      const vec4 x = mix(vec4(0), load_reals(X, inside ? corners[k].z + offset : 0, TYPE), bvec4(inside));
      [[unroll]] for (uint at = 0; at < 4 * RUN; ++at) {
        const uint lane = at / RUN, channel = lane / RUN * RUN + at % RUN;
        terms[k][lane] = fma(weights[lane][channel], x[channel], terms[k][lane]);
      }
    }
  }
}

void main() {
  uint block = group_index();
  const uint pack = split(block, ACROSS) * GROUP_PACKS + gl_LocalInvocationID.x % GROUP_PACKS;
  const uint first = block * PIXEL_STEP * PIXELS + gl_LocalInvocationID.x / GROUP_PACKS;
  if (pack >= argument(PACK_COUNT)) return;
  vec4 sums[PIXELS];
  [[unroll]] for (uint k = 0; k < PIXELS; ++k) {
    uvec3 place = pixel_place(min(first + k * PIXEL_STEP, argument(PIXEL_COUNT) - 1));
    place.xy = place.xy * pair_argument(STRIDES) - pair_argument(PADDINGS);
    corners[k] = uvec3(place.xy, offset_of(X_STRIDES, place));
    sums[k] = HAS_BIAS ? load_reals(BIAS, pack, BIAS_TYPE) : vec4(0);
  }
  [[dont_unroll]] for (uint row = 0; row < argument(TAPS + 1); ++row) {
    sum_window_row(pack, row);
    [[unroll]] for (uint k = 0; k < PIXELS; ++k) sums[k] += terms[k];
  }
  [[unroll]] for (uint k = 0; k < PIXELS; ++k) {
    const uint pixel = first + k * PIXEL_STEP;
    if (pixel < argument(PIXEL_COUNT)) {
      store_pack(address_argument(Y), offset_of(Y_STRIDES, pixel_place(pixel)) + pack, TYPE, floatBitsToUint(sums[k]));
    }
  }
}
