#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/apply.hpp"
#include "tensorkit/expr/lower.hpp"
#include "tensorkit/kernels/map.hpp"
#include "tensorkit/ops/call.hpp"
#include "tensorkit/ops/dispatch.hpp"
#include "tensorkit/ops/space.hpp"

// Launching elementwise Programs, and cutting those that are too long for one launch.

namespace tensorkit::detail {

/// Launches a call whose last operand is an output, over that output's shape. No output may
/// overlap an input but by coinciding with it.
TENSORKIT_OUTLINE inline void submit_map(Call& call, const Kernel& kernel) {
  const std::span<Operand> operands = call.operands();
  const Shape shape = operands.back().layout.shape;
  const auto is_flat = [&shape](const Operand& operand) {
    return operand.layout.shape == shape && operand.layout.is_contiguous();
  };
  const std::int64_t count = shape.count();
  if (std::all_of(operands.begin(), operands.end(), is_flat)) {
    for (Operand& operand : operands) operand.layout.flatten(count);
  } else {
    broadcast_all(call.op(), operands, shape);
    SpaceBuilder space(operands);
    const Dims axes = axis_range(0, shape.rank());
    const bool pairs_columns = kernel.program->uses(Opcode::swap_pairs);
    space.append(pairs_columns ? axes : in_memory_order(axes, operands.back().layout), 1);
    space.finish();
    bring_runs_crosswise(operands);
  }
  if (count != 0) call.submit(kernel);
}

TENSORKIT_OUTLINE inline void require_writable(std::string_view op, const Layout& target) {
  if (!target.is_contiguous() && may_repeat_elements(target)) {
    fail(op, ": the target, of shape ", target.shape, " and strides ", target.strides,
         ", repeats elements, as a broadcast view does");
  }
}

/// Whether writing `target` could change an input before it has been read.
TENSORKIT_OUTLINE inline bool endangers(std::string_view op, std::span<const Operand> inputs,
                                        const Operand& target) {
  for (Operand input : inputs) {
    if (!may_overlap(input, target)) continue;
    input.layout = broadcast(op, input.layout, target.layout.shape);
    if (!coincide(input, target)) return true;
  }
  return false;
}

/// Runs `Definition` over `inputs`, into a new contiguous tensor of `shape`.
template <class Definition, Element Out, Device D, class... Inputs>
Tensor<Out, D> map_new(std::string_view op, const Shape& shape, const Inputs&... inputs) {
  using F = Lowered<Definition, Outputs<Out>, Inputs...>;
  CallOf<F> call(op, inputs...);
  Tensor<Out, D> result(call.add_output(dtype_of<Out>, shape));
  submit_map(call, kernel_of<D, MapKernel<F>>);
  return result;
}

/// Runs `Definition` over `inputs`, into tensors of one shape that the caller knows to be safe.
template <class Definition, Device D, Element... Out, class... Inputs>
void map_into(std::string_view op, const std::tuple<const Tensor<Out, D>&...>& outputs,
              const Inputs&... inputs) {
  using F = Lowered<Definition, Outputs<Out...>, Inputs...>;
  CallOf<F> call(op, inputs...);
  std::apply([&call](const auto&... output) { (call.add(output.view(), Access::write), ...); },
             outputs);
  submit_map(call, kernel_of<D, MapKernel<F>>);
}

/// What one expression may take of a map or a reduction.
inline constexpr Cost whole_budget{Program::max_length - 8, Program::max_ports - 1};
/// What each operand may take of a formula that has several, such as a row op's.
inline constexpr Cost operand_budget{20, 3};

/// Says which expressions fit one launch, and evaluates the parts of those that do not.
struct Cutter {
  template <class E>
  static constexpr bool fits = Lowering<E>::cost.within(whole_budget);

  /// A node's value in memory; a leaf as it is.
  template <class E>
  static auto spill(const E& e) {
    if constexpr (is_node<E>) {
      using T = ValueOf<E>;
      return Spilled<T, DeviceOf<E>>(
          map_new<Identity, Widened<T>, DeviceOf<E>>("eval", e.shape(), e));
    } else {
      return e;
    }
  }
};

/// An expression that fits and has the value of `e`: `e` itself, unless it is so long that parts
/// of it must be evaluated first.
template <class Rules, class E>
decltype(auto) cut(const E& e) {
  if constexpr (Rules::template fits<E>) {
    return (e);
  } else {
    auto lighter = e.rebuilt([](const auto& arg) { return cut<Rules>(arg); });
    if constexpr (Rules::template fits<decltype(lighter)>) {
      return lighter;
    } else {
      return lighter.rebuilt([](const auto& arg) { return Rules::spill(arg); });
    }
  }
}

/// The same within `Budget`.
template <Cost Budget = whole_budget, class E>
decltype(auto) fitted(const E& e) {
  if constexpr (whole_budget.within(Budget) || Lowering<E>::cost.within(Budget)) {
    return cut<Cutter>(e);
  } else {
    return Cutter::spill(cut<Cutter>(e));
  }
}

}  // namespace tensorkit::detail
