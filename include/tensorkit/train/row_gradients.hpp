#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>

#include "tensorkit/ops/cross_entropy.hpp"
#include "tensorkit/ops/layer_norm.hpp"
#include "tensorkit/ops/rms_norm.hpp"
#include "tensorkit/ops/softmax.hpp"
#include "tensorkit/train/elementwise.hpp"

// The row ops, on Vars. A norm's result is cheap to make again from what the norm saves, so it
// offers that to a matmul that follows.

namespace tensorkit {
namespace detail {

/// For ops whose backward pass reads their result: `back(dy, y)`.
template <Expression X, class Forward, class Back>
VarOf<X> taped_by_result(std::string_view op, const X& input, Forward forward, Back back) {
  const auto x = track(input);
  const TensorOf<X> y = forward(x.value);
  return taped(
      op, y, {x.edge}, [y, back](const auto& dy, auto edges) { edges[0].add(back(dy, y).view()); },
      y);
}

template <Expression X, class... Mask>
VarOf<X> taped_softmax(const X& x, const SoftmaxOptions& options, const Mask&... mask) {
  return taped_by_result(
      "softmax", x, [&](const auto& value) { return softmax(value, mask..., options); },
      [scale = options.scale](const auto& dy, const auto& y) {
        return softmax_back(dy, y, scale);
      });
}

/// RmsNormBack plus the gradient that has come round the norm, along a residual connection.
struct ResidualRmsNormBack {
  static constexpr auto apply(Value around, Value dy, Value x, Value weight, Value per_column,
                              Value eps) {
    const auto [dx, dweight] = RmsNormBack::apply(dy, x, weight, per_column, eps);
    return std::array{around + dx, dweight};
  }
};

/// Gives each of `edges` its term. `back(targets)` returns the terms, and writes them to the
/// targets that are set: the blank gradients of a norm's parameters, which follow its input.
template <std::size_t Count, class Back>
void give_norm_terms(std::span<const Edge> edges, const Back& back) {
  std::array<View, Count> targets;
  for (std::size_t i = 1; i < Count; ++i) targets[i] = edges[i].claim_blank(DType::f32);
  const std::array terms =
      std::apply([](const auto&... term) { return std::array{term.view()...}; }, back(targets));
  for (std::size_t i = 0; i < Count; ++i) {
    if (!targets[i].buffer) edges[i].add(terms[i]);
  }
}

/// LossGradient times the gradient of the loss, which comes first.
struct ScaledLossGradient {
  static constexpr Value apply(Value scale, Value x, Value label, Value column, Value classes,
                               Value rows) {
    return LossGradient::apply(x, label, column, classes, cast<float>(rows) / scale);
  }
  static constexpr Value apply(Value scale, Value x, Value label, Value share) {
    return LossGradient::apply(x, label, share * scale);
  }
};

}  // namespace detail

template <Differentiable X>
VarOf<X> rms_norm(const X& input, double eps) {
  const auto x = detail::track(input);
  const auto forward = [x = x.value, eps] { return rms_norm(x, eps); };
  const auto backward = [x = x.value, eps](const auto& dy, auto edges) {
    edges[0].add(rms_norm_back(dy, x, eps).view());
  };
  return detail::taped("rms_norm", forward(), {x.edge}, backward, x.value).remade_by(forward);
}

template <Expression X, Expression W>
  requires AnyDifferentiable<X, W>
VarOf<X> rms_norm(const X& input, const W& weight, double eps) {
  const auto x = detail::track(input);
  const auto w = detail::track(weight);
  const auto forward = [x = x.value, w = w.value, eps] { return rms_norm(x, w, eps); };
  const auto backward = [x = x.value, w = w.value, eps](const auto& dy, auto edges) {
    constexpr std::string_view op = "rms_norm_back";
    const TensorOf<X> around(edges[0].withdraw(dy.view().type));
    detail::give_norm_terms<2>(edges, [&](const auto& targets) {
      if (!around.defined()) {
        return detail::run_norm_back<detail::RmsNormBack, float>(op, targets, eps, dy, x, w);
      }
      return detail::run_rows_into<detail::ResidualRmsNormBack, DeviceOf<X>, ValueOf<X>, float>(
          op, targets, x.shape(), around, dy, x, w, detail::inverse_width(op, x.shape()),
          detail::epsilon(op, eps));
    });
  };
  return detail::taped("rms_norm", forward(), {x.edge, w.edge}, backward, x.value, w.value)
      .remade_by(forward);
}

template <Differentiable X>
VarOf<X> layer_norm(const X& input, double eps) {
  const auto x = detail::track(input);
  const auto forward = [x = x.value, eps] { return layer_norm(x, eps); };
  const auto backward = [x = x.value, eps](const auto& dy, auto edges) {
    edges[0].add(layer_norm_back(dy, x, eps).view());
  };
  return detail::taped("layer_norm", forward(), {x.edge}, backward, x.value).remade_by(forward);
}

template <Expression X, Expression W, Expression B>
  requires AnyDifferentiable<X, W, B>
VarOf<X> layer_norm(const X& input, const W& weight, const B& bias, double eps) {
  const auto x = detail::track(input);
  const auto w = detail::track(weight);
  const auto b = detail::track(bias);
  const auto forward = [x = x.value, w = w.value, b = b.value, eps] {
    return layer_norm(x, w, b, eps);
  };
  const auto backward = [x = x.value, w = w.value, eps](const auto& dy, auto edges) {
    detail::give_norm_terms<3>(edges, [&](const auto& targets) {
      return detail::run_norm_back<detail::LayerNormBack, float, float>("layer_norm_back", targets,
                                                                        eps, dy, x, w);
    });
  };
  return detail::taped("layer_norm", forward(), {x.edge, w.edge, b.edge}, backward, x.value,
                       w.value, b.value)
      .remade_by(forward);
}

template <Differentiable X>
VarOf<X> softmax(const X& x) {
  return detail::taped_by_result(
      "softmax", x, [](const auto& value) { return softmax(value); },
      [](const auto& dy, const auto& y) { return softmax_back(dy, y); });
}

template <Differentiable X>
VarOf<X> softmax(const X& x, const SoftmaxOptions& options) {
  return detail::taped_softmax(x, options);
}

/// The mask has no gradient. Add a learned bias to x instead.
template <Differentiable X, Expression M>
VarOf<X> softmax(const X& x, const M& mask, const SoftmaxOptions& options = {}) {
  return detail::taped_softmax(x, options, mask);
}

template <Differentiable X>
VarOf<X> log_softmax(const X& x) {
  return detail::taped_by_result(
      "log_softmax", x, [](const auto& value) { return log_softmax(value); },
      [](const auto& dy, const auto& y) { return log_softmax_back(dy, y); });
}

/// In a recording, the gradient takes the place of logits that nothing else needs.
template <Differentiable X, Expression L>
Var<float, DeviceOf<X>> cross_entropy(const X& logits, const L& labels) {
  const auto x = detail::track(logits);
  const TensorOf<L> targets = labels;
  const auto backward = [x = x.value, targets](const auto& dy, auto edges) {
    edges[0].add(detail::run_loss<detail::ScaledLossGradient, ValueOf<X>>(
                     "cross_entropy_back", {}, x, targets, detail::PerRow(dy))
                     .view());
  };
  return detail::taped("cross_entropy", cross_entropy(x.value, targets), {x.edge}, backward,
                       x.value, targets);
}

}  // namespace tensorkit
