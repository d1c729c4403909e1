#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "tensorkit/cpu/context.hpp"
#include "tensorkit/cpu/tile.hpp"
#include "tensorkit/cpu/tile_kernel.hpp"
#include "tensorkit/kernels/row.hpp"

namespace tensorkit::cpu {

TENSORKIT_OUTLINE inline void run_rows(Context& context, const Launch& launch, TileKernel kernel) {
  const Program& program = *launch.kernel->program;
  std::size_t first_total = program.port_count;
  while (program.ports[first_total - 1].kind == PortKind::total) --first_total;
  const Tiler tiler(launch, launch.operands.first(first_total));
  const std::int64_t width = tiler.width();
  const std::int64_t rows = tiler.rows();
  const std::int64_t task_rows =
      first_total < program.port_count
          ? launch.parameters<detail::RowParameters>().group
          : (std::max)(ceil_div(task_elements / 2, width),
                       (std::min<std::int64_t>)(tiler.least_rows(width), 32));
  context.parallel_for(ceil_div(rows, task_rows), [&](std::int64_t task) {
    const auto totals = [&](std::size_t port) {
      return launch.operands[port].host<float>() + task * width;
    };
    for (std::size_t port = first_total; port < program.port_count; ++port) {
      std::fill_n(totals(port), width, 0.0F);
    }
    tiler.walk(part_of(rows, task_rows, task), {0, width}, [&](Tile& tile) {
      for (std::size_t port = first_total; port < program.port_count; ++port) {
        tile.streams[port] = stream_of(totals(port), 0);
      }
      kernel(tile);
    });
  });
  tiler.faults().raise_if_set();
}

template <Formula F>
void execute(Context& context, detail::RowKernel<F> /*unused*/, const Launch& launch) {
  run_rows(context, launch, tile_kernel<F>);
}

}  // namespace tensorkit::cpu
