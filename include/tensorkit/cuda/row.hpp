#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorkit/cuda/row_plan.hpp"
#include "tensorkit/cuda/space.hpp"
#include "tensorkit/cuda/team.hpp"
#include "tensorkit/cuda/tile_copy.hpp"
#include "tensorkit/kernels/reduce.hpp"
#include "tensorkit/kernels/row.hpp"

namespace tensorkit::cuda {

template <Formula F>
using TilePorts = Array<TilePort, F::program.port_count>;

/// What device code needs to know of a row reduction, as constants.
template <Formula F, std::size_t Slot>
struct ReductionOf {
  static constexpr detail::RowReduction reduction = F::program.reductions[Slot];
  static constexpr std::size_t slot = Slot;
  static constexpr std::size_t source = reduction.source;
  static constexpr std::size_t phase = reduction.phase;
  static constexpr bool is_sum = reduction.reducer == Reducer::sum;
  static constexpr float identity = detail::identity<reduction.reducer, float>;

  TENSORKIT_DEVICE float operator()(float a, float b) const { return is_sum ? a + b : fmaxf(a, b); }
};

/// The row kernel's shared memory, besides its tiles.
struct RowScratch {
  Mailbox loads;
  ClusterExchange parts;
  float warps[max_row_threads / warp_size];
};

/// One thread's part in a block of a row launch. See cuda/row_plan.hpp.
template <Formula F, bool Dense>
class RowWorker {
 public:
  TENSORKIT_DEVICE RowWorker(const Arguments<F>& arguments, const RowPlan& plan,
                             const TilePorts<F>& ports, std::byte* shared, RowScratch& scratch)
      : arguments_(arguments), plan_(plan), ports_(ports), shared_(shared), scratch_(scratch) {}

  TENSORKIT_DEVICE void run() {
    const std::int64_t first = std::int64_t{row_block()} * plan_.block_rows;
    block_rows_ = static_cast<int>(::min(plan_.rows - first, std::int64_t{plan_.block_rows}));
    if (threadIdx.x == 0) scratch_.loads.open();
    if (plan_.part_bits > 0) scratch_.parts.open();
    clear_totals();
#pragma unroll 1
    for (done_ = 0; done_ < block_rows_; done_ += plan_.batch_rows) {
      batch_start_ = first + done_;
      batch_rows_ = ::min(plan_.batch_rows, block_rows_ - done_);
#pragma unroll 1
      for (int taken = 0; taken < batch_rows_; taken += plan_.teams()) run_row(taken);
      store_batch();
    }
    if (plan_.tiles == 1) flush_totals(/*adds=*/false);
  }

 private:
  using Results = Array<float, F::program.reduction_count>;

  static constexpr std::size_t last_phase = F::program.last_phase;
  /// With row outputs alone, the last phase need not visit the columns.
  static constexpr bool writes_columns =
      has_port<F, PortKind::output> || has_port<F, PortKind::total>;
  static constexpr int sweeps = last_phase + (writes_columns ? 1 : 0);

  /// The columns that are in shared memory. An odd width is interleaved: with n packs, pack p holds
  /// columns p, p + n, p + 2n and p + 3n, so neighbouring threads touch neighbouring elements.
  struct Tile {
    std::int64_t start = 0;
    int width = 0;
    int packs = 0;
  };

  struct Row {
    int index;  // in the batch
    bool exists;
    Cursor<F> cursor;
    Inputs<F, Dense> inputs;
    Results results;
  };

  template <std::size_t Phase, class Fn>
  TENSORKIT_DEVICE static void for_reductions(Fn fn) {
    detail::static_for<0, F::program.reduction_count>([&](auto slot) {
      using Reduction = ReductionOf<F, decltype(slot)::value>;
      if constexpr (Reduction::phase == Phase) fn(Reduction{});
    });
  }

