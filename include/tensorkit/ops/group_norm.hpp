#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <string_view>
#include <tuple>
#include <utility>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/primitives.hpp"
#include "tensorkit/ops/channel_order.hpp"
#include "tensorkit/ops/checks.hpp"
#include "tensorkit/ops/eval_image.hpp"
#include "tensorkit/ops/layer_norm.hpp"
#include "tensorkit/ops/reduce_passes.hpp"
#include "tensorkit/ops/row.hpp"

// Each direction has three steps: one pass takes two sums over every channel, a row op turns a
// group's sums into coefficients for its channels, and a map applies those.
//
// x is measured from a pivot: the mean of a channel's first sixteenth. That lies within four
// deviations of the whole channel's mean, so the variance loses at most four bits to cancellation,
// however large the mean is.

namespace tensorkit {
namespace detail {

/// The terms of a channel's two sums: going forward, and going back.
constexpr auto moment_terms(Value pivot, Value x) {
  return std::array{x - pivot, (x - pivot) * (x - pivot)};
}
constexpr auto moment_terms(Value pivot, Value x, Value dy) {
  return std::array{dy, dy * (x - pivot)};
}

struct RowMoments {
  static constexpr auto apply(std::same_as<Value> auto... inputs) {
    const auto terms = moment_terms(inputs...);
    return std::array{row_sum(terms[0]), row_sum(terms[1])};
  }
};

struct EitherMoment {
  static constexpr std::string_view name = "group_norm";
  static constexpr Value apply(Value is_second, std::same_as<Value> auto... inputs) {
    const auto terms = moment_terms(inputs...);
    return where(is_second, terms[1], terms[0]);
  }
};

/// A row is a group, and a column a channel. x is normalised by (x - pivot) * r + offset.
struct GroupCoefficients {
  static constexpr auto apply(Value sum, Value squares, Value pivot, Value weight, Value bias,
                              Value per_pixel, Value per_channel, Value eps) {
    const Value drift = sum * per_pixel;
    const Value within = (max)(squares * per_pixel - drift * drift, 0);
    // The second centring takes out the rounding error of the first.
    const Value between = centred(centred(pivot, per_channel) + drift, per_channel);
    const Value r = rsqrt(row_sum(within + between * between) * per_channel + eps);
    const Value offset = (between - drift) * r;
    return std::array{r * weight, offset * weight + bias, offset, r};
  }
};

struct GroupCoefficientsBack {
  static constexpr auto apply(Value dy_sum, Value dy_x_sum, Value scale, Value offset, Value r,
                              Value per_element) {
    const Value dweight = dy_x_sum * r + dy_sum * offset;
    const Value along_x = row_sum(scale * dweight) * per_element;
    return std::array{r * along_x, row_sum(scale * dy_sum) * per_element + offset * along_x,
                      dweight};
  }
};

struct ScaleChannels {
  static constexpr std::string_view name = "group_norm";
  static constexpr Value apply(Value x, Value pivot, Value scale, Value shift) {
    return (x - pivot) * scale + shift;
  }
  static constexpr Value apply(Value dy, Value x, Value pivot, Value scale, Value slope,
                               Value shift) {
    return dy * scale - ((x - pivot) * slope + shift);
  }
};

/// The `then` of a group norm that nothing follows.
struct Unchanged {
  auto operator()(const auto& y) const { return y; }
};

/// The statistics of x, and what can be made from them.
template <FloatElement T, Device D>
class GroupNorm {
 public:
  using Image = Tensor<T, D>;
  using Reals = Tensor<float, D>;

  template <Expression W, Expression B>
  GroupNorm(std::string_view op, const Image& x, std::int64_t groups, const W& weight,
            const B& bias, double eps)
      : op_(op) {
    require_own_or_f32<T, W, B>();
    check(x.shape(), groups, weight.shape(), bias.shape(), eps);
    const Shape group_shape{groups, x.shape()[1] / groups};
    grouped_ = {x.shape()[0], groups, group_shape[1]};
    pixels_ = x.shape().axes(2, x.rank()).count();
    order_ = pixels_ == 1 ? ChannelOrder::last : channel_order(x.view().layout);
    x_ = with_even_pixels(x);
    const std::int64_t sample = ceil_div(pixels_, 16);
    pivot_ = reduce<Reducer::sum, float>(op, x_.reshape(planes()).slice(2, 0, sample), 1U << 2U,
                                         static_cast<float>(sample));
    const auto [sum, squares] = moments(x_);
    std::tie(scale_, shift_, offset_, r_) =
        run_rows<GroupCoefficients, D, float, float, float, float>(
            op, grouped_, sum, squares, pivot_.reshape(grouped_), eval(weight).reshape(group_shape),
            eval(bias).reshape(group_shape), real(1.0 / static_cast<double>(pixels_)),
            inverse_width(op, grouped_), real(eps));
  }

