#pragma once

#include <cstdint>

#include "tensorkit/expr/program.hpp"

namespace tensorkit::detail {

struct RowParameters {
  /// With totals: row g of each holds the column sums over rows [g * group, (g + 1) * group).
  std::int64_t group = 1;
};

/// Evaluates a Program that has row reductions, row by row and phase by phase. The order of each
/// row's sums depends on the width alone.
///
/// Operands: the Program's ports. Totals are contiguous f32 of shape [groups, width]. All others
/// have the space's shape, [one or more axes of rows..., width], which is not empty; row inputs
/// and row outputs have stride 0 along the width. Outputs overlap inputs as in a map.
template <Formula F>
struct RowKernel {
  static constexpr const Program* program = &F::program;
  static constexpr bool in_place = true;
};

}  // namespace tensorkit::detail
