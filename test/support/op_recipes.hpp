#pragma once

#include <string_view>

#include "tensorkit/tensorkit.hpp"

// The code of "Adding an op" in docs/ops.md, letter for letter.

namespace recipes {

namespace tk = tensorkit;

struct LeakyRelu {
  static constexpr std::string_view name = "leaky_relu";
  static constexpr tk::Domain domain = tk::Domain::real;
  static constexpr tk::Value apply(tk::Value x, tk::Value slope) {
    return tk::where(x > 0, x, x * slope);
  }
};

auto leaky_relu(const tk::Expression auto& x, double slope) {
  return tk::apply<LeakyRelu>(x, slope);
}

struct UnitRows {
  static constexpr tk::Value apply(tk::Value x) {
    return x * tk::rsqrt(tk::detail::row_sum(x * x));
  }
};

template <tk::Expression X>
tk::TensorOf<X> unit_rows(const X& x) {
  return tk::detail::run_rows<UnitRows, tk::DeviceOf<X>, tk::ValueOf<X>>("unit_rows", x.shape(), x);
}

}  // namespace recipes
