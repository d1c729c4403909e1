#pragma once

#include <algorithm>
#include <cstdint>

#include "tensorkit/cpu/context.hpp"
#include "tensorkit/cpu/tile.hpp"
#include "tensorkit/cpu/tile_kernel.hpp"
#include "tensorkit/kernels/map.hpp"

namespace tensorkit::cpu {

/// Makes a tile one row, if its rows follow one another in every port. Staged rows do, and short
/// ones would leave most lanes idle.
inline void join_rows(Tile& tile, const Program& program) {
  const std::int64_t width = tile.columns.size();
  for (std::size_t port = 0; port < program.port_count; ++port) {
    if (tile.streams[port].row_step != width * tile.streams[port].column_step) return;
  }
  tile.columns.end = tile.columns.begin + tile.rows.size() * width;
  tile.rows.end = tile.rows.begin + 1;
}

TENSORKIT_OUTLINE inline void run_map(Context& context, const Launch& launch, TileKernel kernel) {
  const Tiler tiler(launch, launch.operands);
  const auto visit = [&](const Tile& tile) {
    if (!tiler.has_strided()) return kernel(tile);
    Tile joined = tile;
    join_rows(joined, *launch.kernel->program);
    kernel(joined);
  };
  const std::int64_t width = tiler.width();
  const std::int64_t rows = launch.operands.front().layout.rank() == 1 ? 1 : tiler.rows();
  if (rows * width <= Tiler::staged_elements) {
    tiler.walk({0, rows}, {0, width}, visit);
  } else {
    // Squarish tiles use whole cache lines of a strided operand.
    const std::int64_t most_columns = tiler.has_strided() ? (rows > 1 ? 128 : 4096) : task_elements;
    const std::int64_t columns = (std::min)(width, most_columns);
    const std::int64_t task_rows = task_elements / columns * (tiler.has_crosswise() ? 8 : 1);
    const std::int64_t across = ceil_div(width, columns);
    context.parallel_for(ceil_div(rows, task_rows) * across, [&](std::int64_t task) {
      tiler.walk(part_of(rows, task_rows, task / across), part_of(width, columns, task % across),
                 visit);
    });
  }
  tiler.faults().raise_if_set();
}

template <Formula F>
void execute(Context& context, detail::MapKernel<F> /*unused*/, const Launch& launch) {
  run_map(context, launch, tile_kernel<F>);
}

}  // namespace tensorkit::cpu
