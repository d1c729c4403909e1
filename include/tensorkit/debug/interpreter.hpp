#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "tensorkit/cpu/tile.hpp"
#include "tensorkit/debug/cells.hpp"
#include "tensorkit/expr/program.hpp"
#include "tensorkit/ops/random.hpp"

namespace tensorkit::detail {

/// Reproducible relative errors, with which check mode learns how much rounding can move a result.
struct Noise {
  std::uint64_t seed = 0;  ///< 0 adds no noise.

  /// In [-1, 1), and a function of the seed, `what` and `where` alone.
  float at(std::uint64_t what, std::int64_t where) const {
    if (seed == 0) return 0;
    const std::uint64_t bits =
        mix_bits(mix_bits(seed << 32U | what) + static_cast<std::uint64_t>(where));
    return static_cast<float>(static_cast<std::int64_t>(bits)) * 0x1p-63F;
  }
};

/// Runs a Program that is known only as data, one element at a time, with row sums in double.
class Interpreter {
 public:
  /// The relative size of the noise on each inexact step: some dozens of f32 roundings.
  static constexpr float noise_level = 1e-5F;

  /// `sums_results`: the caller adds the results up, so they carry that sum's noise.
  Interpreter(const Program& program, Noise noise, bool sums_results)
      : program_(program), noise_(noise), sums_results_(sums_results) {}

  void operator()(const cpu::Tile& tile) const {
    for (std::int64_t row = 0; row < tile.rows.size(); ++row) {
      Position at{tile, row};
      for (std::size_t phase = 0; phase < program_.last_phase; ++phase) gather(at, phase);
      for (at.column = 0; at.column < tile.columns.size(); ++at.column) {
        evaluate(at, program_.last_phase);
        for (std::size_t port = program_.input_count; port < program_.port_count; ++port) {
          store(at, port);
        }
      }
    }
  }

 private:
  struct Position {
    const cpu::Tile& tile;
    std::int64_t row = 0;
    std::int64_t column = 0;
    std::array<float, Program::max_reductions> reduced{};
    std::array<Cell, Program::max_length> cells{};
  };

  static bool is_inexact(const Instruction& instruction) {
    const Opcode op = instruction.op;
    return instruction.type == DType::f32 &&
           ((op >= Opcode::exp && op <= Opcode::sigmoid) ||
            (op >= Opcode::add && op <= Opcode::divide) || op == Opcode::pow);
  }

  /// `floor` is a magnitude that the error does not fall below, for functions with zeros.
  float blurred(float value, const Position& at, std::size_t what, float floor = 0) const {
    if (noise_.seed == 0 || !std::isfinite(value)) return value;
    const std::int64_t where =
        ((at.tile.rows.begin + at.row) << 32U) + at.tile.columns.begin + at.column;
    return value + (std::abs(value) + floor) * noise_level * noise_.at(what, where);
  }

  Cell load(const Position& at, std::size_t port) const {
    const cpu::Stream& stream = at.tile.streams[port];
    const PortKind kind = program_.ports[port].kind;
    const std::int64_t column = kind == PortKind::row_input ? 0 : at.column;
    if (kind == PortKind::index) return static_cast<Cell>(stream.position(at.row, column));
    return with_element(program_.ports[port].type, [&]<Element T>(T) {
      return cell_of(static_cast<Widened<T>>(*stream.at<const T>(at.row, column)));
    });
  }

  void store(const Position& at, std::size_t index) const {
    const Port& port = program_.ports[index];
    with_element(port.type, [&]<Element T>(T) {
      auto value = value_of<Widened<T>>(at.cells[port.source]);
      T& to = *at.tile.streams[index].at<T>(at.row, at.column);
      if constexpr (std::same_as<T, float>) {
        if (sums_results_ || port.kind == PortKind::total)
          value = blurred(value, at, Program::max_length);
        if (port.kind == PortKind::total && program_.last_phase > 0) value += to;
      }
      to = static_cast<T>(value);
    });
  }

  /// Runs the instructions of a phase that come before `end`.
  void evaluate(Position& at, std::size_t phase, std::size_t end = Program::max_length) const {
    for (std::size_t i = 0; i < (std::min)(end, program_.length); ++i) {
      const Instruction& instruction = program_.code[i];
      if ((instruction.phases >> phase & 1U) == 0) continue;
      at.cells[i] = compute(at, phase, i);
      if (!is_inexact(instruction)) continue;
      const bool periodic = instruction.op == Opcode::sin || instruction.op == Opcode::cos;
      at.cells[i] = cell_of(blurred(value_of<float>(at.cells[i]), at, i, periodic ? 0.1F : 0));
    }
  }

  Cell compute(const Position& at, std::size_t phase, std::size_t index) const {
    const Instruction& instruction = program_.code[index];
    const auto [a, b, c] = instruction.args;
    switch (instruction.op) {
      case Opcode::load:
        return load(at, instruction.immediate);
      case Opcode::scalar: {
        const std::uint32_t* words = at.tile.scalars + instruction.immediate;
        return instruction.type == DType::i64 ? Cell{words[1]} << 32U | words[0] : words[0];
      }
      case Opcode::constant:
        return cell_of(static_cast<std::int32_t>(instruction.immediate));
      case Opcode::reduced:
        return cell_of(at.reduced[instruction.immediate]);
      case Opcode::require:  // The device has reported any fault by now.
        return at.cells[a];
      case Opcode::swap_pairs: {
        Position neighbour{at.tile, at.row, at.column ^ 1};
        evaluate(neighbour, phase, index);
        return neighbour.cells[a];
      }
      default:
        return cell_op_for(instruction.op, program_.code[a].type)(at.cells[a], at.cells[b],
                                                                  at.cells[c], instruction);
    }
  }

  void gather(Position& at, std::size_t phase) const {
    std::array<double, Program::max_reductions> sums{};
    std::array<float, Program::max_reductions> maxima{};
    maxima.fill(-std::numeric_limits<float>::infinity());
    for (at.column = 0; at.column < at.tile.columns.size(); ++at.column) {
      evaluate(at, phase);
      for (std::size_t slot = 0; slot < program_.reduction_count; ++slot) {
        const auto value = value_of<float>(at.cells[program_.reductions[slot].source]);
        sums[slot] += blurred(value, at, Program::max_length + 1 + slot);
        maxima[slot] = std::fmax(maxima[slot], value);
      }
    }
    for (std::size_t slot = 0; slot < program_.reduction_count; ++slot) {
      const RowReduction& reduction = program_.reductions[slot];
      if (reduction.phase != phase) continue;
      at.reduced[slot] =
          reduction.reducer == Reducer::sum ? static_cast<float>(sums[slot]) : maxima[slot];
    }
  }

  const Program& program_;
  Noise noise_;
  bool sums_results_;
};

}  // namespace tensorkit::detail
