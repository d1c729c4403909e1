#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>

#include "tensorkit/core/dtype.hpp"
#include "tensorkit/core/launch.hpp"
#include "tensorkit/core/layout.hpp"

// Convolution as two matrix products with a factor that is never stored. For each group, `patches`
// has a row for each pixel (image, oy, ox) of y and a column for each term (ky, kx, channel):
//
//   patches[pixel, term] = x[image, down.source(oy, ky), across.source(ox, kx), group, channel]
//
// or 0 where that lies outside the image. The gradient of x is made of forward launches.
//
// The operands of both kernels are not empty, and what is written is apart from all else:
//   x  [images, down.input, across.input, groups * channels]
//   y  [images, down.output, across.output, groups * outputs]
//   w  [groups * outputs, down.taps, across.taps, channels], contiguous: [outputs, terms] a group.
// The last axis of x and y has stride 1, and no stride is negative.
//
// A GPU is promised more, so that it needs one loader, one way to store, and 32-bit arithmetic:
//   - Every operand's address, every other stride, `channels` and `outputs` are multiples of
//     `conv_pack_bytes`, counted in elements of T. So a pack lies within one tap and one group.
//     A ConvKernel that `has_narrow_groups` has addresses and strides in multiples of 4 elements.
//   - Every operand but scratch spans less than `conv_span_limit` bytes.
//   - Strides and dilations, and the magnitude of any `source`, are below 2^30.
//   - x repeats no element.

namespace tensorkit::detail {

inline constexpr std::int64_t conv_pack_bytes = 16;
inline constexpr std::int64_t conv_span_limit = std::int64_t{1} << 31;

/// For weights of [groups, outputs, taps down, taps across, channels]: whether there are several
/// groups, which each turn 1, 2, 4 or 8 channels into as many, and which together have a multiple
/// of 4. A depthwise layer is such. The window must be short enough for one thread to sum.
constexpr bool has_narrow_groups(const Shape& w) {
  constexpr std::int64_t most_taps = 32;
  const std::int64_t channels = w[4];
  return w[0] > 1 && channels == w[1] && channels > 0 && 8 % channels == 0 &&
         w[0] * channels % 4 == 0 && w[2] <= most_taps && w[3] <= most_taps;
}

/// y = patches · wᵀ + bias, summed in f32 in a fixed order and rounded once.
///
/// Operands:
///   0. x, of type T.
///   1. w, of type T.
///   2. y, of type T. It may be every second pixel, say, of a larger image.
///   3. If `has_bias`: [groups * outputs], contiguous, of type T or f32.
///   Last, if the back end's `scratch_bytes(context, ConvKernel<T>{}, launch)` asks for any when
///   shown the launch without it: that many bytes, uninitialised.
template <FloatElement T>
struct ConvKernel {};

/// w = yᵀ · patches, summed in f32 in a fixed order: the gradient of the weights from that of y.
///
/// Operands:
///   0. x, of type T.
///   1. w, of type f32. With `Access::update` the product is added to it.
///   2. y, of type T, contiguous: [pixels, groups * outputs].
///   Last, scratch, asked for in the same way.
template <FloatElement T>
struct ConvWeightGradientKernel {};

/// How the window moves along one axis of the image.
struct ConvAxis {
  std::int64_t input = 1;   ///< The extent of x,
  std::int64_t output = 1;  ///< of y, which does not follow from the rest,
  std::int64_t taps = 1;    ///< and of the window.
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t padding = 0;  ///< Before the first position of x. It may be negative.

  constexpr std::int64_t source(std::int64_t position, std::int64_t tap) const {
    return position * stride + tap * dilation - padding;
  }
  auto operator<=>(const ConvAxis&) const = default;
};

struct ConvParameters {
  ConvAxis down;
  ConvAxis across;
  bool has_bias = false;
  bool tf32 = false;  ///< f32 factors may be rounded to TF32.
};

/// In elements. An axis of extent 1 has the stride that it would have were the image packed.
struct PixelStrides {
  explicit PixelStrides(const Layout& layout)
      : column(layout.shape[2] == 1 ? layout.shape[3] : layout.strides[2]),
        row(layout.shape[1] == 1 ? column * layout.shape[2] : layout.strides[1]),
        image(layout.shape[0] == 1 ? row * layout.shape[1] : layout.strides[0]) {}

  auto operator<=>(const PixelStrides&) const = default;

  std::int64_t column;
  std::int64_t row;
  std::int64_t image;
};

/// All of a launch of either kernel but its addresses.
struct ConvProblem : ConvParameters {
  static constexpr std::size_t x_operand = 0;
  static constexpr std::size_t w_operand = 1;
  static constexpr std::size_t y_operand = 2;
  static constexpr std::size_t bias_operand = 3;

  explicit ConvProblem(const Launch& launch)
      : ConvParameters(launch.parameters<ConvParameters>()),
        images(launch.operands[x_operand].layout.shape[0]),
        channels(launch.operands[w_operand].layout.shape[3]),
        groups(launch.operands[x_operand].layout.shape[3] / channels),
        outputs(launch.operands[w_operand].layout.shape[0] / groups),
        x(launch.operands[x_operand].layout),
        y(launch.operands[y_operand].layout),
        type(launch.operands[x_operand].type),
        bias_type(has_bias ? launch.operands[bias_operand].type : type),
        accumulates(launch.operands[w_operand].access == Access::update) {}

  /// The rows of `patches`,
  std::int64_t pixels() const { return images * down.output * across.output; }
  /// and its columns.
  std::int64_t terms() const { return down.taps * across.taps * channels; }

  std::int64_t images;
  std::int64_t channels;  ///< Of x, in one group.
  std::int64_t groups;
  std::int64_t outputs;  ///< The channels of y in one group.
  PixelStrides x;
  PixelStrides y;
  DType type;
  DType bias_type;
  bool accumulates;
};

}  // namespace tensorkit::detail
