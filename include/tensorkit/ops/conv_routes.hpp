#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/primitives.hpp"
#include "tensorkit/kernels/conv.hpp"
#include "tensorkit/ops/conv_launch.hpp"
#include "tensorkit/ops/matmul_launch.hpp"
#include "tensorkit/ops/reduce_passes.hpp"

// The other kernels that a convolution is made of: copies, and the routes that a GPU takes where an
// implicit matrix product is not the best.

namespace tensorkit::detail {

template <FloatElement T, Device D>
void copy_view(std::string_view op, const View& target, const View& source) {
  map_into<Identity, D, T>(op, {Tensor<T, D>(target)}, Tensor<T, D>(source));
}

/// `Access::update` adds, and is for the gradient of the weights alone.
template <FloatElement T, Device D, bool GivesWeights>
void copy_operand(std::string_view op, const View& target, const View& source, Access access) {
  if constexpr (GivesWeights) {
    if (access == Access::update) {
      const Tensor<float, D> total(target);
      return map_into<Identity, D, float>(op, {total}, total + Tensor<float, D>(source));
    }
  }
  if (target.type == DType::f32) return copy_view<float, D>(op, target, source);
  copy_view<T, D>(op, target, source);
}

template <FloatElement T, Device D>
void clear_operand(std::string_view op, const View& target) {
  if (target.type == DType::f32) {
    return map_into<Identity, D, float>(op, {Tensor<float, D>(target)}, scalar_for<float>(op, 0));
  }
  map_into<Identity, D, T>(op, {Tensor<T, D>(target)}, scalar_for<T>(op, 0));
}

/// A window of one tap that visits every pixel, in one group: the patches are x itself.
template <FloatElement T, Device D>
void convolve_pointwise(std::string_view op, const Convolution& c) {
  const auto matrix = [](const View& view) {
    return view.with(
        *reshaped(view.layout, {view.shape().count() / view.shape().back(), view.shape().back()}));
  };
  const auto transpose = [](const View& view) { return view.with(transposed(view.layout, 0, 1)); };
  const bool gives_w = c.w_access != Access::read;
  const View a = gives_w ? transpose(matrix(c.y)) : matrix(c.x);
  const View b = gives_w ? matrix(c.x) : transpose(matrix(c.w));
  const View bias = c.bias.with(Layout::contiguous({b.shape().back()}, c.bias.layout.offset));
  submit_matmul(matmul_kernels<T, D>, ProductShape(op, a.shape(), b.shape()),
                {op, a, b, matrix(gives_w ? c.w : c.y), gives_w ? c.w_access : Access::write,
                 c.parameters.has_bias ? &bias : nullptr, c.parameters.tf32});
}

/// Groups of a few channels, as fused sums of products. Each product (group, output, channel) has a
/// lane of its own, and neighbouring threads read neighbouring lanes.
template <FloatElement T, Device D>
class SmallGroups {
 public:
  static void convolve(std::string_view op, const Convolution& c) {
    const SmallGroups groups(op, c);
    const Tensor<T, D> by_tap = groups.in_lanes(c.w, permuted(c.w.layout, {2, 3, 0, 1, 4}));
    const auto products = groups.windows() * by_tap;
    const Shape& y = c.y.shape();
    Tensor sums = reduce<Reducer::sum, float>(op, products, 0b011000);
    if (const std::int64_t channels = c.x.shape().back(); channels > 1) {
      sums = reduce<Reducer::sum, float>(op, sums.reshape({-1, channels}), 0b10);
    }
    sums = sums.reshape(y);
    const Tensor<T, D> result(c.y);
    if (!c.parameters.has_bias) return map_into<Identity, D, T>(op, {result}, sums);
    if (c.bias.type == DType::f32) {
      return map_into<Identity, D, T>(op, {result}, sums + Tensor<float, D>(c.bias));
    }
    map_into<Identity, D, T>(op, {result}, sums + cast<float>(Tensor<T, D>(c.bias)));
  }

