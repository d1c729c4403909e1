#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "tensorkit/expr/program.hpp"
#include "tensorkit/expr/scalar_ops.hpp"

// The functions of expr/scalar_ops.hpp, for opcodes and types that are known only at run time.

namespace tensorkit::detail {

/// The bits of a register of any type.
using Cell = std::uint64_t;
using CellOp = Cell (*)(Cell, Cell, Cell, const Instruction&);

template <Register T>
T value_of(Cell cell) {
  if constexpr (std::floating_point<T>) return std::bit_cast<T>(static_cast<std::uint32_t>(cell));
  return static_cast<T>(cell);
}

template <Register T>
Cell cell_of(T value) {
  if constexpr (std::floating_point<T>) return std::bit_cast<std::uint32_t>(value);
  return static_cast<Cell>(value);
}

/// `T` is the type of the first argument.
template <Opcode Op, Register T>
Cell cell_op(Cell a, Cell b, Cell c, const Instruction& instruction) {
  const T x = value_of<T>(a);
  if constexpr (Op == Opcode::convert) {
    return with_element(instruction.type,
                        [x]<Element To>(To) { return cell_of(convert_scalar<Widened<To>>(x)); });
  } else if constexpr (Op == Opcode::select) {
    return x != 0 ? b : c;
  } else if constexpr (Op == Opcode::philox) {
    const auto word = instruction.immediate == 0 ? scalar_op<Op, T, 0, T> : scalar_op<Op, T, 1, T>;
    return word(x, value_of<T>(b), value_of<T>(c));
  } else {
    using Result = std::conditional_t<is_comparison(Op), std::int32_t, T>;
    return cell_of(scalar_op<Op, Result>(x, value_of<T>(b)));
  }
}

constexpr bool is_defined(Opcode op, DType type) {
  if (arity(op) == 0 || op == Opcode::swap_pairs || op == Opcode::require) return false;
  if (op == Opcode::philox || op == Opcode::multiply_high) return type == DType::u32;
  if ((op >= Opcode::round_f16 && op <= Opcode::sigmoid) || op == Opcode::pow)
    return is_float(type);
  return !is_float(type) || (op != Opcode::bit_not && op < Opcode::remainder);
}

template <Opcode Op, DType Type>
constexpr CellOp cell_op_if_defined() {
  if constexpr (is_defined(Op, Type)) return &cell_op<Op, ElementOf<Type>>;
  return nullptr;
}

/// `first` is the register type of the first argument.
inline CellOp cell_op_for(Opcode op, DType first) {
  constexpr std::size_t types = 4;
  static constexpr auto table = []<std::size_t... Index>(std::index_sequence<Index...>) {
    return std::array{cell_op_if_defined<static_cast<Opcode>(Index / types),
                                         static_cast<DType>(Index % types)>()...};
  }(std::make_index_sequence<(static_cast<std::size_t>(Opcode::philox) + 1) * types>{});
  return table[static_cast<std::size_t>(op) * types + static_cast<std::size_t>(first)];
}

}  // namespace tensorkit::detail
