#pragma once

#include <numbers>
#include <string_view>
#include <utility>

#include "tensorkit/expr/apply.hpp"
#include "tensorkit/expr/primitives.hpp"

// Elementwise ops made of primitives. Each definition serves all back ends.

namespace tensorkit {
namespace detail {

struct Relu {
  static constexpr std::string_view name = "relu";
  static constexpr Domain domain = Domain::any;
  static constexpr Value apply(Value x) { return where(x <= 0, 0, x); }
};

struct Gelu {
  static constexpr std::string_view name = "gelu";
  static constexpr Domain domain = Domain::real;
  static constexpr Value apply(Value x) {
    return x * (0.5F + 0.5F * erf(x * (std::numbers::sqrt2_v<float> / 2)));
  }
};

struct Silu {
  static constexpr std::string_view name = "silu";
  static constexpr Domain domain = Domain::real;
  static constexpr Value apply(Value x) { return x * sigmoid(x); }
};

struct SiluBack {
  static constexpr std::string_view name = "silu_back";
  static constexpr Domain domain = Domain::real;
  static constexpr Value apply(Value dy, Value x) {
    const Value gate = sigmoid(x);
    return dy * (gate * (1 + x * (1 - gate)));
  }
};

}  // namespace detail

template <Operands X>
constexpr auto relu(X&& x) {
  return tensorkit::apply<detail::Relu>(std::forward<X>(x));
}

/// The erf form.
template <Operands X>
constexpr auto gelu(X&& x) {
  return tensorkit::apply<detail::Gelu>(std::forward<X>(x));
}

template <Operands X>
constexpr auto silu(X&& x) {
  return tensorkit::apply<detail::Silu>(std::forward<X>(x));
}

/// The gradient of `silu(x)`, given `dy`, the gradient of its result.
template <class Dy, Operands<Dy> X>
constexpr auto silu_back(Dy&& dy, X&& x) {
  return tensorkit::apply<detail::SiluBack>(std::forward<Dy>(dy), std::forward<X>(x));
}

}  // namespace tensorkit
