#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tensorkit/expr/program.hpp"

namespace tensorkit::vulkan {

constexpr std::uint64_t bit_of(detail::Opcode op) {
  return std::uint64_t{1} << static_cast<unsigned>(op);
}

/// One bit for each opcode that occurs.
constexpr std::uint64_t opcodes_of(const detail::Program& program) {
  std::uint64_t opcodes = 0;
  for (std::size_t i = 0; i < program.length; ++i) opcodes |= bit_of(program.code[i].op);
  return opcodes;
}

/// Appends a Program as the specialization constants that shaders/program.glsl declares.
inline void append_program(const detail::Program& program, std::vector<std::uint32_t>& words) {
  const auto add = [&words](auto... values) {
    (words.push_back(static_cast<std::uint32_t>(values)), ...);
  };
  const auto add_bytes = [&add](auto... values) {
    std::uint32_t word = 0;
    std::uint32_t shift = 0;
    ((word |= static_cast<std::uint32_t>(values) << shift, shift += 8), ...);
    add(word);
  };
  const std::uint64_t opcodes = opcodes_of(program);
  std::uint32_t types = 0;
  for (std::size_t i = 0; i < program.length; ++i) {
    types |= 1U << static_cast<unsigned>(program.code[i].type);
  }
  add(program.length, program.input_count, program.port_count, program.scalar_words,
      program.reduction_count, program.last_phase, opcodes, opcodes >> 32U, types);
  for (const detail::RowReduction& reduction : program.reductions) {
    add_bytes(reduction.reducer, reduction.source, reduction.phase);
  }
  for (const detail::Port& port : program.ports) add_bytes(port.kind, port.type, port.source);
  for (std::size_t i = 0; i < program.length; ++i) {
    const detail::Instruction& step = program.code[i];
    const auto type = static_cast<unsigned>(step.type);
    const auto first_type = static_cast<unsigned>(program.code[step.args[0]].type);
    add_bytes(step.op, type | first_type << 2U | unsigned{step.phases} << 4U, step.args[0],
              step.args[1]);
    // An opcode with a third argument has a small immediate.
    add(step.immediate | unsigned{step.args[2]} << 24U);
  }
}

}  // namespace tensorkit::vulkan
