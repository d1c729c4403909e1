#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <span>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/ops/create.hpp"
#include "tensorkit/ops/evaluate.hpp"
#include "tensorkit/ops/list.hpp"

namespace tensorkit {
namespace detail {

/// `for_each(fn)` calls `fn` with each part, the first of which is `first`.
template <Expression First, class ForEach>
TensorOf<First> concat_parts(const First& first, std::int64_t axis, ForEach for_each) {
  const int along = checked_axis("concat", axis, first.shape());
  Shape shape = first.shape();
  shape[along] = 0;
  for_each([&](const auto& part) {
    Shape expected = first.shape();
    if (part.shape().rank() == shape.rank()) expected[along] = part.shape()[along];
    if (part.shape() != expected) {
      fail("concat: shapes ", first.shape(), " and ", part.shape(), " differ off axis ", axis);
    }
    shape[along] += expected[along];
  });
  const TensorOf<First> result = empty<ValueOf<First>>(first.device(), shape);
  std::int64_t done = 0;
  for_each([&](const auto& part) {
    const std::int64_t begin = std::exchange(done, done + part.shape()[along]);
    result.slice(along, begin, done).assign(part);
  });
  return result;
}

}  // namespace detail

/// Joins two tensors or expressions along an axis. Their other extents are equal.
template <Expression A, Expression B>
TensorOf<A> concat(const A& a, const B& b, std::int64_t axis) {
  return detail::concat_parts(a, axis, [&](const auto& visit) {
    visit(a);
    visit(b);
  });
}

template <TensorList List>
EntryOf<List> concat(const List& parts, std::int64_t axis) {
  if (std::size(parts) == 0) detail::fail("concat: the list is empty");
  return detail::concat_parts(*std::data(parts), axis, [&](const auto& visit) {
    for (const auto& part : parts) visit(part);
  });
}

template <Element T, Device D>
Tensor<T, D> concat(std::initializer_list<Tensor<T, D>> parts, std::int64_t axis) {
  return concat(std::span(parts.begin(), parts.size()), axis);
}

}  // namespace tensorkit
