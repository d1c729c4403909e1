#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <string_view>
#include <type_traits>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/primitives.hpp"
#include "tensorkit/ops/reduce_passes.hpp"

// Reductions. Each reads its expression in one pass, without storing it, and drops the axis.

namespace tensorkit {
namespace detail {

inline constexpr AxisSet all_axes = (1U << max_rank) - 1;

inline AxisSet one_axis(std::string_view op, std::int64_t axis, const Shape& shape) {
  return 1U << checked_axis(op, axis, shape);
}

/// `Real` for an expression of floats, `Integer` for one of integers.
template <Expression E, Element Real, Element Integer>
using ByDomain = std::conditional_t<FloatElement<ValueOf<E>>, Real, Integer>;

template <Element Out, Expression E>
auto mean_over(const E& e, AxisSet axes, std::int64_t count) {
  if constexpr (FloatElement<ValueOf<E>>) {
    return reduce<Reducer::sum, Out>("mean", e, axes, static_cast<float>(count));
  } else {
    const Tensor total = reduce<Reducer::sum, std::int64_t>("mean", e, axes);
    return eval(cast<float>(total) / count);
  }
}

}  // namespace detail

/// The sum of all elements: an f32 for floats, an int64 for integers.
template <Expression E>
auto sum(const E& e) {
  using Out = detail::ByDomain<E, float, std::int64_t>;
  return detail::reduce<detail::Reducer::sum, Out>("sum", e, detail::all_axes);
}

/// Floats are added in f32 and rounded once to their own type. Integers give an int64.
template <Expression E>
auto sum(const E& e, std::int64_t axis) {
  using Out = detail::ByDomain<E, ValueOf<E>, std::int64_t>;
  return detail::reduce<detail::Reducer::sum, Out>("sum", e,
                                                   detail::one_axis("sum", axis, e.shape()));
}

/// An f32; NaN if there are no elements.
template <Expression E>
auto mean(const E& e) {
  return detail::mean_over<float>(e, detail::all_axes, e.shape().count());
}

/// Floats keep their type. Integers give an f32.
template <Expression E>
auto mean(const E& e, std::int64_t axis) {
  const detail::AxisSet axes = detail::one_axis("mean", axis, e.shape());
  return detail::mean_over<ValueOf<E>>(e, axes, e.shape()[axis]);
}

/// The largest element, or NaN if there is one. Throws if there are no elements.
template <Expression E>
TensorOf<E> amax(const E& e) {
  return detail::reduce<detail::Reducer::maximum, ValueOf<E>>("amax", e, detail::all_axes);
}

template <Expression E>
TensorOf<E> amax(const E& e, std::int64_t axis) {
  return detail::reduce<detail::Reducer::maximum, ValueOf<E>>(
      "amax", e, detail::one_axis("amax", axis, e.shape()));
}

template <Expression E>
TensorOf<E> amin(const E& e) {
  return detail::reduce<detail::Reducer::minimum, ValueOf<E>>("amin", e, detail::all_axes);
}

template <Expression E>
TensorOf<E> amin(const E& e, std::int64_t axis) {
  return detail::reduce<detail::Reducer::minimum, ValueOf<E>>(
      "amin", e, detail::one_axis("amin", axis, e.shape()));
}

/// The position of the first maximum along the last axis, or of the first NaN if there is one.
template <Expression E>
Tensor<std::int32_t, DeviceOf<E>> argmax(const E& e) {
  constexpr std::int32_t last_index = (std::numeric_limits<std::int32_t>::max)();
  const detail::AxisSet axis = detail::one_axis("argmax", -1, e.shape());
  if (e.shape().back() - 1 > last_index) {
    detail::fail("argmax: the last axis of shape ", e.shape(), " is above the limit of 2^31");
  }
  if constexpr (std::same_as<ValueOf<E>, std::int64_t>) {
    // A key has no room for 64 bits of value: find the maximum, then its first position.
    Shape kept = e.shape();
    kept.back() = 1;
    const Tensor top = detail::reduce<detail::Reducer::maximum, std::int64_t>("argmax", e, axis);
    const auto columns = detail::positions<DeviceOf<E>>(e.shape(), -1);
    return amin(where(e == top.reshape(kept), columns, last_index), -1);
  } else {
    return detail::reduce<detail::Reducer::argmax, std::int32_t>("argmax", e, axis);
  }
}

/// The number of positions at which `a` and `b` are equal, as an int64.
template <ExpressionOrScalar A, Operands<A> B>
auto count_equal(const A& a, const B& b) {
  if constexpr (Expression<A> && Expression<B>) {
    Shape shape = a.shape();
    detail::broadcast_with("count_equal", shape, b.shape());
  }
  return detail::reduce<detail::Reducer::sum, std::int64_t>("count_equal", a == b,
                                                            detail::all_axes);
}

}  // namespace tensorkit
