#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "tensorkit/cpu/context.hpp"
#include "tensorkit/cpu/matmul_tile.hpp"
#include "tensorkit/kernels/matmul.hpp"

#ifdef TENSORKIT_USE_BLAS
#include "tensorkit/cpu/matmul_blas.hpp"
#endif

namespace tensorkit::cpu {
namespace product {

/// How each matrix of the result is cut into tiles.
struct Tiling {
  std::int64_t rows;
  std::int64_t columns;
};

/// What the choice of tiles depends on.
struct Outline {
  std::int64_t batches;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  bool a_by_columns;
  bool b_by_columns;
  bool batches_interleave = false;  ///< Their rows lie side by side, and are best taken together.
};

/// The tiling with which the busiest thread finishes first. Small tiles share out more evenly, and
/// large ones pack less. Unlike the pieces of a reduction, tiles have no bearing on the result.
inline Tiling choose_tiling(const Outline& problem, std::int64_t threads) {
  // In vector multiply-adds: packing a vector, transposing it too, and waking another thread.
  constexpr double copy_cost = 16;
  constexpr double transpose_cost = 20;
  constexpr double thread_cost = 4000;
  const double row_cost = (problem.a_by_columns ? transpose_cost : copy_cost) / lane_count;
  const double column_cost = (problem.b_by_columns ? transpose_cost : copy_cost) / lane_count;
  const std::int64_t fewest_down = ceil_div(problem.m, max_tile_rows);
  const std::int64_t fewest_across = ceil_div(problem.n, max_tile_columns);

  Tiling best{};
  double least = std::numeric_limits<double>::infinity();
  for (std::int64_t down = fewest_down; down < fewest_down + threads; ++down) {
    const std::int64_t rows = detail::round_up(ceil_div(problem.m, down), strip_rows);
    for (std::int64_t across = fewest_across; across < fewest_across + threads; ++across) {
      const std::int64_t columns = detail::round_up(ceil_div(problem.n, across), lane_count);
      const std::int64_t tiles =
          problem.batches * ceil_div(problem.m, rows) * ceil_div(problem.n, columns);
      const double term =
          1.0 * rows * columns / lane_count + rows * row_cost + columns * column_cost;
      const double cost =
          term * problem.k * ceil_div(tiles, threads) + (tiles > 1 ? thread_cost : 0);
      if (cost < least) {
        least = cost;
        best = {rows, columns};
      }
      if (columns == lane_count || tiles % threads == 0) break;
    }
    if (rows == strip_rows) break;
  }
  return best;
}

/// Calls `compute(batch, rows, columns)` for each tile, on all threads.
template <std::invocable<std::int64_t, Interval, Interval> Compute>
void for_each_tile(Context& context, const Outline& problem, const Compute& compute) {
  const Tiling tiling = choose_tiling(problem, context.threads());
  const std::int64_t down = ceil_div(problem.m, tiling.rows);
  const std::int64_t across = ceil_div(problem.n, tiling.columns);
  context.parallel_for(problem.batches * down * across, [&](std::int64_t task) {
    const std::int64_t band = task / across;
    const bool together = problem.batches_interleave;
    compute(together ? band % problem.batches : band / down,
            part_of(problem.m, tiling.rows, together ? band / problem.batches : band % down),
            part_of(problem.n, tiling.columns, task % across));
  });
}

}  // namespace product

/// Packed blocks are each thread's own, so there is no shared scratch.
template <FloatElement T>
std::size_t scratch_bytes(Context& /*context*/, detail::MatmulKernel<T> /*family*/,
                          const Launch& /*launch*/) {
  return 0;
}

template <FloatElement T>
void execute(Context& context, detail::MatmulKernel<T> /*family*/, const Launch& launch) {
  const detail::MatmulProblem problem(launch);
#ifdef TENSORKIT_USE_BLAS
  if (product::suits_blas(problem)) return product::multiply_with_blas(launch, problem);
#endif
  const product::Outline outline{problem.batches,      problem.m,           problem.n, problem.k,
                                 problem.a.by_columns, problem.b.by_columns};
  product::for_each_tile(context, outline,
                         [&](std::int64_t batch, Interval rows, Interval columns) {
                           product::Tile<T>(launch, problem, batch, rows, columns).compute();
                         });
}

}  // namespace tensorkit::cpu
