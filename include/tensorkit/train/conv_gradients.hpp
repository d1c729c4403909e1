#pragma once

#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "tensorkit/ops/conv.hpp"
#include "tensorkit/ops/reduce_passes.hpp"
#include "tensorkit/train/dense_gradients.hpp"
#include "tensorkit/train/elementwise.hpp"

// conv2d on Vars.

namespace tensorkit {
namespace detail {

template <FloatElement T, Device D>
struct ConvBackward {
  /// `edges` lead to x, w and any bias.
  void operator()(const Tensor<T, D>& dy, std::span<const Edge> edges) const {
    if (const Edge& edge = edges[0]) {
      const View dx =
          new_image("conv2d_back", dy.view().context(), dtype_of<T>, edge.layout.shape, order);
      convolve_back(shape, dx, dy, w());
      edge.add(dx);
    }
    if (const Edge& edge = edges[1]) add_to_weights(edge, dy);
    if (edges.size() > 2 && edges[2]) {
      constexpr AxisSet all_but_channels = 0b1101;
      edges[2].add(reduce<Reducer::sum, float>("conv2d_bias_back", dy, all_but_channels).view());
    }
  }

  /// An f32 gradient takes the sums where it lies.
  void add_to_weights(const Edge& edge, const Tensor<T, D>& dy) const {
    if (edge.node->type != DType::f32) {
      return edge.add(conv2d_weight_back(dy, x(), edge.layout.shape, options).view());
    }
    const auto [target, overwrite] = edge.claim();
    sum_conv_weights("conv2d_weight_back", shape, target,
                     overwrite ? Access::write : Access::update, dy, x());
  }

  // Each factor is kept only for the other's gradient.
  std::function<Tensor<T, D>()> x;
  std::function<Tensor<T, D>()> w;
  ConvOptions options;
  ConvShape<> shape;
  ChannelOrder order;
};

/// `bias` is what `track` gives, or nothing.
template <Expression X, Expression W, class... Bias>
VarOf<X> taped_conv(const X& images, const W& weights, const ConvOptions& options,
                    const Bias&... bias) {
  const auto x = track(images);
  const auto w = track(weights);
  const TensorOf<X> x_value = eval_image(x.value);
  const TensorOf<W> w_value = eval_image(w.value);
  const TensorOf<X> y = conv2d(x_value, w_value, bias.value..., options);
  std::vector<Stamp> stamps;
  ConvBackward<ValueOf<X>, DeviceOf<X>> backward{
      kept_factor(images, x.value, x_value, static_cast<bool>(w.edge), stamps),
      kept_factor(weights, w.value, w_value, static_cast<bool>(x.edge), stamps), options,
      ConvShape<>("conv2d", images.shape(), weights.shape(), options),
      channel_order(y.view().layout)};
  VarOf<X> result = taped("conv2d", y, {x.edge, w.edge, bias.edge...}, std::move(backward));
  if (result.edge()) result.edge().node->saved = std::move(stamps);
  return result;
}

}  // namespace detail

/// A large x or w that is an expression is not stored: the backward pass evaluates it again.
template <Expression X, Expression W>
  requires AnyDifferentiable<X, W>
VarOf<X> conv2d(const X& x, const W& w, const ConvOptions& options = {}) {
  return detail::taped_conv(x, w, options);
}

template <Expression X, Expression W, Expression Bias>
  requires AnyDifferentiable<X, W, Bias>
VarOf<X> conv2d(const X& x, const W& w, const Bias& bias, const ConvOptions& options = {}) {
  return detail::taped_conv(x, w, options, detail::track(bias));
}

}  // namespace tensorkit
