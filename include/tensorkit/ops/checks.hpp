#pragma once

#include <cmath>
#include <concepts>
#include <string_view>
#include <type_traits>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/apply.hpp"
#include "tensorkit/expr/node.hpp"

// Checks of arguments that several ops share.

namespace tensorkit::detail {

template <Expression A, Expression B>
constexpr void require_factors() {
  require_real<ValueOf<A>>();
  require_device<DeviceOf<A>, B>();
  require_element<ValueOf<A>, B>();
}

inline void require_rows(std::string_view op, const Shape& shape) {
  if (shape.empty()) fail(op, ": shape [] has no last axis to work along");
}

/// For a weight or a bias: one value a column.
inline void require_row_vector(std::string_view op, std::string_view role, const Shape& vector,
                               const Shape& shape) {
  require_rows(op, shape);
  if (vector != Shape{shape.back()}) {
    fail(op, ": the ", role, " has shape ", vector, ", but rows of shape ", shape, " need ",
         Shape{shape.back()});
  }
}

inline Scalar<float> real(double value) { return {static_cast<float>(value)}; }

/// 1 / width: a row's sum times this is its mean.
inline Scalar<float> inverse_width(std::string_view op, const Shape& shape) {
  require_rows(op, shape);
  return real(1.0 / static_cast<double>(shape.back()));
}

inline void require_not_negative(std::string_view op, std::string_view role, double value) {
  if (!(value >= 0 && std::isfinite(value))) {
    fail(op, ": ", role, " is ", value, ", but must be finite and 0 or more");
  }
}

inline void require_single(std::string_view op, std::string_view role, const Shape& shape) {
  if (shape.count() != 1) fail(op, ": ", role, " has shape ", shape, ", but must be one value");
}

inline Scalar<float> epsilon(std::string_view op, double eps) {
  require_not_negative(op, "eps", eps);
  return real(eps);
}

/// Checks the type of a weight, a bias or a mask: that of the values it goes with, or f32.
template <Element T, Expression... Parameter>
constexpr void require_own_or_f32() {
  (require_element<std::conditional_t<std::same_as<ValueOf<Parameter>, float>, float, T>,
                   Parameter>(),
   ...);
}

/// Checks that a gradient matches the value that it belongs to.
template <Expression Dy, Expression X>
void require_gradient_of(std::string_view op, const Dy& dy, const X& x) {
  require_real<ValueOf<X>>();
  require_element<ValueOf<X>, Dy>();
  require_same_shape(op, dy.shape(), x.shape());
}

}  // namespace tensorkit::detail
