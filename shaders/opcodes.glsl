// The enumerations of expr/program.hpp. This file is C++ as well, and a test holds it to them.
#ifndef OPCODES_GLSL
#define OPCODES_GLSL
// NOLINTBEGIN(readability-identifier-naming)

const uint OP_LOAD = 0, OP_SCALAR = 1, OP_CONSTANT = 2, OP_REDUCED = 3;
const uint OP_CONVERT = 4, OP_NEGATE = 5, OP_ABS = 6, OP_BIT_NOT = 7;
const uint OP_ROUND_F16 = 8, OP_ROUND_BF16 = 9, OP_FLOOR = 10, OP_ROUND = 11, OP_EXP = 12;
const uint OP_EXPM1 = 13, OP_LOG = 14, OP_LOG1P = 15, OP_ERF = 16, OP_SQRT = 17, OP_RSQRT = 18;
const uint OP_SIN = 19, OP_COS = 20, OP_TANH = 21, OP_SIGMOID = 22, OP_SWAP_PAIRS = 23;
const uint OP_ADD = 24, OP_SUBTRACT = 25, OP_MULTIPLY = 26, OP_DIVIDE = 27, OP_MINIMUM = 28;
const uint OP_MAXIMUM = 29, OP_EQUAL = 30, OP_NOT_EQUAL = 31, OP_LESS = 32, OP_LESS_EQUAL = 33;
const uint OP_POW = 34, OP_REMAINDER = 35, OP_SHIFT_LEFT = 36, OP_SHIFT_RIGHT = 37;
const uint OP_BIT_AND = 38, OP_BIT_OR = 39, OP_BIT_XOR = 40, OP_MULTIPLY_HIGH = 41;
const uint OP_REQUIRE = 42, OP_SELECT = 43, OP_PHILOX = 44;

const uint PORT_INPUT = 0, PORT_ROW_INPUT = 1, PORT_INDEX = 2;
const uint PORT_OUTPUT = 3, PORT_ROW_OUTPUT = 4, PORT_TOTAL = 5;

const uint REDUCE_SUM = 0, REDUCE_MAXIMUM = 1, REDUCE_MINIMUM = 2, REDUCE_ARGMAX = 3;

// NOLINTEND(readability-identifier-naming)
#endif
