#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tensorkit/cuda/space.hpp"
#include "tensorkit/gpu/map_tiles.hpp"
#include "tensorkit/kernels/map.hpp"

namespace tensorkit::cuda {

inline constexpr std::uint32_t map_threads = 256;

/// gpu::MapTiles, as the kernel wants them.
struct TilePlan {
  TilePlan(const gpu::MapTiles& tiles, const Shape& shape)
      : crosswise(tiles.crosswise),
        row_bits(std::countr_zero(static_cast<std::uint64_t>(tiles.rows))),
        pack_bits(std::countr_zero(static_cast<std::uint64_t>(tiles.packs))),
        rows(tiles.are_used() ? static_cast<std::uint32_t>(shape[-2]) : 0),
        row_packs(static_cast<std::uint32_t>(gpu::packs_of(shape.back()))),
        go_down(tiles.go_down()),
        fast(go_down ? tiles.down : tiles.across),
        slow(go_down ? tiles.across : tiles.down) {}

  std::uint32_t crosswise;
  int row_bits;
  int pack_bits;
  std::uint32_t rows;
  std::uint32_t row_packs;
  bool go_down;
  Extent fast;
  Extent slow;
};

struct MapPlan {
  /// A thread takes fewer packs than it could until there are threads enough to fill the device.
  TENSORKIT_OUTLINE MapPlan(const gpu::Limits& limits, const Shape& shape, const gpu::MapTiles& cut,
                            int in_flight, bool interleaved)
      : packs(static_cast<std::uint32_t>(cut.are_used() ? cut.count * map_threads
                                                        : shape.count() / shape.back() *
                                                              gpu::packs_of(shape.back()))),
        block_packs(map_threads * static_cast<std::uint32_t>(std::clamp<std::int64_t>(
                                      packs / (limits.resident_threads / 2), 1, in_flight))),
        packing(interleaved ? Packing::interleaved(shape.back()) : Packing::adjacent(shape.back())),
        tiles(cut, shape),
        shared_bytes(cut.inputs() * in_flight * map_threads * sizeof(uint4)) {}

  Grid grid() const {
    return {detail::ceil_div(packs, block_packs), map_threads, shared_bytes, /*starts_early=*/true};
  }

  std::uint32_t packs;  ///< With tiles, those too that they have beyond the edges.
  std::uint32_t block_packs;
  Packing packing;
  TilePlan tiles;
  std::size_t shared_bytes;
};

/// One thread's packs of a map.
template <Formula F, bool Dense>
class MapWorker {
 public:
  TENSORKIT_DEVICE MapWorker(const Arguments<F>& arguments, const MapPlan& plan)
      : arguments_(arguments), plan_(plan) {}

  TENSORKIT_DEVICE void run() {
    const std::uint32_t start = blockIdx.x * plan_.block_packs;
    const std::uint32_t end = ::min(start + plan_.block_packs, plan_.packs);
    // Past the end a thread loads the last pack again, which keeps its loads free of branches.
    Array<std::uint32_t, in_flight> positions;
    for_packs([&](int k) {
      const std::uint32_t position = start + threadIdx.x + k * map_threads;
      is_live_[k] = position < end;
      positions[k] = ::min(position, end - 1);
      cursors_[k] = Cursor<F>::start(arguments_);
    });
    if (is_tiled()) {
      locate_in_tiles(positions);
    } else {
      advance(arguments_, 0, arguments_.space.rank, positions, cursors_);
      for_packs([&](int k) { lanes_[k] = crosswise_lanes_[k] = lanes_of(cursors_[k].pack); });
    }

    await_earlier_kernels();
    for_packs([&](int k) {
      inputs_[k] = fetch<Dense>(arguments_, cursors_[k], [&](std::size_t port) {
        return is_crosswise(port) ? crosswise_lanes_[k] : lanes_[k];
      });
    });
    if constexpr (!Dense) {
      if (is_tiled()) hand_over();
    }
    for_packs([&](int k) {
      if (is_live_[k]) finish(k);
    });
  }

 private:
  static constexpr int in_flight = packs_in_flight<F, Dense>;

  /// A place in a tile, or in the last two axes.
  struct Place {
    std::uint32_t row;
    std::uint32_t pack;
  };

  template <class Fn>
  TENSORKIT_DEVICE static void for_packs(Fn fn) {
#pragma unroll
    for (int k = 0; k < in_flight; ++k) fn(k);
  }

  TENSORKIT_DEVICE bool is_tiled() const {
    return !Dense && has_port<F, PortKind::input> && plan_.tiles.crosswise != 0;
  }
  TENSORKIT_DEVICE bool is_crosswise(std::size_t port) const {
    return !Dense && (plan_.tiles.crosswise >> port & 1U) != 0;
  }
  TENSORKIT_DEVICE int lanes_of(std::uint32_t pack) const {
    return plan_.packing.lanes<Dense>(pack);
  }

