#pragma once

#include <initializer_list>
#include <iterator>
#include <span>
#include <string_view>
#include <vector>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/primitives.hpp"
#include "tensorkit/ops/list.hpp"
#include "tensorkit/ops/reduce.hpp"

namespace tensorkit {
namespace detail {

struct SumOfSquares {
  static constexpr Value apply(Value x) { return total(x * x); }
};

/// The sum of the squares of all elements of a list that is not empty.
template <TensorList List>
Tensor<float, DeviceOf<EntryOf<List>>> sum_of_squares(std::string_view op, const List& list) {
  using Entry = EntryOf<List>;
  using D = DeviceOf<Entry>;
  using F = Lowered<SumOfSquares, Outputs<float>, Entry>;
  require_real<ValueOf<Entry>>();
  if (std::size(list) == 0) fail(op, ": the list is empty");
  std::vector<Entry> packed;
  packed.reserve(std::size(list));
  ListCall<> call(op, kernel_of<D, ListKernel<F>>);
  for (const Entry& entry : list) call.add({&packed.emplace_back(entry.contiguous()).view()});
  const Tensor partials = empty<float>(packed.front().device(), {call.chunks()});
  call.submit(CallOf<F>(op), &partials.view());
  return reduce<Reducer::sum, float>(op, partials, all_axes);
}

}  // namespace detail

/// The Euclidean norm of all elements of all tensors, as an f32 on their device.
template <TensorList List>
Tensor<float, DeviceOf<EntryOf<List>>> global_norm(const List& list) {
  return sqrt(detail::sum_of_squares("global_norm", list));
}

template <Element T, Device D>
Tensor<float, D> global_norm(std::initializer_list<Tensor<T, D>> list) {
  return global_norm(std::span(list.begin(), list.size()));
}

}  // namespace tensorkit
