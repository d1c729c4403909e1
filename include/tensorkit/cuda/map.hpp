#pragma once

#include <algorithm>
#include <cstdint>

#include "tensorkit/cuda/space.hpp"
#include "tensorkit/kernels/map.hpp"

namespace tensorkit::cuda {

inline constexpr int map_threads = 256;

struct MapPlan {
  /// A thread takes fewer packs than it could until there are threads enough to fill the device.
  MapPlan(const gpu::Limits& limits, const Shape& shape, int in_flight)
      : packs(shape.count() / shape.back() * gpu::packs_of(shape.back())),
        block_packs(map_threads *
                    std::clamp<std::int64_t>(packs * 2 / limits.resident_threads, 1, in_flight)) {}

  Grid grid() const {
    return {detail::ceil_div(packs, block_packs), map_threads, 0, /*starts_early=*/true};
  }

  std::int64_t packs;
  std::int64_t block_packs;
};

template <Formula F, bool Dense>
__global__ void __launch_bounds__(map_threads)
    map_kernel(const __grid_constant__ Arguments<F> arguments, const MapPlan plan) {
  using Index = Offset<Dense>;
  constexpr int in_flight = packs_in_flight<F>;
  const Index start = static_cast<Index>(blockIdx.x) * static_cast<Index>(plan.block_packs);
  const Index end =
      ::min(start + static_cast<Index>(plan.block_packs), static_cast<Index>(plan.packs));
  const Index first = start + static_cast<Index>(threadIdx.x);

  // Past the end a thread loads the last pack again, which keeps its loads free of branches.
  Array<Index, in_flight> positions;
#pragma unroll
  for (int k = 0; k < in_flight; ++k) positions[k] = ::min(first + k * map_threads, end - 1);
  Array<Cursor<F, Index>, in_flight> cursors{};
  advance(arguments, 0, arguments.space.rank, positions, cursors);

  await_earlier_kernels();
  Array<Inputs<F, Dense>, in_flight> inputs;
#pragma unroll
  for (int k = 0; k < in_flight; ++k) inputs[k] = fetch<Dense>(arguments, cursors[k]);
#pragma unroll
  for (int k = 0; k < in_flight; ++k) {
    if (first + k * map_threads >= end) continue;
    const int lanes = lanes_of<Dense>(arguments.space, cursors[k].pack);
    auto registers = evaluate(arguments.uniforms, inputs[k], lanes);
    for_ports<F, PortKind::output>([&]<class Port>(Port) {
      store_pack<typename Port::Stored, Dense>(pointer_to<Port>(arguments, cursors[k]),
                                               arguments.ports[Port::index].lane_stride, lanes,
                                               detail::slot<Port::source>(registers));
    });
  }
}

template <Formula F>
void execute(Context& context, detail::MapKernel<F> /*family*/, const detail::Launch& launch) {
  constexpr bool pairs_lanes = F::program.uses(Opcode::swap_pairs);
  const Shape& shape = launch.operands.front().layout.shape;
  const bool dense = is_dense(F::program, launch.operands);
  const MapPlan plan(context.limits(), shape, packs_in_flight<F>);
  const Arguments<F> arguments(context, launch, launch.operands,
                               {shape.back(), /*interleaved=*/!dense && !pairs_lanes});
  launch_kernel(context, launch.name, dense ? map_kernel<F, true> : map_kernel<F, false>,
                plan.grid(), arguments, plan);
}

}  // namespace tensorkit::cuda
