#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "tensorkit/ops/attention.hpp"
#include "tensorkit/ops/matmul.hpp"
#include "tensorkit/train/elementwise.hpp"

// matmul and attention, on Vars.

namespace tensorkit {
namespace detail {

/// A factor as a backward pass keeps it: as the way to make it, wherever that saves enough memory
/// to be worth a launch. An expression then stays `lazy`, and a norm's result is made again.
/// Nothing is kept unless `needed`.
template <Expression E, class Plain>
std::function<TensorOf<E>()> kept_factor(const E& argument, const Plain& lazy,
                                         const TensorOf<E>& value, bool needed,
                                         std::vector<Stamp>& stamps) {
  constexpr std::int64_t least_remade_bytes = 1 << 20;
  const auto keep = [&stamps](const auto& kept) -> std::function<TensorOf<E>()> {
    stamp(kept, stamps);
    return [kept] { return TensorOf<E>(kept); };
  };
  if (!needed) return {};
  if (value.size() * size_of(dtype_of<ValueOf<E>>) < least_remade_bytes) return keep(value);
  if constexpr (is_var<E>) {
    if (argument.remake()) return *argument.remake();
  }
  return keep(lazy);
}

/// Gives `edge` the term a · b, for matrices or batches of them. An f32 gradient takes the sums
/// unrounded, with no temporary.
template <FloatElement T, Device D>
void add_product(const Edge& edge, const Tensor<T, D>& a, const Tensor<T, D>& b,
                 const MatmulOptions& options) {
  if (edge.node->type != DType::f32 || (!edge.node->is_parameter && edge.node->is_empty) ||
      ProductShape("matmul", a.shape(), b.shape()).result != edge.layout.shape) {
    return edge.add(matmul(a, b, options).view());
  }
  const auto [target, overwrite] = edge.claim();
  multiply_into(Tensor<float, D>(target), overwrite ? Access::write : Access::update, a, b,
                options);
}

/// `edges` lead to a and b. Each factor is needed only for the other's gradient.
template <FloatElement T, Device D>
void multiply_back(Tensor<T, D> dy, const std::function<Tensor<T, D>()>& left,
                   const std::function<Tensor<T, D>()>& right, const Shape& a_shape,
                   const Shape& b_shape, std::span<const Edge> edges,
                   const MatmulOptions& options) {
  // A vector becomes the row or the column that it counts as, in the gradients too.
  const Shape rows = a_shape.rank() == 1 ? Shape{1, a_shape[0]} : a_shape;
  const Shape columns = b_shape.rank() == 1 ? Shape{b_shape[0], 1} : b_shape;
  const auto as_matrices = [](const Edge& edge, const Shape& shape) {
    return Edge{edge.node, *reshaped(edge.layout, shape)};
  };
  dy = dy.reshape(ProductShape("matmul", rows, columns).result);
  if (edges[0]) {
    add_product(as_matrices(edges[0], rows), dy, right().reshape(columns).transpose(-1, -2),
                options);
  }
  if (!edges[1]) return;
  Tensor a = left().reshape(rows);
  if (columns.rank() == 2) {  // One product sums over the whole batch.
    const std::int64_t all_rows = rows.axes(0, rows.rank() - 1).count();
    a = a.reshape({all_rows, columns[0]});
    dy = dy.reshape({all_rows, columns[1]});
  }
  add_product(as_matrices(edges[1], columns), a.transpose(-1, -2), dy, options);
}

template <class Out, Expression A, Expression B, Expression... Bias>
auto taped_matmul(const A& left, const B& right, const MatmulOptions& options,
                  const Bias&... bias) {
  const auto a = track(left);
  const auto b = track(right);
  return [&](const auto&... addend) {
    const TensorOf<A> a_value = a.value;
    const TensorOf<B> b_value = b.value;
    const auto result = matmul<Out>(a_value, b_value, addend.value..., options);
    std::vector<Stamp> stamps;
    const auto backward = [a = kept_factor(left, a.value, a_value, b.edge.node != nullptr, stamps),
                           b = kept_factor(right, b.value, b_value, a.edge.node != nullptr, stamps),
                           a_shape = left.shape(), b_shape = right.shape(),
                           options](const auto& dy, auto edges) {
      using T = ValueOf<A>;
      if constexpr (std::same_as<ValueOf<decltype(dy)>, T>) {
        multiply_back(dy, a, b, a_shape, b_shape, edges, options);
      } else {
        multiply_back(eval(cast<T>(dy)), a, b, a_shape, b_shape, edges, options);
      }
      if (edges.size() > 2 && edges[2])
        edges[2].add(repeat_back<float>(dy, {b_shape.back()}).view());
    };
    auto product = taped("matmul", result, {a.edge, b.edge, addend.edge...}, backward);
    if (product.edge()) product.edge().node->saved = std::move(stamps);
    return product;
  }(track(bias)...);
}

template <Expression Q, Expression K, Expression V, Expression... Mask>
VarOf<Q> taped_attention(const Q& queries, const K& keys, const V& values,
                         const AttentionOptions& options, const Mask&... mask) {
  const auto q = track(queries);
  const auto k = track(keys);
  const auto v = track(values);
  const auto saved = attention_forward(q.value, k.value, v.value, mask..., options);
  const auto backward = [q = q.value, k = k.value, v = v.value, mask..., saved, options](
                            const auto& dy, auto edges) {
    std::array<View, 3> targets;  // Blank gradients are written where they lie.
    for (std::size_t i = 0; i < 3; ++i) {
      if (edges[i] && edges[i].is_blank(dy.view().type)) targets[i] = edges[i].claim().view;
    }
    const auto [dq, dk, dv] = attend_back(
        attention_call("attention_back", options, q, k, v, mask...), dy, saved, targets);
    const std::array terms{dq.view(), dk.view(), dv.view()};
    for (std::size_t i = 0; i < 3; ++i) {
      if (!targets[i].buffer) edges[i].add(terms[i]);
    }
  };
  return taped("attention", saved.output, {q.edge, k.edge, v.edge}, backward, q.value, k.value,
               v.value, saved.output, mask...);
}

}  // namespace detail

/// A large factor that is an expression is not stored: the backward pass evaluates it again.
template <class Out = void, Expression A, Expression B>
  requires AnyDifferentiable<A, B>
auto matmul(const A& a, const B& b, const MatmulOptions& options = {}) {
  return detail::taped_matmul<Out>(a, b, options);
}

template <class Out = void, Expression A, Expression B, Expression Bias>
  requires AnyDifferentiable<A, B, Bias>
auto matmul(const A& a, const B& b, const Bias& bias, const MatmulOptions& options = {}) {
  return detail::taped_matmul<Out>(a, b, options, bias);
}

template <Expression Q, Expression K, Expression V>
  requires AnyDifferentiable<Q, K, V>
VarOf<Q> attention(const Q& q, const K& k, const V& v, const AttentionOptions& options = {}) {
  return detail::taped_attention(q, k, v, options);
}

/// The mask has no gradient.
template <Expression Q, Expression K, Expression V, Expression Mask>
  requires AnyDifferentiable<Q, K, V>
VarOf<Q> attention(const Q& q, const K& k, const V& v, const Mask& mask,
                   const AttentionOptions& options = {}) {
  return detail::taped_attention(q, k, v, options, mask);
}

}  // namespace tensorkit