  const Image& x() const { return x_; }
  Layout result_layout() const { return packed_image(x_.shape(), order_); }

  /// The lazy result. `Leaf` is PerRow only where a channel's pixels are the last axis of a launch.
  template <class Leaf = Reals>
  auto normalised() const {
    return make_node<ScaleChannels, T, D>(x_, Leaf(spread(pivot_)), Leaf(spread(scale_)),
                                          Leaf(spread(shift_)));
  }

  /// Evaluates `e` into x's shape and memory order.
  template <Expression E>
  TensorOf<E> stored(const E& e) const {
    require_same_shape(op_, x_.shape(), e.shape());
    const TensorOf<E> result(
        new_image(op_, x_.view().context(), dtype_of<ValueOf<E>>, x_.shape(), order_));
    return result.assign(e);
  }

  template <class Then>
  auto forward(const Then& then) const {
    return order_ == ChannelOrder::last ? stored(then(normalised()))
                                        : stored(then(normalised<PerRow<float, D>>()));
  }

  LayerNormGradients<T, D> backward(const Image& dy) const {
    if (x_.size() == 0) {
      const Shape channels{x_.shape()[1]};
      return {stored(dy), zeros(x_.device(), channels), zeros(x_.device(), channels)};
    }
    const auto [dy_sum, dy_x_sum] = moments(x_, with_even_pixels(dy));
    const auto [slope, shift, dweight] = run_rows<GroupCoefficientsBack, D, float, float, float>(
        op_, grouped_, dy_sum, dy_x_sum, scale_, offset_, Reals(as_column(r_.view())),
        real(1.0 / static_cast<double>(pixels_ * grouped_[2])));
    const auto over_images = [this](const Reals& terms) {
      return reduce<Reducer::sum, float>(op_, terms, 1U).reshape({x_.shape()[1]});
    };
    return {order_ == ChannelOrder::last ? input_gradient<Reals>(dy, slope, shift)
                                         : input_gradient<PerRow<float, D>>(dy, slope, shift),
            over_images(dweight), over_images(dy_sum)};
  }

 private:
  void check(const Shape& shape, std::int64_t groups, const Shape& weight, const Shape& bias,
             double eps) const {
    if (shape.rank() < 2) fail(op_, ": shape ", shape, " is not (N, C, ...)");
    if (groups < 1 || shape[1] % groups != 0) {
      fail(op_, ": the channels of shape ", shape, " do not make ", groups, " equal groups");
    }
    for (const Shape* vector : {&weight, &bias}) {
      if (*vector == Shape{shape[1]}) continue;
      fail(op_, vector == &weight ? ": the weight" : ": the bias", " has shape ", *vector,
           ", but the channels of shape ", shape, " need ", Shape{shape[1]});
    }
    require_not_negative(op_, "eps", eps);
  }

  Shape planes() const { return {grouped_[0], grouped_[1] * grouped_[2], pixels_}; }

  /// A copy, if one stride cannot step through all pixels.
  Image with_even_pixels(const Image& image) const {
    if (reshaped(image.view().layout, planes())) return image;
    return Image(new_image(op_, image.view().context(), dtype_of<T>, image.shape(), order_))
        .assign(image);
  }

  /// One value a channel of each image, to broadcast against x.
  Reals spread(const Reals& values) const {
    Shape shape = x_.shape();
    for (int axis = 2; axis < shape.rank(); ++axis) shape[axis] = 1;
    return values.reshape(shape);
  }

