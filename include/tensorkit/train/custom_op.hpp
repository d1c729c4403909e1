#pragma once

#include <cstddef>
#include <span>
#include <tuple>
#include <utility>

#include "tensorkit/train/elementwise.hpp"

namespace tensorkit {
namespace detail {

/// The backward pass of a custom op.
template <class Backward, Expression... Saved>
struct CustomBackward {
  template <Expression Dy>
  void operator()(const Dy& dy, std::span<const Edge> edges) const {
    const auto gradients = std::apply(backward, std::tuple_cat(std::tuple(dy), saved));
    if constexpr (Expression<decltype(gradients)>) {
      give(std::tuple(gradients), edges, std::index_sequence_for<Saved...>{});
    } else {
      give(gradients, edges, std::index_sequence_for<Saved...>{});
    }
  }

  template <class Gradients, std::size_t... I>
  void give(const Gradients& gradients, std::span<const Edge> edges,
            std::index_sequence<I...> /*unused*/) const {
    static_assert(std::tuple_size_v<Gradients> == sizeof...(Saved),
                  "tensorkit: a custom op's backward must return one gradient for each input");
    (require_same_shape("custom_op", std::get<I>(gradients).shape(), std::get<I>(saved).shape()),
     ...);
    (edges[I].add(Saved(std::get<I>(gradients)).view()), ...);
  }

  Backward backward;
  std::tuple<Saved...> saved;
};

template <class Forward, class Backward, Device... D, Element... T>
auto taped_custom_op(Forward& forward, Backward backward, const Tracked<Tensor<T, D>>&... x) {
  return taped("custom_op", eval(forward(x.value...)), {x.edge...},
               CustomBackward<Backward, Tensor<T, D>...>{std::move(backward), {x.value...}},
               x.value...);
}

template <Expression E>
Tracked<TensorOf<E>> track_stored(const E& e) {
  const auto lazy = track(e);
  return {lazy.value, lazy.edge};
}

}  // namespace detail

/// An op with a backward pass of the user's own. Both functions work on plain tensors:
/// `forward(x...)` gives the result, and `backward(dy, x...)` the gradient of each input, in its
/// shape and type: one expression for one input, and a tuple of them for several.
template <class Forward, class Backward, Expression... Inputs>
  requires AnyDifferentiable<Inputs...>
auto custom_op(Forward forward, Backward backward, const Inputs&... inputs) {
  return detail::taped_custom_op(forward, std::move(backward), detail::track_stored(inputs)...);
}

}  // namespace tensorkit
