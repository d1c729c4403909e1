#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>

#include "tensorkit/core/shape.hpp"
#include "tensorkit/kernels/conv.hpp"

namespace tensorkit {

/// One number for both axes of an image, or `{height, width}`.
struct HeightWidth {
  template <std::integral Both>
  constexpr HeightWidth(Both both) : HeightWidth(both, both) {}
  template <std::integral Height, std::integral Width>
  constexpr HeightWidth(Height down, Width across)
      : height(static_cast<std::int64_t>(down)), width(static_cast<std::int64_t>(across)) {}

  std::int64_t height;
  std::int64_t width;
};

struct ConvOptions {
  HeightWidth stride = 1;
  HeightWidth padding = 0;  ///< Zeros on each side.
  HeightWidth dilation = 1;
  /// Cuts the channels of x and of the result into this many runs. Each sees only its counterpart.
  std::int64_t groups = 1;
  /// Lets a device round f32 factors to TF32, which has 11 significant bits, where that is faster.
  bool tf32 = false;
};

namespace detail {

/// For a size, a step or a margin of a window.
TENSORKIT_ON_DEMAND
void require_from(std::string_view op, std::int64_t least, std::string_view role,
                  HeightWidth given) {
  for (const std::int64_t value : {given.height, given.width}) {
    if (value >= least && value <= std::int64_t{1} << 24) continue;
    fail(op, ": ", role, " is ", value, ", but must be from ", least, " to 2^24");
  }
}

/// The sizes of a convolution of x, [N, C, H, W], with w, [O, C / groups, KH, KW].
TENSORKIT_ON_DEMAND
struct ConvShape {
  ConvShape(std::string_view op, const Shape& x, const Shape& w, const ConvOptions& options)
      : groups(options.groups) {
    if (x.rank() != 4 || w.rank() != 4) {
      fail(op, ": x and the weights have shapes ", x, " and ", w,
           ", but must be [N, C, H, W] and [O, C / groups, KH, KW]");
    }
    checked_count(op, x);
    checked_count(op, w);
    require_from(op, 1, "stride", options.stride);
    require_from(op, 0, "padding", options.padding);
    require_from(op, 1, "dilation", options.dilation);
    require_from(op, 1, "groups", groups);
    require_from(op, 1, "an extent of the window", {w[2], w[3]});
    if (x[1] % groups != 0 || w[0] % groups != 0) {
      fail(op, ": ", groups, " groups do not divide both the ", x[1], " channels of x, ", x,
           ", and the ", w[0], " outputs of the weights, ", w);
    }
    if (x[1] / groups != w[1]) {
      fail(op, ": x, of shape ", x, ", has ", x[1] / groups,
           " channels a group, but the weights, of shape ", w, ", have ", w[1]);
    }
    parameters = {
        {x[2], 0, w[2], options.stride.height, options.dilation.height, options.padding.height},
        {x[3], 0, w[3], options.stride.width, options.dilation.width, options.padding.width},
        false,
        options.tf32};
    for (ConvAxis* axis : {&parameters.down, &parameters.across}) {
      const std::int64_t window = (axis->taps - 1) * axis->dilation + 1;
      const std::int64_t padded = axis->input + 2 * axis->padding;
      if (window > padded) {
        fail(op, ": the window of the weights, of shape ", w, ", spans ", window,
             " pixels, but x, of shape ", x, ", has ", padded, " with its padding");
      }
      axis->output = (padded - window) / axis->stride + 1;
    }
    result = {x[0], w[0], parameters.down.output, parameters.across.output};
  }

  void require_gradient(std::string_view op, const Shape& dy) const {
    if (dy != result) fail(op, ": dy has shape ", dy, ", but the convolution gives ", result);
  }

  std::int64_t groups;
  ConvParameters parameters;
  Shape result;
};

}  // namespace detail
}  // namespace tensorkit
