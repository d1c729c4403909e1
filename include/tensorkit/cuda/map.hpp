#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tensorkit/cuda/space.hpp"
#include "tensorkit/kernels/map.hpp"

namespace tensorkit::cuda {

inline constexpr std::uint32_t map_threads = 256;

struct MapPlan {
  /// A thread takes fewer packs than it could until there are threads enough to fill the device.
  MapPlan(const gpu::Limits& limits, const Shape& shape, int in_flight, bool interleaved)
      : packs(
            static_cast<std::uint32_t>(shape.count() / shape.back() * gpu::packs_of(shape.back()))),
        block_packs(map_threads * static_cast<std::uint32_t>(std::clamp<std::int64_t>(
                                      packs / (limits.resident_threads / 2), 1, in_flight))),
        packing(interleaved ? Packing::interleaved(shape.back())
                            : Packing::adjacent(shape.back())) {}

  Grid grid() const {
    return {detail::ceil_div(packs, block_packs), map_threads, 0, /*starts_early=*/true};
  }

  std::uint32_t packs;
  std::uint32_t block_packs;
  Packing packing;
};

template <Formula F, bool Dense>
__global__ void __launch_bounds__(map_threads)
    map_kernel(const __grid_constant__ Arguments<F> arguments, const MapPlan plan) {
  constexpr int in_flight = packs_in_flight<F, Dense>;
  const std::uint32_t start = blockIdx.x * plan.block_packs;
  const std::uint32_t end = ::min(start + plan.block_packs, plan.packs);
  const std::uint32_t first = start + threadIdx.x;

  // Past the end a thread loads the last pack again, which keeps its loads free of branches.
  Array<std::uint32_t, in_flight> positions;
  Array<Cursor<F>, in_flight> cursors;
#pragma unroll
  for (int k = 0; k < in_flight; ++k) {
    positions[k] = ::min(first + k * map_threads, end - 1);
    cursors[k] = Cursor<F>::start(arguments);
  }
  advance(arguments, 0, arguments.space.rank, positions, cursors);

  await_earlier_kernels();
  Array<Inputs<F, Dense>, in_flight> inputs;
#pragma unroll
  for (int k = 0; k < in_flight; ++k) inputs[k] = fetch<Dense>(arguments, cursors[k], plan.packing);
#pragma unroll
  for (int k = 0; k < in_flight; ++k) {
    if (first + k * map_threads >= end) continue;
    const Mask present = first_lanes(plan.packing.lanes<Dense>(cursors[k].pack));
    auto registers = evaluate(arguments.uniforms, inputs[k], present);
    for_ports<F, PortKind::output>([&]<class Port>(Port) {
      using T = typename Port::Stored;
      const auto where = [&](int lane) {
        return elements_at<T>(lane_address<Port>(arguments, cursors[k], lane));
      };
      store_pack<T, Dense>(where, present, detail::slot<Port::source>(registers));
    });
  }
}

/// Runs a map that is too large for 32-bit positions as two, cut across its longest axis.
TENSORKIT_OUTLINE inline void run_in_halves(Context& context, const detail::Launch& launch,
                                            void (*run)(Context&, const detail::Launch&)) {
  const Shape& shape = launch.operands.front().layout.shape;
  const std::int64_t axis = std::max_element(shape.begin(), shape.end()) - shape.begin();
  const std::int64_t middle = detail::round_up(shape[axis] / 2, pack_size);
  for (const detail::Interval half : {detail::Interval{0, middle}, {middle, shape[axis]}}) {
    std::vector operands(launch.operands.begin(), launch.operands.end());
    for (detail::Operand& operand : operands) {
      operand.layout = sliced(operand.layout, axis, half.begin, half.end);
    }
    detail::Launch part = launch;
    part.operands = operands;
    run(context, part);
  }
}

template <Formula F>
void run_map(Context& context, const detail::Launch& launch) {
  const Shape& shape = launch.operands.front().layout.shape;
  if (shape.count() >= position_limit) return run_in_halves(context, launch, &run_map<F>);
  constexpr bool pairs_lanes = F::program.uses(Opcode::swap_pairs);
  const bool dense = is_dense(F::program, launch.operands);
  const int in_flight = dense ? packs_in_flight<F, true> : packs_in_flight<F, false>;
  const MapPlan plan(context.limits(), shape, in_flight, !dense && !pairs_lanes);
  launch_kernel(context, launch.name, dense ? map_kernel<F, true> : map_kernel<F, false>,
                plan.grid(), Arguments<F>(context, launch, launch.operands, plan.packing), plan);
}

template <Formula F>
void execute(Context& context, detail::MapKernel<F> /*family*/, const detail::Launch& launch) {
  run_map<F>(context, launch);
}

}  // namespace tensorkit::cuda
