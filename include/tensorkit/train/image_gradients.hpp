#pragma once

#include <concepts>
#include <cstdint>
#include <span>

#include "tensorkit/ops/group_norm.hpp"
#include "tensorkit/ops/pool.hpp"
#include "tensorkit/train/elementwise.hpp"

// Group norm, pooling and upsampling, on Vars. A gradient has the memory order of its value.

namespace tensorkit {

/// With `then`, the norm's own result is stored in neither pass.
template <Expression X, Expression W, Expression B, class Then = detail::Unchanged>
  requires AnyDifferentiable<X, W, B>
auto group_norm(const X& input, std::int64_t groups, const W& weight, const B& bias, double eps,
                const Then& then = {}) {
  using T = ValueOf<X>;
  const auto x = detail::track(input);
  const auto w = detail::track(weight);
  const auto b = detail::track(bias);
  const detail::GroupNorm<T, DeviceOf<X>> norm("group_norm", detail::eval_image(x.value), groups,
                                               w.value, b.value, eps);
  const auto backward = [norm](const TensorOf<X>& dy, std::span<const detail::Edge> edges) {
    const auto [dx, dweight, dbias] = norm.backward(dy);
    edges[0].add(dx.view());
    edges[1].add(dweight.view());
    edges[2].add(dbias.view());
  };
  if constexpr (std::same_as<Then, detail::Unchanged>) {
    return detail::taped("group_norm", norm.forward(then), {x.edge, w.edge, b.edge}, backward,
                         norm.x());
  } else {
    // The gradient of the norm's result is collected in x's memory order.
    const detail::Layout layout = norm.result_layout();
    const auto reordered = [backward, layout](const TensorOf<X>& dy, auto edges) {
      backward(layout.is_contiguous() ? dy : TensorOf<X>(dy.view().with(layout)), edges);
    };
    const detail::Edge edge = detail::tape<T>("group_norm", input.device(), input.shape(),
                                              {x.edge, w.edge, b.edge}, reordered, norm.x());
    // A lazy value has no Var of its own. This one adds 0 to it, and so receives its gradient.
    const VarOf<X> receiver(norm.x(), {edge.node, layout});
    const auto y = detail::track(then(norm.normalised() + (receiver - norm.x())));
    return VarOf<decltype(y.value)>(norm.stored(y.value), y.edge);
  }
}

template <Differentiable X>
VarOf<X> max_pool2d(const X& input, const PoolOptions& options) {
  const auto tracked = detail::track(input);
  const TensorOf<X> x = detail::eval_image(tracked.value);
  const TensorOf<X> y = max_pool2d(x, options);
  const auto backward = [x, y, options](const TensorOf<X>& dy, auto edges) {
    edges[0].add(max_pool2d_back(dy, x, y, options).view());
  };
  return detail::taped("max_pool2d", y, {tracked.edge}, backward, x, y);
}

template <Differentiable X>
VarOf<X> avg_pool2d(const X& input, const PoolOptions& options) {
  const auto tracked = detail::track(input);
  const TensorOf<X> x = detail::eval_image(tracked.value);
  const auto windows = detail::pooling("avg_pool2d", x.shape(), x, options);
  const auto backward = [windows](const TensorOf<X>& dy, auto edges) {
    edges[0].add(windows.sums_back(dy, windows.area()).view());
  };
  return detail::taped("avg_pool2d", windows.sums(x, windows.area()), {tracked.edge}, backward);
}

template <Differentiable X>
VarOf<X> upsample_nearest(const X& input, HeightWidth scale) {
  const auto tracked = detail::track(input);
  const TensorOf<X> x = detail::eval_image(tracked.value);
  const auto windows = detail::upsampling("upsample_nearest", x, scale);
  const auto backward = [windows](const TensorOf<X>& dy, auto edges) {
    edges[0].add(windows.sums(dy, 1).view());
  };
  return detail::taped("upsample_nearest", windows.spread(x), {tracked.edge}, backward);
}

}  // namespace tensorkit
