#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "tensorkit/cuda/row_phases.hpp"
#include "tensorkit/cuda/tile_copy.hpp"

// The row kernel for wide rows. A block copies its row into shared memory, where every phase reads
// it. A row is first cut into parts, one for each block of a cluster. What is still too wide passes
// through shared memory in tiles, once a phase.

namespace tensorkit::cuda {

inline constexpr int tile_alignment = 128;

/// A port's room in shared memory.
struct TilePort {
  int offset = 0;       ///< In bytes.
  bool shifts = false;  ///< Its tile is as far from alignment as its elements are.
  bool stays = false;   ///< An input that all rows have in common.
};

struct TiledPlan {
  /// Fills one of `ports` for each operand.
  TENSORKIT_OUTLINE TiledPlan(Context& context, const detail::Launch& launch, const void* kernel,
                              TilePort* ports)
      : width(launch.operands.front().layout.shape.back()),
        rows(launch.operands.front().layout.shape.count() / width),
        block_rows(static_cast<int>(launch.parameters<detail::RowParameters>().group)) {
    const detail::Program& program = *launch.kernel->program;
    const cudaDeviceProp& device = context.properties();
    // What is left after the kernel's own variables and every port's alignment.
    const auto room = static_cast<std::int64_t>(device.sharedMemPerBlockOptin) - 3072;
    cut_rows(program, room,
             device.clusterLaunch != 0 && is_built_for_sm90(context, launch.name, kernel));
    for (std::size_t port = 0; port < launch.operands.size(); ++port) {
      ports[port] = place(program.ports[port].kind, launch.operands[port]);
    }
  }

  Grid grid() const {
    return {detail::ceil_div(rows, block_rows) << part_bits, threads,
            static_cast<std::size_t>(shared_bytes), /*starts_early=*/true, 1 << part_bits};
  }

  std::int64_t width;
  std::int64_t rows;
  int block_rows;
  std::int64_t part_width = width;  ///< The last part of a row may be narrower.
  int part_bits = 0;
  int tile_width = 0;  ///< And so may the last tile of a part.
  int tiles = 1;
  int threads = 0;
  int shared_bytes = 0;
  bool dense = width % pack_size == 0;  ///< All packs are whole, and those of the outputs aligned.

 private:
  static constexpr std::int64_t min_threads = 128;
  /// The threads that a multiprocessor has registers for.
  static constexpr std::int64_t resident_threads = 1024;
  /// Rows are cut into parts until this many blocks fit a multiprocessor, so that one loads while
  /// another computes.
  static constexpr std::int64_t blocks_wanted = 3;
  /// Fewer packs a thread waste instructions on each row's sums, and more make a small launch slow.
  static constexpr std::int64_t thread_packs = 16;

  static constexpr bool has_room(PortKind kind) {
    return kind == PortKind::input || kind == PortKind::total;
  }

  /// Looks at no operand, so that the order of a row's sums is the same for every view.
  void cut_rows(const detail::Program& program, std::int64_t room, bool has_clusters) {
    using detail::ceil_div;
    std::int64_t column_bytes = 0;
    for (std::size_t port = 0; port < program.port_count; ++port) {
      if (has_room(program.ports[port].kind)) column_bytes += size_of(program.ports[port].type);
    }
    const std::int64_t widest =
        room / (std::max<std::int64_t>)(column_bytes, 1) / vector_bytes * vector_bytes;
    while (has_clusters && part_width * blocks_wanted > widest &&
           (1 << part_bits) < ClusterExchange::max_blocks) {
      ++part_bits;
      part_width = detail::round_up(ceil_div(width, 1 << part_bits), vector_bytes);
    }
    tile_width = static_cast<int>((std::min)(part_width, widest));
    tiles = static_cast<int>(ceil_div(part_width, tile_width));

    // The blocks that fit a multiprocessor's shared memory should fit its registers too.
    const std::int64_t blocks = (std::min<std::int64_t>)(widest / tile_width, 4);
    const std::int64_t most =
        (std::min<std::int64_t>)(max_row_threads,
                                 resident_threads / gpu::power_of_two_above(blocks));
    threads = static_cast<int>(
        std::clamp(gpu::power_of_two_above(ceil_div(gpu::packs_of(tile_width), thread_packs)),
                   min_threads, most));
  }

