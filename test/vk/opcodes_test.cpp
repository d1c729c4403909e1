#include <gtest/gtest.h>

#include <vector>

#include "tensorkit/expr/program.hpp"

namespace opcodes_test {
using namespace tensorkit::detail;
using uint = unsigned;
#include "../../shaders/opcodes.glsl"

template <class... Enumerators>
std::vector<uint> numbers(Enumerators... values) {
  return {static_cast<uint>(values)...};
}

TEST(VulkanOpcodes, ShadersNumberThemAsProgramsDo) {
  using enum Opcode;
  const std::vector<uint> all =
      numbers(load, scalar, constant, reduced, convert, negate, abs, bit_not, round_f16, round_bf16,
              floor, round, exp, expm1, log, log1p, erf, sqrt, rsqrt, sin, cos, tanh, sigmoid,
              swap_pairs, add, subtract, multiply, divide, minimum, maximum, equal, not_equal, less,
              less_equal, pow, remainder, shift_left, shift_right, bit_and, bit_or, bit_xor,
              multiply_high, require, select, philox);
  EXPECT_EQ(
      all, numbers(OP_LOAD, OP_SCALAR, OP_CONSTANT, OP_REDUCED, OP_CONVERT, OP_NEGATE, OP_ABS,
                   OP_BIT_NOT, OP_ROUND_F16, OP_ROUND_BF16, OP_FLOOR, OP_ROUND, OP_EXP, OP_EXPM1,
                   OP_LOG, OP_LOG1P, OP_ERF, OP_SQRT, OP_RSQRT, OP_SIN, OP_COS, OP_TANH, OP_SIGMOID,
                   OP_SWAP_PAIRS, OP_ADD, OP_SUBTRACT, OP_MULTIPLY, OP_DIVIDE, OP_MINIMUM,
                   OP_MAXIMUM, OP_EQUAL, OP_NOT_EQUAL, OP_LESS, OP_LESS_EQUAL, OP_POW, OP_REMAINDER,
                   OP_SHIFT_LEFT, OP_SHIFT_RIGHT, OP_BIT_AND, OP_BIT_OR, OP_BIT_XOR,
                   OP_MULTIPLY_HIGH, OP_REQUIRE, OP_SELECT, OP_PHILOX));
  EXPECT_EQ(all.size(), all.back() + 1) << "an opcode is missing here";
}

TEST(VulkanOpcodes, AndSoPortsAndReducers) {
  EXPECT_EQ(
      numbers(PortKind::input, PortKind::row_input, PortKind::index, PortKind::output,
              PortKind::row_output, PortKind::total),
      numbers(PORT_INPUT, PORT_ROW_INPUT, PORT_INDEX, PORT_OUTPUT, PORT_ROW_OUTPUT, PORT_TOTAL));
  EXPECT_EQ(numbers(Reducer::sum, Reducer::maximum, Reducer::minimum, Reducer::argmax),
            numbers(REDUCE_SUM, REDUCE_MAXIMUM, REDUCE_MINIMUM, REDUCE_ARGMAX));
}

}  // namespace opcodes_test
