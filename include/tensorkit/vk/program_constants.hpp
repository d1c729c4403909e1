#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tensorkit/expr/program.hpp"

namespace tensorkit::vulkan {

/// The case of `perform`, in shaders/interpreter.glsl, that runs an instruction.
inline std::uint32_t step_case(const detail::Program& program, std::size_t index) {
  const detail::Instruction& step = program.code[index];
  return static_cast<std::uint32_t>(step.op) |
         static_cast<std::uint32_t>(program.code[step.args[0]].type) << 6U;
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
  add(program.length, program.input_count, program.port_count, program.scalar_words,
      program.reduction_count, program.last_phase, program.uses(detail::Opcode::require));
  for (const detail::RowReduction& reduction : program.reductions) {
    add_bytes(reduction.reducer, reduction.source, reduction.phase);
  }
  for (const detail::Port& port : program.ports) add_bytes(port.kind, port.type, port.source);
  for (std::size_t i = 0; i < program.length; ++i) {
    const detail::Instruction& step = program.code[i];
    add_bytes(step_case(program, i),
              static_cast<unsigned>(step.type) | (step.varies ? 2U : 1U) << 2U |
                  unsigned{step.phases} << 4U,
              step.args[0], step.args[1]);
    // An opcode with a third argument has a small immediate.
    add(step.immediate | unsigned{step.args[2]} << 24U);
  }
}

}  // namespace tensorkit::vulkan