  TilePort place(PortKind kind, const detail::Operand& operand) {
    const bool aligned = width % pack_size != 0 || gpu::is_packed(operand);
    if (kind == PortKind::output) dense = dense && aligned;
    if (!has_room(kind)) return {};
    const bool is_input = kind == PortKind::input;
    const detail::Layout& layout = operand.layout;
    const TilePort port{
        shared_bytes, is_input && aligned,
        is_input && tiles == 1 && layout.stored_count() <= width && layout.strides.back() != 0};
    const std::int64_t bytes = detail::round_up(tile_width, pack_size) * size_of(operand.type);
    shared_bytes += static_cast<int>(detail::round_up(bytes + vector_bytes, tile_alignment));
    return port;
  }
};

template <Formula F>
using TilePorts = Array<TilePort, F::program.port_count>;

/// The kernel's shared memory, besides its tiles.
template <Formula F>
struct RowScratch {
  Mailbox loads;
  ClusterExchange parts;
  RowResults<F> warps[max_row_threads / warp_size];
};

template <Formula F, bool Dense>
class TiledWorker {
 public:
  TENSORKIT_DEVICE TiledWorker(const Arguments<F>& arguments, const TiledPlan& plan,
                               const TilePorts<F>& ports, std::byte* shared, RowScratch<F>& scratch)
      : arguments_(arguments), plan_(plan), ports_(ports), shared_(shared), scratch_(scratch) {}

  TENSORKIT_DEVICE void run() {
    const std::int64_t first = std::int64_t{row_block()} * plan_.block_rows;
    const int count = static_cast<int>(::min(plan_.rows - first, std::int64_t{plan_.block_rows}));
    if (threadIdx.x == 0) scratch_.loads.open();
    if (plan_.part_bits > 0) scratch_.parts.open();
    for_ports<F, PortKind::total>([&]<class Port>(Port) {
      for_columns(plan_.tile_width, [&](int column) { staged<Port>()[column] = 0; });
    });
#pragma unroll 1
    for (int done = 0; done < count; ++done) {
      row_.cursor = locate(arguments_, arguments_.space.rank - 1, first + done);
      run_row(done == 0);
    }
    if (plan_.tiles == 1) flush_totals(/*adds=*/false);
  }

 private:
  using Tiled = Row<F, Dense>;

  /// The columns that are in shared memory. An odd width is interleaved: with n packs, pack p holds
  /// columns p, p + n, p + 2n and p + 3n, so neighbouring threads touch neighbouring elements.
  struct Tile {
    std::int64_t start = 0;
    int width = 0;
    int packs = 0;
  };

  TENSORKIT_DEVICE unsigned row_block() const { return blockIdx.x >> plan_.part_bits; }
  TENSORKIT_DEVICE unsigned part() const { return blockIdx.x & ((1U << plan_.part_bits) - 1); }

  /// The block shares out the columns below `end`.
  template <class Fn>
  TENSORKIT_DEVICE void for_columns(int end, Fn fn, int step = 1) const {
#pragma unroll 1
    for (int column = static_cast<int>(threadIdx.x) * step; column < end;
         column += plan_.threads * step) {
      fn(column);
    }
  }

  /// A part or a tile at the end of the row may be empty.
  TENSORKIT_DEVICE void choose_tile(int index) {
    const std::int64_t part_start = part() * plan_.part_width;
    const std::int64_t part_end = ::min(part_start + plan_.part_width, plan_.width);
    tile_.start = part_start + std::int64_t{index} * plan_.tile_width;
    tile_.width = static_cast<int>(
        ::max(::min(part_end - tile_.start, std::int64_t{plan_.tile_width}), std::int64_t{0}));
    tile_.packs = static_cast<int>((tile_.width + pack_size - 1U) / pack_size);
  }

  /// In bytes, or for an index port in its own units.
  template <class Port>
  TENSORKIT_DEVICE std::int64_t column_stride() const {
    if (Dense && Port::kind == PortKind::output) return sizeof(typename Port::Stored);
    return arguments_.ports[Port::index].lane_stride;
  }

  template <class Port>
  TENSORKIT_DEVICE std::uint64_t address(int column) const {
    return stepped(row_.cursor.addresses[Port::index] + tile_.start * column_stride<Port>(),
                   static_cast<std::uint32_t>(column), column_stride<Port>());
  }

  template <class Port>
  TENSORKIT_DEVICE auto* staged() const {
    const int origin = ports_[Port::index].offset + shifts_[Port::index];
    return reinterpret_cast<BitsOf<typename Port::Stored>*>(shared_ + origin);
  }

  /// Phases are a run-time loop so that the code which loads a tile stands only once.
  TENSORKIT_DEVICE void run_row(bool is_first) {
    row_.clear_results();
#pragma unroll 1
    for (int phase = 0; phase < int{Tiled::sweeps}; ++phase) {
#pragma unroll 1
      for (int visit = 0; visit < plan_.tiles; ++visit) {
        if (phase == 0 || visit > 0) {
          // Each phase turns back, and so starts with the tile that is here and those still in L2.
          choose_tile(phase % 2 == 0 ? plan_.tiles - 1 - visit : visit);
          start_loads();
          if (phase == 0 && visit == 0) fetch_row_inputs(row_.cursor, row_.inputs);
          finish_loads(scratch_.loads, loads_++);
        }
        detail::static_for<0, Tiled::sweeps>([&](auto known) {
          constexpr std::size_t current = decltype(known)::value;
          if (phase != current) return;
          sweep<current>();
          if (visit + 1 == plan_.tiles) join_results<current>();
        });
        if (phase == Tiled::last_phase && plan_.tiles > 1) flush_totals(/*adds=*/!is_first);
      }
    }
    if (threadIdx.x == 0 && part() == 0) row_.finish(arguments_.uniforms);
  }

