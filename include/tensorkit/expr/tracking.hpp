#pragma once

#include <type_traits>

#include "tensorkit/core/tensor.hpp"

namespace tensorkit {

template <FloatElement T, Device D>
class Var;

namespace detail {

template <class Op, Element T, Device D, class... Args>
class Node;

template <class E>
inline constexpr bool is_node = false;

template <class Op, Element T, Device D, class... Args>
inline constexpr bool is_node<Node<Op, T, D, Args...>> = true;

template <class E>
inline constexpr bool is_var = false;

template <FloatElement T, Device D>
inline constexpr bool is_var<Var<T, D>> = true;

/// Whether a gradient flows from `E` to a Var. It does not pass through integers.
template <class E>
inline constexpr bool tracks_gradient = is_var<E>;

template <class Op, FloatElement T, Device D, class... Args>
inline constexpr bool tracks_gradient<Node<Op, T, D, Args...>> = (tracks_gradient<Args> || ...);

}  // namespace detail

/// A Var, or an expression of floats with one in it.
template <class E>
concept Differentiable = Expression<E> && detail::tracks_gradient<std::remove_cvref_t<E>>;

template <class... Args>
concept AnyDifferentiable = (Differentiable<Args> || ...);

/// The same value with no gradient: a Var's tensor, or the same lazy expression over tensors.
template <class E>
auto detach(const E& e) {
  if constexpr (!detail::tracks_gradient<E>) {
    return e;
  } else if constexpr (detail::is_var<E>) {
    return e.value();
  } else {
    return e.rebuilt([](const auto& arg) { return detach(arg); });
  }
}

}  // namespace tensorkit
