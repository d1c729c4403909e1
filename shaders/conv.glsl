// The family of products that have the patches of an image for a factor: see kernels/conv.hpp.
// vk/conv.hpp is the other side. Both factors are in packs.

// These come first so that they are pushed, since every step reads some.
#define FAMILY_ARGUMENTS 24
#include "matmul.glsl"

// Dividers: a pixel is (image, row, column) of y, and a tap is (row, column, channel) of the window.
const uint Y_COLUMNS = 0, Y_ROWS = 3, CHANNELS = 6, WINDOW_COLUMNS = 9;
// Pairs, across and then down.
const uint X_EXTENTS = 12, STRIDES = 14, DILATIONS = 16, PADDINGS = 18;
// The strides of a row and of an image. That of a pixel is the operand's leading stride.
const uint X_STRIDES = 20, Y_STRIDES = 22;

// The forward product has a line for each pixel. The weights' gradient sums over them.
const uint PATCHES = A_ALONG_SUM ? A : B;

uvec2 pair_argument(uint index) { return uvec2(argument(index), argument(index + 1)); }

// Its column, row and image.
uvec3 pixel_place(uint pixel) {
  const uint column = split(pixel, Y_COLUMNS);
  const uint row = split(pixel, Y_ROWS);
  return uvec3(column, row, pixel);
}

// In packs of `count` elements. It wraps, so a column or a row may be negative.
uint pixel_offset(uint operand, uint strides, uvec3 place, uint count) {
  const uvec3 steps = uvec3(argument(operand + 2), pair_argument(strides)) / count;
  return place.x * steps.x + place.y * steps.y + place.z * steps.z;
}

// A shift is a column, a row and an offset in x. A pixel's and a tap's add up to an element's.
uvec3 pixel_shift(uint operand, uint pixel, uint count) {
  uvec3 place = pixel_place(pixel);
  place.xy = place.xy * pair_argument(STRIDES) - pair_argument(PADDINGS);
  return uvec3(place.xy, pixel_offset(operand, X_STRIDES, place, count));
}

uvec3 tap_shift(uint operand, uint tap, uint count) {
  const uint channel = split(tap, CHANNELS);
  const uint column = split(tap, WINDOW_COLUMNS);
  const uvec2 place = uvec2(column, tap) * pair_argument(DILATIONS);
  return uvec3(place, pixel_offset(operand, X_STRIDES, uvec3(place, 0), count) + channel / count);
}

// At least as many as any thread has.
const uint SLOTS = 4 * (((A_ALONG_SUM ? TILE_M : TILE_N) * TILE_K / 16 + GROUP - 1) / GROUP);
uvec3 line_shifts[SLOTS];
// A bit for each slot whose pack lies outside the image.
uint in_padding[(SLOTS + 31) / 32];

void assign_slot(Factor factor, Tile tile, uint slot, uint line, uint count) {
  if (factor.operand != PATCHES) return;
  line = factor_line(factor, line, count);
  line_shifts[slot] = factor.along_sum ? pixel_shift(factor.operand, line, count) : tap_shift(factor.operand, line, count);
  line_shifts[slot].z += offset(factor.operand, tile.batch, 0, 0, count);
}

// Slots come in order. In the forward product they share a term, which compilers work out once.
uint slot_source(Factor factor, Tile tile, uint step, uint slot, uint line, uint term, uint count) {
  if (factor.operand != PATCHES) return source(factor, tile, step, line, term, count);
  term = factor_term(factor, tile, step, term, count);
  const uvec3 element = line_shifts[slot] + (factor.along_sum ? tap_shift(factor.operand, term, count)
                                                              : pixel_shift(factor.operand, term, count));
  const bool outside = any(greaterThanEqual(element.xy, pair_argument(X_EXTENTS)));
  if (slot % 32 == 0) in_padding[slot / 32] = 0;
  in_padding[slot / 32] |= outside ? 1u << slot % 32 : 0;
  return outside ? 0 : element.z;
}

uvec4 slot_value(Factor factor, uint slot, uvec4 loaded) {
  if (factor.operand != PATCHES) return loaded;
  return (in_padding[slot / 32] & 1u << slot % 32) != 0 ? uvec4(0) : loaded;
}

uint result_offset(uint batch, uint row, uint column, uint count) {
  if (!SCATTERED_RESULT) return offset(RESULT, batch, row, column, count);
  return offset(RESULT, batch, 0, column, count) + pixel_offset(RESULT, Y_STRIDES, pixel_place(row), count);
}
