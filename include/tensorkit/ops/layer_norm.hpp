#pragma once

#include <array>
#include <string_view>
#include <utility>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/primitives.hpp"
#include "tensorkit/ops/checks.hpp"
#include "tensorkit/ops/rms_norm.hpp"
#include "tensorkit/ops/row.hpp"

namespace tensorkit {
namespace detail {

constexpr Value centred(Value x, Value per_column) { return x - row_sum(x) * per_column; }

/// The RMS norm of the centred row. Centring first keeps the variance exact under a large mean.
struct LayerNorm {
  static constexpr Value apply(Value x, Value per_column, Value eps) {
    return RmsNorm::apply(centred(x, per_column), per_column, eps);
  }
  static constexpr Value apply(Value x, Value weight, Value bias, Value per_column, Value eps) {
    return apply(x, per_column, eps) * weight + bias;
  }
};

struct LayerNormBack {
  static constexpr Value apply(Value dy, Value x, Value per_column, Value eps) {
    return RmsNormBack::apply(centred(dy, per_column), centred(x, per_column), per_column, eps);
  }
  static constexpr auto apply(Value dy, Value x, Value weight, Value per_column, Value eps) {
    return std::array{apply(dy * weight, x, per_column, eps),
                      total(dy * LayerNorm::apply(x, per_column, eps)), total(dy)};
  }
};

}  // namespace detail

/// (x - mean) / sqrt(variance + eps) along the last axis.
template <Expression X>
TensorOf<X> layer_norm(const X& x, double eps) {
  return detail::run_norm<detail::LayerNorm>("layer_norm", eps, x);
}

/// That, times one weight a column, plus one bias a column. Each has x's element type or is f32.
template <Expression X, Expression W, Expression B>
TensorOf<X> layer_norm(const X& x, const W& weight, const B& bias, double eps) {
  return detail::run_norm<detail::LayerNorm>("layer_norm", eps, x, weight, bias);
}

/// The gradient of `layer_norm(x, eps)` for x, given `dy`, the gradient of its result.
template <Expression Dy, Expression X>
TensorOf<X> layer_norm_back(const Dy& dy, const X& x, double eps) {
  return detail::run_norm_back<detail::LayerNormBack>("layer_norm_back", {}, eps, dy, x);
}

template <FloatElement T, Device D>
struct LayerNormGradients {
  Tensor<T, D> dx;
  Tensor<float, D> dweight;
  Tensor<float, D> dbias;
};

/// The gradients of `layer_norm(x, weight, bias, eps)`, from one pass over `dy` and `x`.
template <Expression Dy, Expression X, Expression W>
LayerNormGradients<ValueOf<X>, DeviceOf<X>> layer_norm_back(const Dy& dy, const X& x,
                                                            const W& weight, double eps) {
  auto [dx, dweight, dbias] = detail::run_norm_back<detail::LayerNormBack, float, float>(
      "layer_norm_back", {}, eps, dy, x, weight);
  return {std::move(dx), std::move(dweight), std::move(dbias)};
}

}  // namespace tensorkit
