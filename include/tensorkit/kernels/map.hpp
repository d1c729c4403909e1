#pragma once

#include "tensorkit/expr/program.hpp"

namespace tensorkit::detail {

/// Evaluates a Program at every position of a space.
///
/// Operands: the Program's ports, all with the space's shape, which has rank 1 or more and is not
/// empty. Inputs may have any strides. Outputs do not repeat elements, and overlap an input only
/// by coinciding with it. With `Opcode::swap_pairs` the last extent is even. Inputs that
/// are crosswise are quicker than other strided ones.
template <Formula F>
struct MapKernel {
  static constexpr const Program* program = &F::program;
  static constexpr bool in_place = true;
};

}  // namespace tensorkit::detail
