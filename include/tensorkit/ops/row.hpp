#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/lower.hpp"
#include "tensorkit/kernels/row.hpp"
#include "tensorkit/ops/call.hpp"
#include "tensorkit/ops/checks.hpp"
#include "tensorkit/ops/create.hpp"
#include "tensorkit/ops/dispatch.hpp"
#include "tensorkit/ops/evaluate.hpp"
#include "tensorkit/ops/map.hpp"
#include "tensorkit/ops/reduce_passes.hpp"
#include "tensorkit/ops/space.hpp"

// Launching Programs that have row reductions. A row op is its formula and its checks: every back
// end runs it as a `RowKernel`.

namespace tensorkit::detail {

/// One value a row, as a view that broadcasts along the rows.
inline View as_column(const View& view) {
  View column = view;
  column.layout.push_axis(1, 0);
  return column;
}

template <Element T, Device D>
PerRow<T, D> per_row(const Tensor<T, D>& values) {
  return PerRow(Tensor<T, D>(as_column(values.view())));
}

/// Launches a call whose inputs are bound, over `shape`. Allocates each of `outputs` that is
/// unset: in that shape, or without its last axis for a row output. A total is replaced by its
/// partial sums, which are [groups, width].
TENSORKIT_OUTLINE inline void submit_rows(Call& call, const Kernel& kernel, const Shape& shape,
                                          std::span<View> outputs) {
  require_rows(call.op(), shape);
  const Program& program = *kernel.program;
  const Shape rows = shape.axes(0, shape.rank() - 1);
  const bool has_work = shape.count() != 0;
  RowParameters parameters;
  if (has_work && program.has(PortKind::total)) {
    parameters.group = call.context().row_group(rows.count(), shape.back());
  }

  std::size_t in_space = program.input_count;  // Totals come last.
  for (std::size_t next = program.input_count; View & output : outputs) {
    const Port& port = program.ports[next++];
    if (port.kind == PortKind::total) {
      output = call.add_output(port.type, {ceil_div(rows.count(), parameters.group), shape.back()});
      continue;
    }
    const bool whole = port.kind == PortKind::output;
    if (!output.buffer)
      output = new_view(call.op(), call.context(), port.type, whole ? shape : rows);
    call.add(whole ? output : as_column(output), Access::write);
    ++in_space;
  }

  const std::span<Operand> operands = call.operands().first(in_space);
  broadcast_all(call.op(), operands, shape);
  if (!has_work) return;
  SpaceBuilder space(operands);
  space.append(axis_range(0, rows.rank()), 1);
  space.append({rows.rank()}, 1);
  space.finish();
  call.submit(kernel, bytes_of(parameters));
}

/// An operand of a row op, fused as far as that pays.
template <class E>
decltype(auto) row_operand(const E& e) {
  return fitted<operand_budget>(e);
}

/// The CPU transposes its tiles in the cache.
template <FloatElement T, Device D>
  requires(!D::is_host)
Tensor<T, D> row_operand(const Tensor<T, D>& x) {
  return in_rows(x, 256);
}

/// Runs `Definition` over rows of `shape`, and returns its results: one tensor, or a tuple of
/// them. A total comes back summed over all rows. Each result overwrites its target, if that is
/// set; a total's must be contiguous.
template <class Definition, Device D, Element... Out, class... Inputs>
auto run_rows_into(std::string_view op, const std::array<View, sizeof...(Out)>& targets,
                   const Shape& shape, const Inputs&... inputs) {
  require_device<D, Inputs...>();
  using F =
      Lowered<Definition, Outputs<Out...>, std::remove_cvref_t<decltype(row_operand(inputs))>...>;
  std::array views = targets;
  [&](const auto&... operands) {
    CallOf<F> call(op, operands...);
    submit_rows(call, kernel_of<D, RowKernel<F>>, shape, views);
  }(row_operand(inputs)...);

  if constexpr (F::program.has(PortKind::total)) {
    for (std::size_t result = 0; result < views.size(); ++result) {
      if (F::program.ports[F::program.input_count + result].kind != PortKind::total) continue;
      const Tensor<float, D> partials(views[result]);
      views[result] =
          partials.shape()[0] == 1 && !targets[result].buffer
              ? partials.reshape({shape.back()}).take_view()
              : reduce<Reducer::sum, float>(op, partials, 1U, 1, targets[result]).take_view();
    }
  }
  if constexpr (sizeof...(Out) == 1) {
    return Tensor<typename NthType<0, Out...>::type, D>(std::move(views[0]));
  } else {
    return std::apply([](auto&... view) { return std::tuple(Tensor<Out, D>(std::move(view))...); },
                      views);
  }
}

template <class Definition, Device D, Element... Out, class... Inputs>
auto run_rows(std::string_view op, const Shape& shape, const Inputs&... inputs) {
  return run_rows_into<Definition, D, Out...>(op, {}, shape, inputs...);
}

}  // namespace tensorkit::detail