  TENSORKIT_DEVICE void start_loads() {
    release_tiles();
    if (loads_ == 0) await_earlier_kernels();
    for_ports<F, PortKind::input>([&]<class Port>(Port) {
      const TilePort& port = ports_[Port::index];
      if (port.stays && loads_ > 0) return;
      const auto* const first = elements_at<typename Port::Stored>(address<Port>(0));
      shifts_[Port::index] = port.shifts ? misalignment(first) : 0;
      start_run(staged<Port>(), first, column_stride<Port>(), tile_.width, scratch_.loads);
    });
  }

  template <std::size_t Phase>
  TENSORKIT_DEVICE void sweep() {
    const bool interleaved = !Dense && plan_.width % pack_size != 0;
    const int pack_step = interleaved ? 1 : pack_size;
    const int lane_step = interleaved ? tile_.packs : 1;
    Sweep<F, Dense, Phase> packs(arguments_.uniforms, row_);
    const auto take = [&](int column) {
      const Mask present = make_pack(
          [&](int lane) { return Dense || lane == 0 || column < tile_.width - lane * lane_step; });
      // Missing lanes lie within the room that a tile has for a whole number of packs.
      const auto lanes_from = [&](auto* elements) {
        return [=](int lane) { return elements + column + lane * lane_step; };
      };
      for_ports<F, PortKind::input, PortKind::index>([&]<class Port>(Port) {
        auto& fetched = detail::slot<Port::index>(row_.inputs);
        if constexpr (Port::kind == PortKind::input) {
          fetched = Fetched<Port, Dense>::load(lanes_from(staged<Port>()));
        } else {
          const std::uint64_t first = address<Port>(column);
          const std::int64_t step = lane_step * column_stride<Port>();
          fetched = make_pack(
              [&](int lane) { return static_cast<typename Port::Stored>(first + lane * step); });
        }
      });
      packs.take(present, [&]<class Port>(Port, const auto& values) {
        using T = typename Port::Stored;
        if constexpr (Port::kind == PortKind::output) {
          const auto where = [&](int lane) {
            return elements_at<T>(address<Port>(column + lane * lane_step));
          };
          store_pack<T, Dense>(where, present, values);
        } else {
          const auto sums = lanes_from(staged<Port>());
          const Pack<float> before = RawPack<T, Dense>::load(sums).unpack();
          store_pack<T, Dense>(sums, present,
                               make_pack([&](int lane) { return before[lane] + values[lane]; }));
        }
      });
    };
    for_columns(tile_.packs * pack_step, take, pack_step);
    packs.end();
  }

  template <std::size_t Phase>
  TENSORKIT_DEVICE void join_results() {
    row_.template join<Phase>(plan_.threads, scratch_.warps);
    if (plan_.part_bits == 0) return;
    for_reductions<F, Phase>([&]<class Reduction>(Reduction join) {
      float& result = row_.results[Reduction::slot];
      __syncthreads();
      result = scratch_.parts.join(result, join, 1U << plan_.part_bits, joins_++);
    });
  }

  /// Moves the sums to the block's row of each total.
  TENSORKIT_DEVICE void flush_totals(bool adds) const {
    for_ports<F, PortKind::total>([&]<class Port>(Port) {
      auto* const totals = elements_at<float>(arguments_.ports[Port::index].address) +
                           row_block() * plan_.width + tile_.start;
      __syncthreads();
      for_columns(tile_.width, [&](int column) {
        const float earlier = adds ? widen<float>(totals[column]) : 0.0F;
        totals[column] = narrow<float>(earlier + widen<float>(staged<Port>()[column]));
        staged<Port>()[column] = 0;
      });
    });
  }

  const Arguments<F>& arguments_;
  const TiledPlan& plan_;
  const TilePorts<F>& ports_;
  std::byte* shared_;
  RowScratch<F>& scratch_;
  unsigned loads_ = 0;  // rounds of each mailbox so far
  unsigned joins_ = 0;
  Tiled row_{};
  Tile tile_;
  Array<int, F::program.port_count> shifts_{};
};

template <Formula F, bool Dense>
__global__ void __launch_bounds__(max_row_threads, 2)
    tiled_row_kernel(const __grid_constant__ Arguments<F> arguments,
                     const __grid_constant__ TiledPlan plan,
                     const __grid_constant__ TilePorts<F> ports) {
  extern __shared__ __align__(tile_alignment) uint4 row_tiles[];
  __shared__ RowScratch<F> scratch;
  TiledWorker<F, Dense>(arguments, plan, ports, reinterpret_cast<std::byte*>(row_tiles), scratch)
      .run();
}

}  // namespace tensorkit::cuda
