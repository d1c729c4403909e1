#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <span>
#include <string_view>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/lower.hpp"
#include "tensorkit/kernels/reduce.hpp"
#include "tensorkit/ops/call.hpp"
#include "tensorkit/ops/create.hpp"
#include "tensorkit/ops/dispatch.hpp"
#include "tensorkit/ops/map.hpp"
#include "tensorkit/ops/space.hpp"

// A reduction as launches: the first reads the expression and writes one partial result a piece,
// and later ones reduce those. Pieces depend on shapes and the device alone, never on timing.

namespace tensorkit::detail {

/// Bit k stands for axis k.
using AxisSet = unsigned;

struct Reduction {
  Reducer reducer = Reducer::sum;
  AxisSet axes = 0;
  DType partial_type = DType::f32;
  const Kernel* first_pass = nullptr;
  const Kernel* later_pass = nullptr;
  float divisor = 1;
  bool by_column =
      false;  ///< The last kept axis is the inner one, even where it is not the fastest.
};

constexpr Shape without_axes(const Shape& shape, AxisSet axes) {
  Shape kept;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if ((axes >> axis & 1U) == 0) kept.push_back(shape[axis]);
  }
  return kept;
}

/// Orders the axes as kernels/reduce.hpp wants them, following the largest operand through memory.
inline ReduceParameters arrange_reduction(std::span<Operand> inputs, const Reduction& reduction) {
  const Layout lead =
      std::max_element(inputs.begin(), inputs.end(), [](const Operand& a, const Operand& b) {
        const auto stored = [](const Operand& x) { return x.buffer ? x.layout.stored_count() : 0; };
        return stored(a) < stored(b);
      })->layout;
  Dims kept;
  Dims reduced;
  Dims all;
  for (int axis = 0; axis < lead.rank(); ++axis) {
    if (lead.shape[axis] == 1) continue;
    all.push_back(axis);
    ((reduction.axes >> axis & 1U) != 0 ? reduced : kept).push_back(axis);
  }
  // The inner axis: the fastest in memory if it is also the result's, with all that merges into it.
  int inner = kept.rank();
  if (!kept.empty() && (reduction.by_column || in_memory_order(all, lead).back() == kept.back())) {
    --inner;
    while (inner > 0 && is_one_run(inputs, kept[inner - 1], kept[inner])) --inner;
  }
  SpaceBuilder space(inputs);
  ReduceParameters parameters;
  parameters.outer_rank = space.append(kept.axes(0, inner));
  space.append(in_memory_order(reduced, lead), 1);
  parameters.has_inner = space.append(kept.axes(inner, kept.rank())) > 0;
  space.finish();
  return parameters;
}

/// Reduces the inputs of `call`, which all have one shape with elements, into contiguous `result`.
TENSORKIT_OUTLINE inline void submit_reduction(Call& call, Reduction reduction,
                                               const View& result) {
  ReduceParameters parameters = arrange_reduction(call.operands(), reduction);
  const Shape shape = call.operands().front().layout.shape;
  const int first = parameters.outer_rank;
  const int end = shape.rank() - (parameters.has_inner ? 1 : 0);
  const ReduceExtents extents{shape.axes(0, first).count(), shape.axes(first, end).count(),
                              parameters.has_inner ? shape.back() : 1};
  const std::int64_t piece = call.context().reduce_piece(extents);
  if (extents.length <= piece) {
    parameters.span = shape[first];
    parameters.divisor = reduction.divisor;
    const Shape results{extents.outer, 1, extents.inner};
    call.add(result.with(Layout::contiguous(results, result.layout.offset)), Access::write);
    return call.submit(*reduction.first_pass, bytes_of(parameters));
  }

  // Cuts the first axis whose positions each fit a piece. Those before it stay for the next pass.
  int cut = first;
  while (shape.axes(cut + 1, end).count() > piece) ++cut;
  parameters.outer_rank = cut;
  parameters.span = (std::min)(shape[cut], piece / shape.axes(cut + 1, end).count());
  const std::int64_t pieces = ceil_div(shape[cut], parameters.span);
  const View partials =
      call.add_output(reduction.partial_type, {shape.axes(0, cut).count(), pieces, extents.inner});
  call.submit(*reduction.first_pass, bytes_of(parameters));

  std::array<Operand, 2> operands;
  Call next(call.op(), operands, {});
  const std::int64_t left = shape.axes(first, cut).count() * pieces;
  next.add(partials.with(Layout::contiguous({extents.outer, left, extents.inner})), Access::read);
  reduction.axes = 1U << 1U;
  reduction.first_pass = reduction.later_pass;
  submit_reduction(next, reduction, result);
}

/// The Formula whose result is `E`, for `R` to reduce.
template <class E>
using Prologue = Lowered<Identity, Outputs<ElementOf<Lowering<E>::type>>, E>;

/// How a reduction by `R` of the expression type `E` runs.
template <Reducer R, Expression E>
Reduction reduction_of(AxisSet axes, float divisor = 1) {
  using D = DeviceOf<E>;
  using Partial = Accumulator<R, Widened<ValueOf<E>>>;
  return {R,
          axes,
          dtype_of<Partial>,
          &kernel_of<D, ReduceKernel<R, Prologue<E>>>,
          &kernel_of<D, ReduceKernel<R, Prologue<Tensor<Partial, D>>>>,
          divisor};
}

/// Reduces `e` over `axes`, into `target` if that is set; it must be contiguous. A sum of nothing
/// is 0 before it is divided; other reducers refuse it.
template <Reducer R, Element Out, Expression E>
Tensor<Out, DeviceOf<E>> reduce(std::string_view op, const E& e, AxisSet axes, float divisor = 1,
                                const View& target = {}) {
  const auto& source = fitted(e);
  using Source = std::remove_cvref_t<decltype(source)>;
  CallOf<Prologue<Source>> call(op, source);
  Tensor<Out, DeviceOf<E>> result(
      target.buffer ? target
                    : new_view(op, call.context(), dtype_of<Out>, without_axes(e.shape(), axes)));
  if (result.size() == 0) return result;
  if (e.shape().count() != 0) {
    broadcast_all(op, call.operands(), e.shape());
    submit_reduction(call, reduction_of<R, Source>(axes, divisor), result.view());
  } else if constexpr (R != Reducer::sum) {
    fail(op, ": shape ", e.shape(), " has no elements to choose from");
  } else if constexpr (FloatElement<Out>) {
    result.assign(0.0F / divisor);
  } else {
    result.assign(0);
  }
  return result;
}

}  // namespace tensorkit::detail
