#pragma once

#include <array>
#include <concepts>
#include <string_view>
#include <utility>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/primitives.hpp"
#include "tensorkit/ops/row.hpp"

namespace tensorkit {
namespace detail {

constexpr Value inverse_rms(Value x, Value per_column, Value eps) {
  return rsqrt(row_sum(x * x) * per_column + eps);
}

struct RmsNorm {
  static constexpr Value apply(Value x, Value per_column, Value eps) {
    return x * inverse_rms(x, per_column, eps);
  }
  static constexpr Value apply(Value x, Value weight, Value per_column, Value eps) {
    return apply(x, per_column, eps) * weight;
  }
};

struct RmsNormBack {
  static constexpr Value input_gradient(Value dy, Value x, Value r, Value per_column) {
    return r * (dy - x * (r * r * (row_sum(x * dy) * per_column)));
  }
  static constexpr Value apply(Value dy, Value x, Value per_column, Value eps) {
    return input_gradient(dy, x, inverse_rms(x, per_column, eps), per_column);
  }
  static constexpr auto apply(Value dy, Value x, Value weight, Value per_column, Value eps) {
    const Value r = inverse_rms(x, per_column, eps);
    return std::array{input_gradient(dy * weight, x, r, per_column), total(dy * (x * r))};
  }
};

}  // namespace detail

/// x / sqrt(mean(x^2) + eps) along the last axis.
template <Expression X>
TensorOf<X> rms_norm(const X& x, double eps) {
  constexpr std::string_view op = "rms_norm";
  detail::require_real<ValueOf<X>>();
  return detail::run_rows<detail::RmsNorm, DeviceOf<X>, ValueOf<X>>(
      op, x.shape(), x, detail::inverse_width(op, x.shape()), detail::epsilon(op, eps));
}

/// That, times one weight a column. The weight has x's element type or is f32.
template <Expression X, Expression W>
TensorOf<X> rms_norm(const X& x, const W& weight, double eps) {
  constexpr std::string_view op = "rms_norm";
  detail::require_real<ValueOf<X>>();
  detail::require_own_or_f32<ValueOf<X>, W>();
  detail::require_row_vector(op, "weight", weight.shape(), x.shape());
  return detail::run_rows<detail::RmsNorm, DeviceOf<X>, ValueOf<X>>(
      op, x.shape(), x, weight, detail::inverse_width(op, x.shape()), detail::epsilon(op, eps));
}

/// The gradient of `rms_norm(x, eps)` for x, given `dy`, the gradient of its result.
template <Expression Dy, Expression X>
TensorOf<X> rms_norm_back(const Dy& dy, const X& x, double eps) {
  constexpr std::string_view op = "rms_norm_back";
  detail::require_gradient_of(op, dy, x);
  return detail::run_rows<detail::RmsNormBack, DeviceOf<X>, ValueOf<X>>(
      op, x.shape(), dy, x, detail::inverse_width(op, x.shape()), detail::epsilon(op, eps));
}

template <FloatElement T, Device D>
struct RmsNormGradients {
  Tensor<T, D> dx;
  Tensor<float, D> dweight;
};

/// The gradients of `rms_norm(x, weight, eps)`, from one pass over `dy` and `x`.
template <Expression Dy, Expression X, Expression W>
RmsNormGradients<ValueOf<X>, DeviceOf<X>> rms_norm_back(const Dy& dy, const X& x, const W& weight,
                                                        double eps) {
  constexpr std::string_view op = "rms_norm_back";
  detail::require_gradient_of(op, dy, x);
  detail::require_own_or_f32<ValueOf<X>, W>();
  detail::require_row_vector(op, "weight", weight.shape(), x.shape());
  auto [dx, dweight] = detail::run_rows<detail::RmsNormBack, DeviceOf<X>, ValueOf<X>, float>(
      op, x.shape(), dy, x, weight, detail::inverse_width(op, x.shape()), detail::epsilon(op, eps));
  return {std::move(dx), std::move(dweight)};
}

}  // namespace tensorkit
