#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <numbers>

#include "tensorkit/expr/builder.hpp"
#include "tensorkit/expr/primitives.hpp"
#include "tensorkit/expr/program.hpp"

// Reverse-mode differentiation of an elementwise Program, at compile time. The result is more
// instructions of the same Program, so a backward pass is one kernel too.

namespace tensorkit::detail {

/// What `dy`, the gradient of `y = op(a, b, c)`, gives argument `which`. Kinks follow PyTorch.
constexpr Value slope_times(Value dy, Opcode op, std::size_t which, Value y, Value a, Value b) {
  const bool first = which == 0;
  switch (op) {
    case Opcode::add:
    case Opcode::round_f16:
    case Opcode::round_bf16:
      return dy;
    case Opcode::subtract:
      return first ? dy : -dy;
    case Opcode::negate:
      return -dy;
    case Opcode::multiply:
      return dy * (first ? b : a);
    case Opcode::divide:
      return first ? dy / b : -(dy * (y / b));
    case Opcode::select:
      return which == 1 ? where(a, dy, 0) : where(a, 0, dy);
    case Opcode::abs:
      return where(a < 0, -dy, where(a == 0, 0, dy));
    case Opcode::minimum:
    case Opcode::maximum:
      return where(first == (op == Opcode::maximum) ? a < b : b < a, 0,
                   where(a == b, dy * 0.5, dy));
    case Opcode::exp:
      return dy * y;
    case Opcode::expm1:
      return dy * (y + 1);
    case Opcode::log:
      return dy / a;
    case Opcode::log1p:
      return dy / (a + 1);
    case Opcode::erf:
      return dy * (exp(-(a * a)) * (2 * std::numbers::inv_sqrtpi));
    case Opcode::sqrt:
      return dy / (y + y);
    case Opcode::rsqrt:
      return dy * (y * y * y * -0.5);
    case Opcode::sin:
      return dy * cos(a);
    case Opcode::cos:
      return -(dy * sin(a));
    case Opcode::tanh:
      return dy * (1 - y * y);
    case Opcode::sigmoid:
      return dy * (y * (1 - y));
    case Opcode::pow:
      return first ? where(b == 0, 0, dy * (b * pow(a, b - 1)))
                   : where((a == 0) & (b >= 0), 0, dy * (y * log(a)));
    case Opcode::floor:
    case Opcode::round:
      return value_like(dy, 0);
    default:
      fail("formula: an op has no derivative");
  }
}

/// What differentiation knows of one register.
struct Adjoint {
  bool wanted = false;
  Value gradient{};  ///< Has no builder where `y` does not depend on the register.
};

using Adjoints = std::array<Adjoint, Program::max_length>;

/// Given `dy`, the gradient of `y`, appends the gradient of each register that is `wanted`.
constexpr void differentiate(Value y, Value dy, Adjoints& adjoints) {
  Builder& builder = *y.builder;
  const auto args_of = [&builder](std::size_t i) {
    return static_cast<std::size_t>(arity(builder.instruction(i).op));
  };
  for (std::size_t i = 0; i <= y.index; ++i) {
    const Instruction step = builder.instruction(i);
    for (std::size_t k = 0; k < args_of(i) && step.type == DType::f32; ++k) {
      adjoints[i].wanted = adjoints[i].wanted || adjoints[step.args[k]].wanted;
    }
  }
  adjoints[y.index].gradient = dy;
  for (std::size_t i = y.index + 1U; i-- > 0;) {
    const Instruction step = builder.instruction(i);
    for (std::size_t k = 0; k < args_of(i) && adjoints[i].gradient.builder != nullptr; ++k) {
      if (!adjoints[step.args[k]].wanted) continue;
      const Value term = slope_times(adjoints[i].gradient, step.op, k, builder.value(i),
                                     builder.value(step.args[0]), builder.value(step.args[1]));
      Value& sum = adjoints[step.args[k]].gradient;
      sum = sum.builder == nullptr ? term : sum + term;
    }
  }
}

/// A Program without the instructions and inputs that no output needs.
struct Pruned {
  Program program;
  std::uint32_t kept_inputs = 0;  ///< Bit p: the original's input p is still one.
};

constexpr Pruned pruned(const Program& original) {
  Pruned result;
  Program& program = result.program;
  program.scalar_words = original.scalar_words;
  std::array<std::uint8_t, Program::max_length> moved_to{};
  for (std::size_t i = 0; i < original.length; ++i) {
    Instruction step = original.code[i];
    if (step.phases == 0) continue;
    if (step.op == Opcode::load) {
      result.kept_inputs |= 1U << step.immediate;
      program.ports[program.input_count] = original.ports[step.immediate];
      step.immediate = static_cast<std::uint32_t>(program.input_count++);
    }
    for (std::uint8_t& arg : step.args) arg = moved_to[arg];
    moved_to[i] = static_cast<std::uint8_t>(program.length);
    program.code[program.length++] = step;
  }
  program.port_count = program.input_count;
  for (std::size_t port = original.input_count; port < original.port_count; ++port) {
    program.ports[program.port_count] = original.ports[port];
    program.ports[program.port_count++].source = moved_to[original.ports[port].source];
  }
  return result;
}

}  // namespace tensorkit::detail