  TENSORKIT_DEVICE Place worked_on() const {
    const int bits = plan_.tiles.pack_bits;
    return {threadIdx.x >> bits, threadIdx.x & ((1U << bits) - 1)};
  }
  TENSORKIT_DEVICE Place loaded() const {
    const int bits = plan_.tiles.row_bits;
    return {threadIdx.x & ((1U << bits) - 1), threadIdx.x >> bits};
  }

  TENSORKIT_DEVICE void locate_in_tiles(Array<std::uint32_t, in_flight> positions) {
    const TilePlan& tiles = plan_.tiles;
    const int down = arguments_.space.rank - 2;
    for_packs([&](int k) {
      positions[k] /= map_threads;
      const std::uint32_t fast = tiles.fast.split(positions[k]);
      const std::uint32_t slow = tiles.slow.split(positions[k]);
      const Place corner{(tiles.go_down ? fast : slow) << tiles.row_bits,
                         (tiles.go_down ? slow : fast) << tiles.pack_bits};
      const auto within = [&](Place place) {
        return Place{::min(corner.row + place.row, tiles.rows - 1),
                     ::min(corner.pack + place.pack, tiles.row_packs - 1)};
      };
      const Place own = within(worked_on());
      const Place other = within(loaded());
      is_live_[k] &=
          (own.row == corner.row + worked_on().row) & (own.pack == corner.pack + worked_on().pack);
      lanes_[k] = lanes_of(own.pack);
      crosswise_lanes_[k] = lanes_of(other.pack);
#pragma unroll
      for (std::size_t port = 0; port < F::program.port_count; ++port) {
        const Place place = is_crosswise(port) ? other : own;
        const auto& strides = arguments_.ports[port].strides;
        std::uint64_t& address = cursors_[k].addresses[port];
        address =
            stepped(stepped(address, place.row, strides[down]), place.pack, strides[down + 1]);
      }
    });
    if (down > 0) advance(arguments_, 0, down, positions, cursors_);
  }

  /// Calls `fn(words, seat)` for each pack of a crosswise input, with the seat of `place` for it.
  template <class Fn>
  TENSORKIT_DEVICE void for_seats(Place place, Fn fn) {
    extern __shared__ uint4 map_seats[];
    // Each row has its packs in another order, against bank conflicts.
    uint4* seat = map_seats + (place.row << plan_.tiles.pack_bits) + (place.pack ^ place.row % 8);
    for_ports<F, PortKind::input>([&]<class Port>(Port) {
      if constexpr (sizeof(typename Port::Stored) < 8) {
        if (!is_crosswise(Port::index)) return;
        for_packs(
            [&](int k) { fn(detail::slot<Port::index>(inputs_[k]).words, seat[k * map_threads]); });
        seat += in_flight * map_threads;
      }
    });
  }

  TENSORKIT_DEVICE void hand_over() {
    for_seats(loaded(),
              [](const auto& words, uint4& seat) { seat = detail::bits_as<uint4>(words); });
    __syncthreads();
    for_seats(worked_on(),
              []<class Words>(Words& words, uint4 seat) { words = detail::bits_as<Words>(seat); });
  }

  TENSORKIT_DEVICE void finish(int k) {
    const Mask present = first_lanes(lanes_[k]);
    auto registers = evaluate(arguments_.uniforms, inputs_[k], present);
    for_ports<F, PortKind::output>([&]<class Port>(Port) {
      using T = typename Port::Stored;
      const auto where = [&](int lane) {
        return elements_at<T>(lane_address<Port>(arguments_, cursors_[k], lane));
      };
      store_pack<T, Dense>(where, present, detail::slot<Port::source>(registers));
    });
  }

  const Arguments<F>& arguments_;
  const MapPlan& plan_;
  Array<Cursor<F>, in_flight> cursors_;
  Array<bool, in_flight> is_live_;
  Array<int, in_flight> lanes_;
  Array<int, in_flight> crosswise_lanes_;
  Array<Inputs<F, Dense>, in_flight> inputs_;
};

template <Formula F, bool Dense>
__global__ void __launch_bounds__(map_threads)
    map_kernel(const __grid_constant__ Arguments<F> arguments,
               const __grid_constant__ MapPlan plan) {
  MapWorker<F, Dense>(arguments, plan).run();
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
  const MapPlan plan(context.limits(), shape, gpu::MapTiles(launch, map_threads), in_flight,
                     !dense && !pairs_lanes);
  launch_kernel(context, launch.name, dense ? map_kernel<F, true> : map_kernel<F, false>,
                plan.grid(), Arguments<F>(context, launch, launch.operands, plan.packing), plan);
}

template <Formula F>
void execute(Context& context, detail::MapKernel<F> /*family*/, const detail::Launch& launch) {
  run_map<F>(context, launch);
}

}  // namespace tensorkit::cuda
