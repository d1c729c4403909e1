#pragma once

#include <cstdint>

#include "tensorkit/cuda/row_held.hpp"
#include "tensorkit/cuda/row_tiled.hpp"

namespace tensorkit::cuda {

template <Formula F>
void execute(Context& context, detail::RowKernel<F> /*family*/, const detail::Launch& launch) {
  const std::int64_t width = launch.operands.front().layout.shape.back();
  // The kernels form their own packs, so a port's lane stride is here its stride along the row.
  const Arguments<F> arguments(context, launch, launch.operands, Packing::adjacent(width));
  if (fits_registers(launch.operands)) {
    const HeldPlan plan(launch);
    const auto kernel =
        width % pack_size == 0 ? held_row_kernel<F, true> : held_row_kernel<F, false>;
    return launch_kernel(context, launch.name, kernel, plan.grid(), arguments, plan);
  }
  TilePorts<F> ports;
  const auto* const sample = reinterpret_cast<const void*>(tiled_row_kernel<F, true>);
  const TiledPlan plan(context, launch, sample, ports.items);
  const auto kernel = plan.dense ? tiled_row_kernel<F, true> : tiled_row_kernel<F, false>;
  launch_kernel(context, launch.name, kernel, plan.grid(), arguments, plan, ports);
}

}  // namespace tensorkit::cuda