  static void sum_weights(std::string_view op, const Convolution& c) {
    const SmallGroups groups(op, c);
    const Shape& y = c.y.shape();
    Layout for_each_channel = c.y.layout;
    for_each_channel.push_axis(c.x.shape().back(), 0);
    const Tensor dy =
        groups.in_lanes(c.y, for_each_channel).reshape({y[0], y[1], y[2], 1, 1, groups.lanes_});
    const Tensor sums = reduce<Reducer::sum, float>(op, groups.windows() * dy, 0b000111);
    const View w = c.w.with(permuted(c.w.layout, {2, 3, 0, 1, 4}));
    copy_operand<T, D, true>(op, w, sums.reshape(w.shape()).view(), c.w_access);
  }

 private:
  SmallGroups(std::string_view op, const Convolution& c)
      : op_(op), c_(c), lanes_(c.w.shape()[0] * c.w.shape()[1] * c.w.shape()[4]) {}

  /// A layout that ends in [groups, outputs, channels], with those as one axis.
  Tensor<T, D> in_lanes(const View& view, const Layout& layout) const {
    Shape shape = layout.shape.axes(0, layout.rank() - 3);
    shape.push_back(lanes_);
    const Tensor<T, D> values(view.with(layout));
    return (layout.is_contiguous() ? values : values.clone()).reshape(shape);
  }

  /// [images, height, width, taps down, taps across, lanes], over a padded copy of x.
  Tensor<T, D> windows() const {
    const Shape& w = c_.w.shape();
    const std::array axes{c_.parameters.down, c_.parameters.across};
    const auto reach = [](const ConvAxis& axis) {
      return axis.source(axis.output - 1, axis.taps - 1) + axis.padding + 1;
    };
    const View padded =
        new_view(op_, c_.x.context(), c_.x.type,
                 {c_.x.shape()[0], reach(axes[0]), reach(axes[1]), w[0], w[1], w[4]});
    Layout from = c_.x.layout;
    from.push_axis(w[1], 0);
    from = transposed(from, 4, 5);
    Layout to = padded.layout;
    for (int at = 1; const ConvAxis& axis : axes) {
      const std::int64_t begin = std::clamp<std::int64_t>(-axis.padding, 0, axis.input);
      const std::int64_t end = std::clamp(reach(axis) - axis.padding, begin, axis.input);
      const std::int64_t first = std::clamp<std::int64_t>(axis.padding, 0, reach(axis));
      from = sliced(from, at, begin, end);
      to = sliced(to, at++, first, first + end - begin);
    }
    if (to.shape != padded.shape()) clear_operand<T, D>(op_, padded);
    copy_view<T, D>(op_, padded.with(to), c_.x.with(from));

    const Strides& s = padded.layout.strides;
    return Tensor<T, D>(
        padded.with({{to.shape[0], axes[0].output, axes[1].output, w[2], w[3], lanes_},
                     {s[0], s[1] * axes[0].stride, s[2] * axes[1].stride, s[1] * axes[0].dilation,
                      s[2] * axes[1].dilation, 1}}));
  }

  std::string_view op_;
  const Convolution& c_;
  std::int64_t lanes_;
};

template <FloatElement T, Device D, bool GivesWeights>
inline constexpr ConvKernels conv_kernels = [] {
  using Family = std::conditional_t<GivesWeights, ConvWeightGradientKernel<T>, ConvKernel<T>>;
  ConvKernels kernels{.multiply = &kernel_of<D, Family>,
                      .scratch_bytes = &scratch_bytes_on<D, Family>,
                      .copy = &copy_operand<T, D, GivesWeights>,
                      .clear = &clear_operand<T, D>};
  if constexpr (!D::is_host) {
    if constexpr (GivesWeights) {
      kernels.small_groups = &SmallGroups<T, D>::sum_weights;
    } else {
      kernels.small_groups = &SmallGroups<T, D>::convolve;
    }
    kernels.pointwise = &convolve_pointwise<T, D>;
    kernels.pack = conv_pack_bytes / std::int64_t{sizeof(T)};
    kernels.span_limit = conv_span_limit;
  }
  return kernels;
}();

}  // namespace tensorkit::detail
