#pragma once

#include <cstdint>
#include <string_view>

#include "tensorkit/ops/reduce.hpp"
#include "tensorkit/train/elementwise.hpp"

// The reductions, on Vars.

namespace tensorkit {
namespace detail {

/// A reduction's result, with the axes that it dropped back in, for broadcasting.
template <Element T, Device D>
Tensor<T, D> with_axes(const Tensor<T, D>& reduced, Shape shape, AxisSet axes) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if ((axes >> axis & 1U) != 0) shape[axis] = 1;
  }
  return reduced.reshape(shape);
}

/// `reduce(value)` is a sum over `axes`, divided by `divisor`.
template <Differentiable E, class Reduce>
auto taped_sum(std::string_view op, const E& e, AxisSet axes, std::int64_t divisor, Reduce reduce) {
  const auto x = track(e);
  return taped(op, reduce(x.value), {x.edge}, [axes, divisor](const auto& dy, auto edges) {
    const Shape& shape = edges[0].layout.shape;
    const TensorOf<E> each = cast<ValueOf<E>>(dy / divisor);
    edges[0].add(with_axes(each, shape, axes).broadcast_to(shape).view());
  });
}

/// `reduce(value)` picks an element along `axes`. Elements that tie share the gradient equally.
template <Differentiable E, class Reduce>
VarOf<E> taped_extreme(std::string_view op, const E& e, AxisSet axes, Reduce reduce) {
  const auto x = track(e);
  // Stored, since a 16-bit result is rounded and must be compared with rounded elements.
  const TensorOf<E> values = x.value;
  const TensorOf<E> result = reduce(values);
  const auto backward = [=](const auto& dy, auto edges) {
    const auto restored = [&](const auto& t) { return with_axes(t, values.shape(), axes); };
    const auto chosen = values == restored(result);
    const Tensor ties = detail::reduce<Reducer::sum, std::int64_t>(op, chosen, axes);
    const TensorOf<E> share = cast<ValueOf<E>>(cast<float>(dy) / cast<float>(ties));
    edges[0].add(eval(where(chosen, restored(share), 0)).view());
  };
  return taped(op, result, {x.edge}, backward, values, result);
}

}  // namespace detail

template <Differentiable E>
auto sum(const E& e) {
  return detail::taped_sum("sum", e, detail::all_axes, 1, [](const auto& x) { return sum(x); });
}

template <Differentiable E>
auto sum(const E& e, std::int64_t axis) {
  return detail::taped_sum("sum", e, detail::one_axis("sum", axis, e.shape()), 1,
                           [axis](const auto& x) { return sum(x, axis); });
}

template <Differentiable E>
auto mean(const E& e) {
  return detail::taped_sum("mean", e, detail::all_axes, e.shape().count(),
                           [](const auto& x) { return mean(x); });
}

template <Differentiable E>
auto mean(const E& e, std::int64_t axis) {
  const detail::AxisSet axes = detail::one_axis("mean", axis, e.shape());
  return detail::taped_sum("mean", e, axes, e.shape()[axis],
                           [axis](const auto& x) { return mean(x, axis); });
}

template <Differentiable E>
VarOf<E> amax(const E& e) {
  return detail::taped_extreme("amax", e, detail::all_axes, [](const auto& x) { return amax(x); });
}

template <Differentiable E>
VarOf<E> amax(const E& e, std::int64_t axis) {
  return detail::taped_extreme("amax", e, detail::one_axis("amax", axis, e.shape()),
                               [axis](const auto& x) { return amax(x, axis); });
}

template <Differentiable E>
VarOf<E> amin(const E& e) {
  return detail::taped_extreme("amin", e, detail::all_axes, [](const auto& x) { return amin(x); });
}

template <Differentiable E>
VarOf<E> amin(const E& e, std::int64_t axis) {
  return detail::taped_extreme("amin", e, detail::one_axis("amin", axis, e.shape()),
                               [axis](const auto& x) { return amin(x, axis); });
}

/// An index has no gradient to lose.
template <Differentiable E>
Tensor<std::int32_t, DeviceOf<E>> argmax(const E& e) {
  return argmax(detach(e));
}

}  // namespace tensorkit
