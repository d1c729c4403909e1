#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/dtype.hpp"

namespace tensorkit::detail {

/// The steps of a Program. expr/scalar_ops.hpp defines what each computes. Shaders know them by
/// number (shaders/opcodes.glsl, which a test holds to this list).
enum class Opcode : std::uint8_t {
  // No arguments.
  load,      ///< The element at port `immediate`.
  scalar,    ///< Word `immediate` of the launch's scalars; an i64 takes the next word too.
  constant,  ///< The bits of `immediate`; sign-extended for an i64.
  reduced,   ///< The result of row reduction `immediate`.
  // One argument, of any type.
  convert,
  negate,
  abs,
  // One integer.
  bit_not,
  // One f32.
  round_f16,
  round_bf16,
  floor,
  round,
  exp,
  expm1,
  log,
  log1p,
  erf,
  sqrt,
  rsqrt,
  sin,
  cos,
  tanh,
  sigmoid,
  /// The argument's value in the neighbouring column: 0 with 1, 2 with 3. Map family only.
  swap_pairs,
  // Two of one type. Comparisons give an i32.
  add,
  subtract,
  multiply,
  divide,
  minimum,
  maximum,
  equal,
  not_equal,
  less,
  less_equal,
  // Two f32.
  pow,
  // Two integers of one type.
  remainder,
  shift_left,
  shift_right,
  bit_and,
  bit_or,
  bit_xor,
  multiply_high,  ///< The upper half of the product of two u32.
  /// The i32 `a`. Where it is 0, reports Fault `immediate` with the i32 value `b`.
  require,
  // Three.
  select,  ///< `b` where the i32 `a` is not 0, else `c`.
  philox,  ///< Word `immediate` of Philox-2x32-10 for the u32 counter (a, b) and key c.
};

TENSORKIT_HOST_DEVICE constexpr int arity(Opcode op) {
  return op < Opcode::convert ? 0 : op < Opcode::add ? 1 : op < Opcode::select ? 2 : 3;
}

TENSORKIT_HOST_DEVICE constexpr bool is_comparison(Opcode op) {
  return op >= Opcode::equal && op <= Opcode::less_equal;
}

/// Instruction i writes register i, and reads only earlier ones.
struct Instruction {
  Opcode op = Opcode::constant;
  DType type = DType::f32;  ///< Of the result: f32, i32, u32 or i64.
  std::array<std::uint8_t, 3> args{};
  std::uint8_t phases = 0;  ///< Bit p is set if phase p needs this instruction.
  bool varies = false;      ///< Whether it may differ from column to column.
  std::uint32_t immediate = 0;
};

enum class PortKind : std::uint8_t {
  input,
  row_input,  ///< An input whose stride along the last axis is known to be 0.
  index,      ///< An input with no memory: its value is its offset, as an i32, u32 or i64.
  output,
  row_output,  ///< Row family: one value a row.
  total,       ///< An f32 output that the family adds up: by column (row), by chunk (list).
};

/// A Program's view of the launch operand at the same position.
struct Port {
  PortKind kind = PortKind::input;
  DType type = DType::f32;  ///< As stored. Loads widen it and stores round to it.
  std::uint8_t source = 0;  ///< The register that an output takes.
};

enum class Reducer : std::uint8_t { sum, maximum, minimum, argmax };

/// A sum or maximum of an f32 register over a whole row. It is gathered during `phase`, and
/// `Opcode::reduced` reads it in later ones.
struct RowReduction {
  Reducer reducer = Reducer::sum;
  std::uint8_t source = 0;
  std::uint8_t phase = 0;
};

/// A formula as a flat list of instructions: what all back ends run. It is evaluated once an
/// element in each phase. The last phase yields the outputs; the others feed row reductions.
struct Program {
  static constexpr std::size_t max_length = 128;
  static constexpr std::size_t max_ports = 16;
  static constexpr std::size_t max_reductions = 4;
  static constexpr std::size_t max_phases = 4;

  std::array<Instruction, max_length> code{};
  std::array<Port, max_ports> ports{};  ///< Inputs, then outputs.
  std::array<RowReduction, max_reductions> reductions{};
  std::size_t length = 0;
  std::size_t input_count = 0;
  std::size_t port_count = 0;
  std::size_t scalar_words = 0;
  std::size_t reduction_count = 0;
  std::size_t last_phase = 0;

  constexpr bool uses(Opcode op) const {
    for (std::size_t i = 0; i < length; ++i) {
      if (code[i].op == op) return true;
    }
    return false;
  }

  constexpr bool has(PortKind kind) const {
    for (std::size_t port = 0; port < port_count; ++port) {
      if (ports[port].kind == kind) return true;
    }
    return false;
  }
};

/// A type that stands for a Program. Kernels take this and not the Program itself, since nvcc
/// cannot instantiate a kernel on a value of class type.
template <class F>
concept Formula = std::same_as<decltype(F::program), const Program>;

}  // namespace tensorkit::detail
