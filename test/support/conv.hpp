#pragma once

#include <cstdint>
#include <functional>

#include "support/backend.hpp"

// The reference for convolution, and the check that several test files make with it.

namespace tensorkit::test {

struct ConvCase {
  Shape x;
  Shape w;
  ConvOptions options{};
};

/// Seeded operands, and what conv2d and its gradients must give for them.
struct ConvReference {
  ConvReference(const ConvCase& c, DType type)
      : x(uniform(type, c.x, 1)),
        w(uniform(type, c.w, 2)),
        bias(uniform(type, {c.w[0]}, 3)),
        dy(uniform(type, result_shape(c), 4)),
        y(dy.shape),
        dx(c.x),
        dw(c.w) {
    const ConvOptions& o = c.options;
    for (std::int64_t out = 0; out < y.size(); ++out) {
      const Dims at = y.position_of(out);
      const std::int64_t first_channel = at[1] / (c.w[0] / o.groups) * c.w[1];
      for (std::int64_t tap = 0; tap < c.w[2] * c.w[3]; ++tap) {
        const std::int64_t row =
            at[2] * o.stride.height + tap / c.w[3] * o.dilation.height - o.padding.height;
        const std::int64_t column =
            at[3] * o.stride.width + tap % c.w[3] * o.dilation.width - o.padding.width;
        if (row < 0 || row >= c.x[2] || column < 0 || column >= c.x[3]) continue;
        std::int64_t in = ((at[0] * c.x[1] + first_channel) * c.x[2] + row) * c.x[3] + column;
        std::int64_t weight = at[1] * c.w[1] * c.w[2] * c.w[3] + tap;
        for (std::int64_t left = c.w[1]; left > 0; --left) {
          y[out] += x[in] * w[weight];
          dx[in] += dy[out] * w[weight];
          dw[weight] += dy[out] * x[in];
          in += c.x[2] * c.x[3];
          weight += c.w[2] * c.w[3];
        }
      }
    }
    biased = each(y, Array({c.w[0], 1, 1}, bias.values), std::plus());
  }

  static Shape result_shape(const ConvCase& c) {
    const auto& [stride, padding, dilation, groups, tf32] = c.options;
    return {c.x[0], c.w[0],
            (c.x[2] + 2 * padding.height - (c.w[2] - 1) * dilation.height - 1) / stride.height + 1,
            (c.x[3] + 2 * padding.width - (c.w[3] - 1) * dilation.width - 1) / stride.width + 1};
  }

  Array x;
  Array w;
  Array bias;
  Array dy;
  Array y;
  Array biased;
  Array dx;
  Array dw;
};

/// `values`, [N, C, H, W], in a view of this kind over [N, H, W, C].
template <FloatElement T = float>
TestTensor<T> upload_channels_last(const Array& values, ViewKind kind = ViewKind::fresh,
                                   std::byte filler = poison_byte) {
  const Shape& s = values.shape;
  const detail::Layout layout =
      detail::permuted(layout_for({s[0], s[2], s[3], s[1]}, kind), {0, 3, 1, 2});
  return TestTensor<T>(place(device().context(), dtype_of<T>, values, layout, filler));
}

/// Checks conv2d, with and without a bias, and both gradients.
template <FloatElement T>
void expect_convolution(const ConvCase& c, bool channels_last = true,
                        ViewKind kind = ViewKind::fresh) {
  TENSORKIT_TRACE(dtype_of<T>, c.x, " with ", c.w, channels_last ? ", channels last, " : ", ",
                  kind);
  const ConvReference expected(c, dtype_of<T>);
  const auto image = [=](const Array& values) {
    return channels_last ? upload_channels_last<T>(values, kind) : upload<T>(values, kind);
  };
  const TestTensor<T> x = image(expected.x);
  const TestTensor<T> w = image(expected.w);
  const TestTensor<T> dy = image(expected.dy);
  const Array old = uniform(c.w, 5);
  const TestTensor<> target =
      channels_last ? upload_channels_last(old, kind, guard_byte) : guarded(old, kind);
  const GuardedAllocations guards;
  expect_close(tk::conv2d(x, w, c.options), expected.y);
  expect_close(tk::conv2d(x, w, upload<T>(expected.bias, kind), c.options), expected.biased);
  expect_close(tk::conv2d_back(dy, w, c.x, c.options), expected.dx);
  expect_close(tk::conv2d_weight_back(dy, x, c.w, c.options), expected.dw);
  tk::conv2d_weight_back_add(target, dy, x, c.options);
  expect_close(target, each(old, expected.dw, std::plus()));
  expect_guards_intact(target);
}

}  // namespace tensorkit::test
