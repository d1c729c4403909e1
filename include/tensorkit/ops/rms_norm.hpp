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

template <Expression X, Expression... Parameters>
void require_norm_arguments([[maybe_unused]] std::string_view op, [[maybe_unused]] const X& x,
                            const Parameters&... parameters) {
  require_real<ValueOf<X>>();
  require_own_or_f32<ValueOf<X>, Parameters...>();
  [[maybe_unused]] int seen = 0;
  (require_row_vector(op, seen++ == 0 ? "weight" : "bias", parameters.shape(), x.shape()), ...);
}

/// Checks the arguments of a norm, whose parameters have one value a column, and runs it.
template <class Definition, Expression X, Expression... Parameters>
TensorOf<X> run_norm(std::string_view op, double eps, const X& x, const Parameters&... parameters) {
  require_norm_arguments(op, x, parameters...);
  return run_rows<Definition, DeviceOf<X>, ValueOf<X>>(
      op, x.shape(), x, parameters..., inverse_width(op, x.shape()), epsilon(op, eps));
}

/// The same for its backward pass. `Totals` are the types of the parameters' gradients, and
/// `targets` are as in `run_rows_into`.
template <class Definition, Element... Totals, Expression Dy, Expression X, Expression... Weight>
auto run_norm_back(std::string_view op, const std::array<View, 1 + sizeof...(Totals)>& targets,
                   double eps, const Dy& dy, const X& x, const Weight&... weight) {
  require_gradient_of(op, dy, x);
  require_norm_arguments(op, x, weight...);
  return run_rows_into<Definition, DeviceOf<X>, ValueOf<X>, Totals...>(
      op, targets, x.shape(), dy, x, weight..., inverse_width(op, x.shape()), epsilon(op, eps));
}

}  // namespace detail

/// x / sqrt(mean(x^2) + eps) along the last axis.
template <Expression X>
TensorOf<X> rms_norm(const X& x, double eps) {
  return detail::run_norm<detail::RmsNorm>("rms_norm", eps, x);
}

/// That, times one weight a column. The weight has x's element type or is f32.
template <Expression X, Expression W>
TensorOf<X> rms_norm(const X& x, const W& weight, double eps) {
  return detail::run_norm<detail::RmsNorm>("rms_norm", eps, x, weight);
}

/// The gradient of `rms_norm(x, eps)` for x, given `dy`, the gradient of its result.
template <Expression Dy, Expression X>
TensorOf<X> rms_norm_back(const Dy& dy, const X& x, double eps) {
  return detail::run_norm_back<detail::RmsNormBack>("rms_norm_back", {}, eps, dy, x);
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
  auto [dx, dweight] =
      detail::run_norm_back<detail::RmsNormBack, float>("rms_norm_back", {}, eps, dy, x, weight);
  return {std::move(dx), std::move(dweight)};
}

}  // namespace tensorkit