  template <class Leaf>
  Image input_gradient(const Image& dy, const Reals& slope, const Reals& shift) const {
    return stored(make_node<ScaleChannels, T, D>(dy, x_, Leaf(spread(pivot_)), Leaf(spread(scale_)),
                                                 Leaf(spread(slope)), Leaf(spread(shift))));
  }

  /// How many equal blocks of up to `most` pixels to cut a channel into; 1 if they would be small.
  std::int64_t blocks_of(std::int64_t most) const {
    for (std::int64_t block = most; pixels_ > most && block >= most / 8; --block) {
      if (pixels_ % block == 0) return pixels_ / block;
    }
    return 1;
  }

  /// Both sums of every channel, each as (N, groups, channels of a group).
  template <class... Images>
  std::array<Reals, 2> moments(const Images&... images) const {
    const std::array sums =
        order_ == ChannelOrder::last ? by_columns(images...) : by_rows(images...);
    return {sums[0].reshape(grouped_), sums[1].reshape(grouped_)};
  }

  /// Adds up axis 1.
  Reals joined(const Reals& blocks) const {
    return blocks.shape()[1] == 1 ? blocks : reduce<Reducer::sum, float>(op_, blocks, 1U << 1U);
  }

  template <class... Images>
  std::array<Reals, 2> by_rows(const Images&... images) const {
    const std::int64_t blocks = blocks_of(4096);
    const Shape rows{planes()[0], planes()[1], blocks, pixels_ / blocks};
    const auto [first, second] = run_rows<RowMoments, D, float, float>(
        op_, rows, per_row(Reals(as_column(pivot_.view()))), images.reshape(rows)...);
    const Shape lines{pivot_.size(), blocks};
    return {joined(first.reshape(lines)), joined(second.reshape(lines))};
  }

  /// A reduction has one result, so it takes each block twice: the second time from the cache.
  template <class... Images>
  std::array<Reals, 2> by_columns(const Images&... images) const {
    const std::int64_t blocks = blocks_of(128);
    const Shape space{planes()[0], blocks, 1, pixels_ / blocks, planes()[1]};
    const auto terms = make_node<EitherMoment, float, D>(
        Index<std::int32_t, D>(Layout::contiguous({2, 1, 1})),
        pivot_.reshape({space[0], 1, 1, 1, space[4]}),
        images.reshape(planes()).transpose(1, 2).reshape(space)...);
    const Reals sums = joined(reduce<Reducer::sum, float>(op_, terms, 1U << 3U));
    return {sums.slice(-2, 0, 1), sums.slice(-2, 1, 2)};
  }

  std::string_view op_;
  Shape grouped_;
  std::int64_t pixels_ = 0;
  ChannelOrder order_ = ChannelOrder::first;
  Image x_;
  Reals pivot_;
  Reals scale_;
  Reals shift_;
  Reals offset_;
  Reals r_;
};

}  // namespace detail

/// Normalises each of `groups` runs of channels of each image in x, which is (N, C, ...), and then
/// gives every channel its weight and its bias. Those have x's element type or are f32.
///
/// `then` gets that result as a lazy expression, and returns an elementwise expression of it, which
/// is evaluated in the same pass. The result has x's memory order.
template <Expression X, Expression W, Expression B, class Then = detail::Unchanged>
auto group_norm(const X& x, std::int64_t groups, const W& weight, const B& bias, double eps,
                const Then& then = {}) {
  detail::require_real<ValueOf<X>>();
  return detail::GroupNorm<ValueOf<X>, DeviceOf<X>>("group_norm", detail::eval_image(x), groups,
                                                    weight, bias, eps)
      .forward(then);
}

/// The gradients of `group_norm(x, groups, weight, bias, eps)`: `{dx, dweight, dbias}`.
template <Expression Dy, Expression X, Expression W>
auto group_norm_back(const Dy& dy, const X& x, std::int64_t groups, const W& weight, double eps) {
  constexpr std::string_view op = "group_norm_back";
  detail::require_gradient_of(op, dy, x);
  // No gradient depends on the bias, so the weight stands in for it.
  return detail::GroupNorm<ValueOf<X>, DeviceOf<X>>(op, detail::eval_image(x), groups, weight,
                                                    weight, eps)
      .backward(detail::eval_image(dy));
}

}  // namespace tensorkit
