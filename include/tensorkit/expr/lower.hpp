#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/builder.hpp"
#include "tensorkit/expr/node.hpp"
#include "tensorkit/expr/program.hpp"

// From expression types to a Program. Leaves become ports and scalars from left to right, which is
// also the order in which ops/call.hpp binds their run-time values.

namespace tensorkit::detail {

/// An upper bound on what an expression takes of a Program.
struct Cost {
  std::size_t instructions = 0;
  std::size_t ports = 0;

  constexpr Cost operator+(const Cost& other) const {
    return {instructions + other.instructions, ports + other.ports};
  }
  constexpr bool within(const Cost& budget) const {
    return instructions <= budget.instructions && ports <= budget.ports;
  }
};

/// `type` is the register type, `cost` the Cost, and `emit` writes the instructions.
template <class E>
struct Lowering;

template <Element Stored, PortKind Kind>
struct PortLowering {
  static constexpr DType type = widened(dtype_of<Stored>);
  static constexpr Cost cost{1, 1};
  static constexpr Value emit(Builder& builder) { return builder.input(dtype_of<Stored>, Kind); }
};

template <Element T, Device D>
struct Lowering<Tensor<T, D>> : PortLowering<T, PortKind::input> {};

template <Element T, Device D>
struct Lowering<PerRow<T, D>> : PortLowering<T, PortKind::row_input> {};

template <Element T, Device D>
struct Lowering<Spilled<T, D>> : PortLowering<Widened<T>, PortKind::input> {};

template <Element T, Device D>
struct Lowering<Index<T, D>> : PortLowering<T, PortKind::index> {};

template <Element T>
struct Lowering<Scalar<T>> {
  static constexpr DType type = dtype_of<T>;
  static constexpr Cost cost{1, 0};
  static constexpr Value emit(Builder& builder) { return builder.scalar(type); }
};

/// Emits `Inputs` in order, and applies a definition to their Values.
template <class Definition, class... Inputs>
constexpr auto emit_applied(Builder& builder) {
  const std::array<Value, sizeof...(Inputs)> values{Lowering<Inputs>::emit(builder)...};
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    return Definition::apply(values[I]...);
  }(std::index_sequence_for<Inputs...>{});
}

/// How many instructions `Op` adds for arguments of these register types.
template <class Op, DType... Types>
inline constexpr std::size_t op_length = [] {
  Builder builder;
  Op::apply(builder.scalar(Types)...);
  return builder.length() - sizeof...(Types);
}();

template <class Op, Element T, Device D, class... Args>
struct Lowering<Node<Op, T, D, Args...>> {
  /// Bytes are computed in 32 bits, and wrapped after each op so that fusing changes nothing.
  static constexpr bool wraps = std::same_as<T, std::uint8_t>;

  static constexpr DType type = widened(dtype_of<T>);
  static constexpr Cost cost =
      (Cost{op_length<Op, Lowering<Args>::type...> + (wraps ? 2 : 0)} + ... + Lowering<Args>::cost);

  static constexpr Value emit(Builder& builder) {
    const Value result = emit_applied<Op, Args...>(builder);
    if (!wraps) return result;
    return builder.emit(Opcode::bit_and, type, {result, builder.constant(type, 255)});
  }
};

/// The stored types of a formula's results.
template <Element... T>
struct Outputs {};

/// The Formula that applies `Definition::apply` to `Inputs`. That function takes one Value an
/// input, and returns a Value or an array of them, one an output.
template <class Definition, class OutputList, class... Inputs>
struct Lowered;

template <class Definition, Element... Out, class... Inputs>
struct Lowered<Definition, Outputs<Out...>, Inputs...> {
  static constexpr Program program = [] {
    Builder builder;
    const std::array<Value, sizeof...(Out)> results{emit_applied<Definition, Inputs...>(builder)};
    std::size_t next = 0;
    (builder.output(results[next++], dtype_of<Out>), ...);
    return builder.finish();
  }();
};

/// The definition under which an expression is evaluated as it stands.
struct Identity {
  static constexpr Value apply(Value x) { return x; }
};

}  // namespace tensorkit::detail
