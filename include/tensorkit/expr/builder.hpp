#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tensorkit/core/dtype.hpp"
#include "tensorkit/core/error.hpp"
#include "tensorkit/expr/program.hpp"

namespace tensorkit {
namespace detail {
class Builder;
}

/// A register of a Program under construction. Formulas are ordinary constexpr C++ on Values:
/// every elementwise function and operator accepts them.
struct Value {
  detail::Builder* builder = nullptr;
  std::uint8_t index = 0;
  DType type = DType::f32;
  bool summed = false;  ///< Marked by `total`.
};

namespace detail {

/// Writes a Program at compile time. An instruction that is asked for twice is emitted once.
class Builder {
 public:
  /// A braced list of Values. nvcc cannot read a std::initializer_list of them at compile time.
  struct Arguments {
    constexpr Arguments(std::same_as<Value> auto... values)
        : registers{values.index...}, count(sizeof...(values)) {}

    std::array<std::uint8_t, 3> registers;
    std::size_t count;
  };

  constexpr Value input(DType type, PortKind kind = PortKind::input) {
    const auto port = static_cast<std::uint32_t>(add_port({kind, type}));
    program_.input_count = program_.port_count;
    const Value value = emit(Opcode::load, widened(type), {}, port);
    program_.code[value.index].varies = kind != PortKind::row_input;
    return value;
  }

  constexpr Value scalar(DType type) {
    const auto word = static_cast<std::uint32_t>(program_.scalar_words);
    program_.scalar_words += type == DType::i64 ? 2 : 1;
    return emit(Opcode::scalar, type, {}, word);
  }

  template <class Number>
    requires std::is_arithmetic_v<Number>
  constexpr Value constant(DType type, Number value) {
    if (type == DType::f32) {
      return emit(Opcode::constant, type, {},
                  std::bit_cast<std::uint32_t>(static_cast<float>(value)));
    }
    if (std::is_floating_point_v<Number>) fail("formula: a real constant beside an integer");
    return emit(Opcode::constant, type, {}, static_cast<std::uint32_t>(value));
  }

  constexpr Value emit(Opcode op, DType type, const Arguments& args, std::uint32_t immediate = 0) {
    Instruction next{.op = op, .type = type, .immediate = immediate};
    std::uint8_t ready = 0;
    for (std::size_t slot = 0; slot < args.count; ++slot) {
      const std::uint8_t arg = next.args[slot] = args.registers[slot];
      next.varies = next.varies || program_.code[arg].varies;
      ready = (std::max)(ready, ready_[arg]);
    }
    std::size_t at = 0;
    while (at < program_.length && !same(program_.code[at], next)) ++at;
    if (at == program_.length) {
      if (at == Program::max_length) fail("formula: more than 128 instructions");
      program_.code[program_.length++] = next;
      ready_[at] = ready;
    }
    return {this, static_cast<std::uint8_t>(at), type};
  }

  constexpr Value reduce_row(Reducer reducer, Value source) {
    const std::uint8_t phase = ready_[source.index];
    std::size_t slot = 0;
    while (slot < program_.reduction_count && (program_.reductions[slot].reducer != reducer ||
                                               program_.reductions[slot].source != source.index)) {
      ++slot;
    }
    program_.reduction_count = (std::max)(program_.reduction_count, slot + 1);
    if (slot == Program::max_reductions || phase + 1U == Program::max_phases) {
      fail("formula: more than 4 row reductions, or more than 3 in a chain");
    }
    program_.reductions[slot] = {reducer, source.index, phase};
    program_.last_phase = (std::max)(program_.last_phase, std::size_t{phase} + 1);
    const Value result = emit(Opcode::reduced, DType::f32, {}, static_cast<std::uint32_t>(slot));
    ready_[result.index] = static_cast<std::uint8_t>(phase + 1);
    return result;
  }

  /// Call after all inputs. In a row formula, what is constant along the row is stored once.
  constexpr void output(Value value, DType type) {
    if (value.type != widened(type)) fail("formula: a result's type is not its output's");
    const Instruction& last = program_.code[value.index];
    const bool store_rounds = (last.op == Opcode::round_f16 && type == DType::f16) ||
                              (last.op == Opcode::round_bf16 && type == DType::bf16);
    const bool per_row = program_.reduction_count > 0 && !last.varies;
    const PortKind kind = value.summed ? PortKind::total
                          : per_row    ? PortKind::row_output
                                       : PortKind::output;
    add_port({kind, type, store_rounds ? last.args[0] : value.index});
  }

  constexpr std::size_t length() const { return program_.length; }
  constexpr Instruction instruction(std::size_t index) const { return program_.code[index]; }
  constexpr Port port(std::size_t index) const { return program_.ports[index]; }
  constexpr Value value(std::size_t index) {
    return {this, static_cast<std::uint8_t>(index), program_.code[index].type};
  }

  /// Works out which phases need each instruction.
  constexpr Program finish() const {
    Program program = program_;
    const auto need = [&program](std::size_t index, unsigned phases) {
      program.code[index].phases |= static_cast<std::uint8_t>(phases);
    };
    for (std::size_t port = program.input_count; port < program.port_count; ++port) {
      need(program.ports[port].source, 1U << program.last_phase);
    }
    for (std::size_t slot = 0; slot < program.reduction_count; ++slot) {
      need(program.reductions[slot].source, 1U << program.reductions[slot].phase);
    }
    for (std::size_t i = program.length; i-- > 0;) {
      const Instruction step = program.code[i];
      for (int slot = 0; slot < arity(step.op); ++slot) {
        need(step.args[static_cast<std::size_t>(slot)], step.phases);
      }
    }
    return program;
  }

 private:
  static constexpr bool same(const Instruction& a, const Instruction& b) {
    return a.op == b.op && a.type == b.type && a.immediate == b.immediate &&
           a.args[0] == b.args[0] && a.args[1] == b.args[1] && a.args[2] == b.args[2];
  }

  constexpr std::size_t add_port(const Port& port) {
    if (program_.port_count == Program::max_ports) fail("formula: more than 16 tensors");
    program_.ports[program_.port_count] = port;
    return program_.port_count++;
  }

  Program program_;
  std::array<std::uint8_t, Program::max_length> ready_{};  // the first phase that can compute it
};

/// The same number in another register type; see `convert` in expr/scalar_ops.hpp.
constexpr Value convert(Value x, DType type) {
  return x.type == type ? x : x.builder->emit(Opcode::convert, type, {x});
}

/// The sum over the row, the same in every column. Row family only.
constexpr Value row_sum(Value x) { return x.builder->reduce_row(Reducer::sum, x); }

/// The maximum over the row. It may pass over NaN, which the sums that follow it do not.
constexpr Value row_max(Value x) { return x.builder->reduce_row(Reducer::maximum, x); }

/// Makes `x`, as a formula's result, a PortKind::total.
constexpr Value total(Value x) {
  x.summed = true;
  return x;
}

}  // namespace detail
}  // namespace tensorkit
