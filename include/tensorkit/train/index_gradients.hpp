#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <utility>
#include <vector>

#include "tensorkit/ops/concat.hpp"
#include "tensorkit/ops/dropout.hpp"
#include "tensorkit/ops/index.hpp"
#include "tensorkit/ops/repeat.hpp"
#include "tensorkit/ops/rope.hpp"
#include "tensorkit/train/elementwise.hpp"

// The ops that move, turn or drop elements, on Vars.

namespace tensorkit {
namespace detail {

/// Gives each part of a concatenation its slice of the gradient.
template <FloatElement T, Device D>
Var<T, D> taped_concat(const Tensor<T, D>& joined, std::int64_t axis, std::vector<Edge> edges,
                       std::vector<std::int64_t> extents) {
  const auto backward = [axis, extents = std::move(extents)](const auto& dy, auto parts) {
    std::int64_t done = 0;
    for (std::size_t part = 0; part < parts.size(); ++part) {
      const std::int64_t begin = std::exchange(done, done + extents[part]);
      parts[part].add(dy.slice(axis, begin, done).view());
    }
  };
  return taped("concat", joined, std::move(edges), backward);
}

}  // namespace detail

template <Differentiable Table, Expression I>
VarOf<Table> get_rows(const Table& table, const I& indices, int batch_rank = 0) {
  using D = DeviceOf<Table>;
  const auto source = detail::track(table);
  const TensorOf<I> rows = indices;
  const auto backward = [rows, batch_rank](const auto& dy, auto edges) {
    const detail::Edge& edge = edges[0];
    const Shape& shape = edge.layout.shape;
    if (batch_rank > 0) {  // As one table, in which each batch's rows follow the last's.
      Shape batches = rows.shape();
      for (int axis = batch_rank; axis < batches.rank(); ++axis) batches[axis] = 1;
      const detail::Index<std::int32_t, D> batch(detail::Layout::contiguous(batches));
      const Tensor sums = get_rows_back(dy, rows + batch * shape[batch_rank],
                                        shape.axes(0, batch_rank + 1).count());
      return edge.add(sums.reshape(shape).view());
    }
    if (edge.node->type != DType::f32) return edge.add(get_rows_back(dy, rows, shape[0]).view());
    const auto [view, overwrite] = edge.claim();
    const Tensor<float, D> target(view);
    if (overwrite) target.assign(0);
    get_rows_back_add(target, dy, rows);
  };
  return detail::taped("get_rows", get_rows(source.value, rows, batch_rank), {source.edge},
                       backward, rows);
}

template <Differentiable X>
VarOf<X> repeat(const X& input, const Shape& shape) {
  const auto x = detail::track(input);
  return detail::taped("repeat", repeat(x.value, shape), {x.edge}, [](const auto& dy, auto edges) {
    edges[0].add(repeat_back<float>(dy, edges[0].layout.shape).view());
  });
}

template <Differentiable X>
auto repeat_back(const X& input, const Shape& shape) {
  const auto x = detail::track(input);
  return detail::taped(
      "repeat_back", repeat_back(x.value, shape), {x.edge},
      [](const auto& dy, auto edges) { edges[0].add(repeat(dy, edges[0].layout.shape).view()); });
}

template <Expression A, Expression B>
  requires AnyDifferentiable<A, B>
VarOf<A> concat(const A& first, const B& second, std::int64_t axis) {
  const auto a = detail::track(first);
  const auto b = detail::track(second);
  const TensorOf<A> joined = concat(a.value, b.value, axis);
  return detail::taped_concat(joined, axis, {a.edge, b.edge},
                              {first.shape()[axis], second.shape()[axis]});
}

template <FloatElement T, Device D>
Var<T, D> concat(const std::vector<Var<T, D>>& parts, std::int64_t axis) {
  std::vector<Tensor<T, D>> values;
  values.reserve(parts.size());
  for (const Var<T, D>& part : parts) values.push_back(part.value());
  const Tensor joined = concat(values, axis);
  std::vector<detail::Edge> edges;
  std::vector<std::int64_t> extents;
  edges.reserve(parts.size());
  extents.reserve(parts.size());
  for (const Var<T, D>& part : parts) {
    edges.push_back(part.edge());
    extents.push_back(part.shape()[axis]);
  }
  return detail::taped_concat(joined, axis, std::move(edges), std::move(extents));
}

template <FloatElement T, Device D>
Var<T, D> concat(std::initializer_list<Var<T, D>> parts, std::int64_t axis) {
  return concat(std::vector(parts), axis);
}

template <Differentiable X, class... Heads>
VarOf<X> rope(const X& input, const RopeTable<DeviceOf<X>>& table, Heads... heads) {
  const auto x = detail::track(input);
  const auto backward = [table, heads...](const TensorOf<X>& dy, auto edges) {
    edges[0].write(dy.view().type, [&](const detail::View& dx) {
      table.turn("rope_back", dy, -1, TensorOf<X>(dx), heads...);
    });
  };
  return detail::taped("rope", rope(x.value, table, heads...), {x.edge}, backward);
}

template <Differentiable X, Expression P, class... Factors>
VarOf<X> rope(const X& x, const P& positions, const RopeOptions& options = {},
              const Factors&... factors) {
  return rope(x, detail::table_for("rope", x, positions, options, factors...));
}

/// Saves no mask: the backward pass draws the same bits again.
template <Differentiable X>
VarOf<X> dropout(const X& x, double p, const Rng<DeviceOf<X>>& rng) {
  return DropoutMask(x.shape(), p, rng)(x);
}

}  // namespace tensorkit
