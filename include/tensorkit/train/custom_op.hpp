#pragma once

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include "tensorkit/train/elementwise.hpp"

namespace tensorkit {

/// An op with a backward pass of the user's own. Both functions work on plain tensors:
/// `forward(x...)` gives the result, and `backward(dy, x...)` the gradient of each input, in its
/// shape and type: one expression for one input, and a tuple of them for several.
template <class Forward, class Backward, Expression... Inputs>
  requires AnyDifferentiable<Inputs...>
auto custom_op(Forward forward, Backward backward, const Inputs&... inputs) {
  return [&](const auto&... x) {
    const auto result = eval(forward(x.first...));
    const auto pass = [backward = std::move(backward), ... saved = x.first](const auto& dy,
                                                                            auto edges) {
      const auto give = [&](const auto&... gradient) {
        static_assert(sizeof...(gradient) == sizeof...(Inputs),
                      "tensorkit: a custom op's backward must return one gradient for each input");
        std::size_t next = 0;
        (detail::require_same_shape("custom_op", gradient.shape(), saved.shape()), ...);
        (edges[next++].add(TensorOf<Inputs>(gradient).view()), ...);
      };
      const auto gradients = backward(dy, saved...);
      if constexpr (Expression<decltype(gradients)>) {
        give(gradients);
      } else {
        std::apply(give, gradients);
      }
    };
    return detail::taped("custom_op", result, {x.second...}, pass, x.first...);
  }([](const auto& tracked) {
    return std::pair(eval(tracked.value), tracked.edge);
  }(detail::track(inputs))...);
}

}  // namespace tensorkit
