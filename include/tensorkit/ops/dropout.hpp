#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>
#include <utility>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/primitives.hpp"
#include "tensorkit/ops/random.hpp"

namespace tensorkit {
namespace detail {

struct RandomWord {
  static constexpr std::string_view name = "dropout";
  static constexpr Value apply(Value index, Value draw, Value key) {
    return random_word<0>(index, draw, key);
  }
};

struct Dropout {
  static constexpr std::string_view name = "dropout";
  static constexpr Value apply(Value x, Value word, Value threshold, Value scale) {
    return where((word >> 1) >= threshold, x * scale, 0);
  }
};

}  // namespace detail

/// One draw of dropout, which takes no memory: the choice is worked out again at each use.
template <Device D>
class DropoutMask {
 public:
  DropoutMask(const Shape& shape, double p, const Rng<D>& rng)
      : p_(checked(p)), words_(rng.template draw<detail::RandomWord, std::uint32_t>(shape)) {}

  /// Lazily, 0 where an element is dropped and x / (1 - p) elsewhere. Applied to the gradient of
  /// the result, it gives the gradient of x.
  template <Expression X>
  auto operator()(const X& x) const {
    detail::require_real<ValueOf<X>>();
    detail::require_device<D, X>();
    detail::require_same_shape("dropout", x.shape(), words_.shape());
    const auto threshold = static_cast<std::uint32_t>(std::llround(p_ * 0x1p31));
    return detail::make_node<detail::Dropout, ValueOf<X>, D>(
        x, words_, detail::Scalar<std::uint32_t>{threshold},
        detail::real(p_ < 1 ? 1 / (1 - p_) : 0));
  }

 private:
  static double checked(double p) {
    if (!(p >= 0 && p <= 1)) detail::fail("dropout: p is ", p, ", but must be in [0, 1]");
    return p;
  }

  double p_;
  detail::Draw<detail::RandomWord, std::uint32_t, D> words_;
};

/// Zeroes each element with probability `p`, and divides the others by 1 - p.
template <Expression X>
TensorOf<X> dropout(const X& x, double p, const Rng<DeviceOf<X>>& rng) {
  return DropoutMask(x.shape(), p, rng)(x);
}

}  // namespace tensorkit