  TENSORKIT_DEVICE static Share whole_block() {
    return {static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x)};
  }
  TENSORKIT_DEVICE Share own_team() const {
    const int team = 1 << plan_.team_bits;
    return {static_cast<int>(threadIdx.x) & (team - 1), team};
  }
  /// Rows one apart, of a width such as 255, would meet in the same banks: a warp's lie further.
  TENSORKIT_DEVICE int team_index() const {
    const unsigned thread = threadIdx.x;
    if (Dense || plan_.team_bits < 2 || plan_.teams() * warp_size <= plan_.threads) {
      return static_cast<int>(thread >> plan_.team_bits);
    }
    return static_cast<int>((thread % warp_size >> plan_.team_bits) * (blockDim.x / warp_size) +
                            thread / warp_size);
  }

  TENSORKIT_DEVICE unsigned row_block() const { return blockIdx.x >> plan_.part_bits; }
  TENSORKIT_DEVICE unsigned part() const { return blockIdx.x & ((1U << plan_.part_bits) - 1); }

  TENSORKIT_DEVICE Cursor<F> cursor_at(int row) const {
    return locate(arguments_, arguments_.space.rank - 1, batch_start_ + row);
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
  TENSORKIT_DEVICE std::uint64_t tile_address(const Cursor<F>& row) const {
    return row.addresses[Port::index] + tile_.start * column_stride<Port>();
  }

  /// Row `row` of a port's room in shared memory.
  template <class Port>
  TENSORKIT_DEVICE auto* staged(int row) const {
    const int origin = ports_[Port::index].offset + shifts_[Port::index];
    return reinterpret_cast<BitsOf<typename Port::Stored>*>(shared_ + origin) +
           row * ports_[Port::index].pitch;
  }

  /// Phases are a run-time loop so that the code which loads a tile stands only once.
  TENSORKIT_DEVICE void run_row(int taken) {
    Row row{};
    row.index = taken + team_index();
    row.exists = row.index < batch_rows_;
    row.cursor = cursor_at(row.exists ? row.index : 0);

    detail::static_for<0, last_phase>([&](auto phase) {
      for_reductions<decltype(phase)::value>(
          [&]<class Reduction>(Reduction) { row.results[Reduction::slot] = Reduction::identity; });
    });
#pragma unroll 1
    for (int phase = 0; phase < sweeps; ++phase) {
#pragma unroll 1
      for (int visit = 0; visit < plan_.tiles; ++visit) {
        const bool starts_row = phase == 0 && visit == 0;
        const bool loads = visit > 0 || (starts_row && taken == 0);
        if (loads) {
          // Each phase turns back, and so starts with the tile that is here and those still in L2.
          choose_tile(phase % 2 == 0 ? plan_.tiles - 1 - visit : visit);
          start_loads();
        }
        if (starts_row) fetch_row_inputs(row.cursor, row.inputs);
        if (loads) finish_loads(scratch_.loads, loads_++);
        detail::static_for<0, sweeps>([&](auto known) {
          constexpr std::size_t current = decltype(known)::value;
          if (phase != current) return;
          sweep<current>(row);
          if (visit + 1 == plan_.tiles) join_results<current>(row);
        });
        if (phase == last_phase && plan_.tiles > 1) flush_totals(/*adds=*/done_ > 0);
      }
    }
    const bool leads = row.exists && own_team().thread == 0 && part() == 0;
    if (has_port<F, PortKind::row_output> && leads) finish(row);
  }

  /// `rows` rows of the tile from `first` on, which are one run unless there is just one.
  template <class Port>
  TENSORKIT_DEVICE auto run_of(const Cursor<F>& first, int place, int rows) const {
    return Run(staged<Port>(place), elements_at<typename Port::Stored>(tile_address<Port>(first)),
               column_stride<Port>(), (rows - 1) * ports_[Port::index].pitch + tile_.width);
  }

  TENSORKIT_DEVICE void start_loads() {
    const Cursor<F> first = cursor_at(0);
    for_ports<F, PortKind::input, PortKind::output>([&]<class Port>(Port) {
      const auto address = static_cast<int>(tile_address<Port>(first) % vector_bytes);
      shifts_[Port::index] = ports_[Port::index].one_run ? address : 0;
    });
    release_tiles();
    if (loads_ == 0) await_earlier_kernels();
    for_ports<F, PortKind::input>([&]<class Port>(Port) {
      const TilePort& port = ports_[Port::index];
      if (port.stays && loads_ > 0) return;
      if (port.one_run) {
        return run_of<Port>(first, 0, batch_rows_).load(whole_block(), &scratch_.loads);
      }
#pragma unroll 1
      for (int row = team_index(); row < batch_rows_; row += plan_.teams()) {
        run_of<Port>(cursor_at(row), row, 1).load(own_team(), nullptr);
      }
    });
  }

  TENSORKIT_DEVICE void store_batch() {
    for_ports<F, PortKind::output>([&]<class Port>(Port) {
      if (!ports_[Port::index].one_run) return;
      __syncthreads();
      run_of<Port>(cursor_at(0), 0, batch_rows_).store(whole_block());
    });
  }

  /// Runs one phase on this thread's packs of the tile.
  template <std::size_t Phase>
  TENSORKIT_DEVICE void sweep(Row& row) {
    if (!row.exists) return;
    const bool interleaved = !Dense && plan_.width % pack_size != 0;
    const int pack_step = interleaved ? 1 : pack_size;
    const int lane_step = interleaved ? tile_.packs : 1;
    // Generic addresses, in shared or in global memory.
    Array<std::uint64_t, F::program.port_count> targets{};
    for_ports<F, PortKind::output>([&]<class Port>(Port) {
      targets[Port::index] = ports_[Port::index].one_run
                                 ? reinterpret_cast<std::uintptr_t>(staged<Port>(row.index))
                                 : tile_address<Port>(row.cursor);
    });
    Results gathered{};
    for_reductions<Phase>(
        [&]<class Reduction>(Reduction) { gathered[Reduction::slot] = Reduction::identity; });

    Machine<F, Dense> machine{arguments_.uniforms, row.inputs, first_lanes(1), row.results.items};
    detail::Registers<F, Machine<F, Dense>> registers;
    registers.template run<Phase, detail::Part::uniform>(machine);

    const Share team = own_team();
#pragma unroll 1
    for (int column = team.thread * pack_step; column < tile_.packs * pack_step;
         column += team.threads * pack_step) {
      const Mask present = make_pack(
          [&](int lane) { return Dense || lane == 0 || column < tile_.width - lane * lane_step; });
      // Missing lanes lie within the room that every row has for a whole number of packs.
      const auto lanes_from = [&](auto* elements) {
        return [=](int lane) { return elements + column + lane * lane_step; };
      };
      const auto column_address = [&]<class Port>(Port, std::uint64_t start, int lane) {
        return stepped(start, static_cast<std::uint32_t>(column + lane * lane_step),
                       column_stride<Port>());
      };
      for_ports<F, PortKind::input, PortKind::index>([&]<class Port>(Port port) {
        auto& fetched = detail::slot<Port::index>(row.inputs);
        if constexpr (Port::kind == PortKind::input) {
          fetched = Fetched<Port, Dense>::load(lanes_from(staged<Port>(row.index)));
        } else {
          using T = typename Port::Stored;
          const std::uint64_t first = column_address(port, tile_address<Port>(row.cursor), 0);
          const std::int64_t step = lane_step * column_stride<Port>();
          fetched = make_pack([&](int lane) { return static_cast<T>(first + lane * step); });
        }
      });

      machine.present = present;
      registers.template run<Phase, detail::Part::varying>(machine);
      for_reductions<Phase>([&]<class Reduction>(Reduction join) {
        const Pack<float>& values = detail::slot<Reduction::source>(registers);
        float& held = gathered[Reduction::slot];
        held = join(held, join_lanes(values, present, Reduction::identity, join));
      });
      if constexpr (Phase == last_phase) {
        for_ports<F, PortKind::output, PortKind::total>([&]<class Port>(Port port) {
          using T = typename Port::Stored;
          const auto& values = detail::slot<Port::source>(registers);
          if constexpr (Port::kind == PortKind::output) {
            const auto where = [&](int lane) {
              return reinterpret_cast<BitsOf<T>*>(column_address(port, targets[Port::index], lane));
            };
            store_pack<T, Dense>(where, present, values);
          } else {
            const auto sums = lanes_from(staged<Port>(team_index()));
            const Pack<float> before = RawPack<T, Dense>::load(sums).unpack();
            store_pack<T, Dense>(sums, present,
                                 make_pack([&](int lane) { return before[lane] + values[lane]; }));
          }
        });
      }
    }
    for_reductions<Phase>([&]<class Reduction>(Reduction join) {
      row.results[Reduction::slot] = join(row.results[Reduction::slot], gathered[Reduction::slot]);
    });
  }

  template <std::size_t Phase>
  TENSORKIT_DEVICE void join_results(Row& row) {
    for_reductions<Phase>([&]<class Reduction>(Reduction join) {
      float& result = row.results[Reduction::slot];
      result = join_team(result, Reduction::identity, join, 1, own_team().threads, scratch_.warps);
      if (plan_.part_bits > 0) {
        result = scratch_.parts.join(result, join, 1U << plan_.part_bits, joins_++);
      }
    });
  }

  /// Stores the row outputs, which depend on no column.
  TENSORKIT_DEVICE void finish(Row& row) const {
    auto registers = evaluate(arguments_.uniforms, row.inputs, first_lanes(writes_columns ? 0 : 1),
                              row.results.items);
    for_ports<F, PortKind::row_output>([&]<class Port>(Port) {
      using T = typename Port::Stored;
      *elements_at<T>(row.cursor.addresses[Port::index]) =
          narrow<T>(detail::slot<Port::source>(registers)[0]);
    });
  }

  /// Each team gathers column sums of its own.
  TENSORKIT_DEVICE void clear_totals() const {
    for_ports<F, PortKind::total>([&]<class Port>(Port) {
      const Share team = own_team();
      for (int column = team.thread; column < plan_.tile_width; column += team.threads) {
        staged<Port>(team_index())[column] = 0;
      }
    });
  }

  /// Moves the teams' sums to the block's row of each total.
  TENSORKIT_DEVICE void flush_totals(bool adds) const {
    for_ports<F, PortKind::total>([&]<class Port>(Port) {
      auto* const totals = elements_at<float>(arguments_.ports[Port::index].address) +
                           row_block() * plan_.width + tile_.start;
      const Share block = whole_block();
      __syncthreads();
      for (int column = block.thread; column < tile_.width; column += block.threads) {
        float sum = adds ? widen<float>(totals[column]) : 0.0F;
#pragma unroll 1
        for (int team = 0; team < plan_.teams(); ++team) {
          sum += widen<float>(staged<Port>(team)[column]);
          staged<Port>(team)[column] = 0;
        }
        totals[column] = narrow<float>(sum);
      }
    });
  }

  const Arguments<F>& arguments_;
  const RowPlan& plan_;
  const TilePorts<F>& ports_;
  std::byte* shared_;
  RowScratch& scratch_;
  unsigned loads_ = 0;  // rounds of each mailbox so far
  unsigned joins_ = 0;
  int block_rows_ = 0;
  int done_ = 0;  // rows of this block before the batch
  std::int64_t batch_start_ = 0;
  int batch_rows_ = 0;
  Tile tile_;
  Array<int, F::program.port_count> shifts_{};  // each port's misalignment in this batch
};

template <Formula F, bool Dense>
__global__ void __launch_bounds__(max_row_threads, 2)
    row_kernel(const __grid_constant__ Arguments<F> arguments, const __grid_constant__ RowPlan plan,
               const __grid_constant__ TilePorts<F> ports) {
  extern __shared__ __align__(tile_alignment) uint4 row_tiles[];
  __shared__ RowScratch scratch;
  RowWorker<F, Dense>(arguments, plan, ports, reinterpret_cast<std::byte*>(row_tiles), scratch)
      .run();
}

template <Formula F>
void execute(Context& context, detail::RowKernel<F> /*family*/, const detail::Launch& launch) {
  TilePorts<F> ports;
  const auto* const kernel = reinterpret_cast<const void*>(row_kernel<F, true>);
  const RowPlan plan(context, launch, kernel, ports.items);
  // Tiles form their own packs, so a port's lane stride is here its stride along the row.
  const Arguments<F> arguments(context, launch, launch.operands, Packing::adjacent(plan.width));
  launch_kernel(context, launch.name, plan.dense ? row_kernel<F, true> : row_kernel<F, false>,
                plan.grid(), arguments, plan, ports);
}

}  // namespace tensorkit::cuda
