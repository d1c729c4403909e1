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

  __device__ float operator()(float a, float b) const { return is_sum ? a + b : fmaxf(a, b); }
};

/// One thread's part in a block of a row launch. See cuda/row_plan.hpp.
template <Formula F, bool Dense>
class RowWorker {
 public:
  __device__ RowWorker(const Arguments<F>& arguments, const RowPlan& plan,
                       const TilePorts<F>& ports, std::byte* shared, float* scratch)
      : arguments_(arguments), plan_(plan), ports_(ports), shared_(shared), scratch_(scratch) {}

  __device__ __forceinline__ void run() {
    const std::int64_t first = std::int64_t{blockIdx.x} * plan_.block_rows;
    const auto count = static_cast<int>(::min(plan_.rows - first, std::int64_t{plan_.block_rows}));
    clear_totals();
    await_earlier_kernels();
#pragma unroll 1
    for (done_ = 0; done_ < count; done_ += plan_.batch_rows) {
      batch_start_ = first + done_;
      batch_rows_ = ::min(plan_.batch_rows, count - done_);
#pragma unroll 1
      for (int taken = 0; taken < batch_rows_; taken += plan_.teams()) run_row(taken);
      store_batch();
    }
    if (plan_.tiles == 1) flush_totals(tile_at(0), /*adds=*/false);
  }

 private:
  using RowCursor = Cursor<F, std::int64_t>;
  using Results = Array<float, F::program.reduction_count>;

  static constexpr std::size_t last_phase = F::program.last_phase;
  /// With row outputs alone, the last phase need not visit the columns.
  static constexpr bool writes_columns =
      has_port<F, PortKind::output> || has_port<F, PortKind::total>;
  static constexpr int sweeps = last_phase + (writes_columns ? 1 : 0);

  struct Tile {
    std::int64_t start;
    int width;
  };

  struct Row {
    int index;  // in the batch
    bool exists;
    RowCursor cursor;
    Inputs<F, Dense> inputs;
    Results results;
  };

  template <std::size_t Phase, class Fn>
  __device__ __forceinline__ static void for_reductions(Fn fn) {
    detail::static_for<0, F::program.reduction_count>([&](auto slot) {
      using Reduction = ReductionOf<F, decltype(slot)::value>;
      if constexpr (Reduction::phase == Phase) fn(Reduction{});
    });
  }

  __device__ static Share whole_block() {
    return {static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x)};
  }
  __device__ Share own_team() const {
    const int team = 1 << plan_.team_bits;
    return {static_cast<int>(threadIdx.x) & (team - 1), team};
  }
  __device__ int team_index() const { return static_cast<int>(threadIdx.x) >> plan_.team_bits; }

  __device__ RowCursor cursor_at(int row) const {
    return locate(arguments_, arguments_.space.rank - 1, batch_start_ + row);
  }

  __device__ Tile tile_at(int index) const {
    const std::int64_t start = std::int64_t{index} * plan_.tile_width;
    return {start, static_cast<int>(::min(plan_.width - start, std::int64_t{plan_.tile_width}))};
  }

  template <class Port>
  __device__ std::int64_t column_stride() const {
    return Dense && Port::kind == PortKind::output ? 1 : arguments_.ports[Port::index].lane_stride;
  }

  /// Row `row` of a port's room in shared memory.
  template <class Port>
  __device__ auto* staged(int row) const {
    const int origin = ports_[Port::index].offset + shifts_[Port::index];
    return reinterpret_cast<BitsOf<typename Port::Stored>*>(shared_ + origin) +
           row * ports_[Port::index].pitch;
  }

  /// Phases are a run-time loop so that the code which loads a tile stands only once.
  __device__ __forceinline__ void run_row(int taken) {
    Row row{};
    row.index = taken + team_index();
    row.exists = row.index < batch_rows_;
    row.cursor = cursor_at(row.exists ? row.index : 0);
    fetch_row_inputs(arguments_, row.cursor, row.inputs);
    detail::static_for<0, last_phase>([&](auto phase) {
      for_reductions<decltype(phase)::value>(
          [&]<class Reduction>(Reduction) { row.results[Reduction::slot] = Reduction::identity; });
    });
#pragma unroll 1
    for (int phase = 0; phase < sweeps; ++phase) {
#pragma unroll 1
      for (int visit = 0; visit < plan_.tiles; ++visit) {
        // Each phase turns back, and so starts with the tile that is here, and those still in L2.
        const Tile tile = tile_at(phase % 2 == 0 ? plan_.tiles - 1 - visit : visit);
        if (visit > 0 || (phase == 0 && taken == 0)) load_batch(tile);
        detail::static_for<0, sweeps>([&](auto known) {
          constexpr std::size_t current = decltype(known)::value;
          if (phase != current) return;
          sweep<current>(row, tile);
          if (visit + 1 == plan_.tiles) join_results<current>(row);
        });
        if (phase == last_phase && plan_.tiles > 1) flush_totals(tile, /*adds=*/done_ > 0);
      }
    }
    if (has_port<F, PortKind::row_output> && row.exists && own_team().thread == 0) finish(row);
  }

  __device__ __forceinline__ void load_batch(const Tile& tile) {
    __syncthreads();
    const RowCursor start = cursor_at(0);
    for_ports<F, PortKind::input, PortKind::output>([&]<class Port>(Port) {
      const TilePort& port = ports_[Port::index];
      auto* const run = pointer_to<Port>(arguments_, start) + tile.start;
      shifts_[Port::index] = port.one_run ? misalignment(run) : 0;
      if constexpr (Port::kind == PortKind::input) {
        if (port.one_run) {
          const int count = (batch_rows_ - 1) * port.pitch + tile.width;
          return load_run(staged<Port>(0), run, 1, count, whole_block());
        }
        const std::int64_t stride = column_stride<Port>();
#pragma unroll 1
        for (int row = team_index(); row < batch_rows_; row += plan_.teams()) {
          load_run(staged<Port>(row),
                   pointer_to<Port>(arguments_, cursor_at(row)) + tile.start * stride, stride,
                   tile.width, own_team());
        }
      }
    });
    finish_loads();
  }

  __device__ __forceinline__ void store_batch() {
    for_ports<F, PortKind::output>([&]<class Port>(Port) {
      const TilePort& port = ports_[Port::index];
      if (!port.one_run) return;
      __syncthreads();
      store_run(staged<Port>(0), pointer_to<Port>(arguments_, cursor_at(0)),
                (batch_rows_ - 1) * port.pitch + plan_.tile_width, whole_block());
    });
  }

  /// Runs one phase on this thread's packs of one tile of a row.
  template <std::size_t Phase>
  __device__ __forceinline__ void sweep(Row& row, const Tile& tile) {
    if (!row.exists) return;
    const Packing<int> packing(tile.width, !Dense && plan_.width % pack_size != 0);
    Array<void*, F::program.port_count> targets{};
    for_ports<F, PortKind::output>([&]<class Port>(Port) {
      targets[Port::index] =
          ports_[Port::index].one_run
              ? staged<Port>(row.index)
              : pointer_to<Port>(arguments_, row.cursor) + tile.start * column_stride<Port>();
    });
    Results gathered{};
    for_reductions<Phase>(
        [&]<class Reduction>(Reduction) { gathered[Reduction::slot] = Reduction::identity; });

    const Share team = own_team();
#pragma unroll 1
    for (int pack = team.thread; pack < packing.packs; pack += team.threads) {
      const int column = pack * packing.pack_step;
      const int lanes = Dense ? pack_size : packing.lanes(pack);
      fetch_columns(row, tile, column, packing.lane_step, lanes);
      auto registers =
          evaluate<F, Phase>(arguments_.uniforms, row.inputs, lanes, row.results.items);
      for_reductions<Phase>([&]<class Reduction>(Reduction join) {
        const Pack<float>& values = detail::slot<Reduction::source>(registers);
        const auto term =
            make_pack([&](int lane) { return lane < lanes ? values[lane] : Reduction::identity; });
        float& held = gathered[Reduction::slot];
        held = join(held, join(join(term[0], term[1]), join(term[2], term[3])));
      });
      if constexpr (Phase == last_phase) {
        for_ports<F, PortKind::output>([&]<class Port>(Port) {
          using T = typename Port::Stored;
          const std::int64_t stride = column_stride<Port>();
          store_pack<T, Dense>(static_cast<BitsOf<T>*>(targets[Port::index]) + column * stride,
                               packing.lane_step * stride, lanes,
                               detail::slot<Port::source>(registers));
        });
        for_ports<F, PortKind::total>([&]<class Port>(Port) {
          auto* const sums = staged<Port>(team_index()) + column;
          const auto before = RawPack<float, Dense>::load(sums, packing.lane_step, lanes).unpack();
          const Pack<float>& values = detail::slot<Port::source>(registers);
          store_pack<float, Dense>(sums, packing.lane_step, lanes, make_pack([&](int lane) {
                                     return before[lane] + values[lane];
                                   }));
        });
      }
    }
    for_reductions<Phase>([&]<class Reduction>(Reduction join) {
      row.results[Reduction::slot] = join(row.results[Reduction::slot], gathered[Reduction::slot]);
    });
  }

  __device__ __forceinline__ void fetch_columns(Row& row, const Tile& tile, int column,
                                                int lane_step, int lanes) const {
    for_ports<F, PortKind::input>([&]<class Port>(Port) {
      detail::slot<Port::index>(row.inputs) =
          Fetched<Port, Dense>::load(staged<Port>(row.index) + column, lane_step, lanes);
    });
    for_ports<F, PortKind::index>([&]<class Port>(Port) {
      const std::int64_t stride = column_stride<Port>();
      detail::slot<Port::index>(row.inputs) = index_pack<Port>(
          arguments_.ports[Port::index],
          row.cursor.offsets[Port::index] + (tile.start + column) * stride, lane_step * stride);
    });
  }

  template <std::size_t Phase>
  __device__ __forceinline__ void join_results(Row& row) const {
    for_reductions<Phase>([&]<class Reduction>(Reduction join) {
      float& result = row.results[Reduction::slot];
      result = join_team(result, Reduction::identity, join, 1, own_team().threads, scratch_);
    });
  }

  /// Stores the row outputs, which depend on no column.
  __device__ __forceinline__ void finish(Row& row) const {
    auto registers =
        evaluate(arguments_.uniforms, row.inputs, writes_columns ? 0 : 1, row.results.items);
    for_ports<F, PortKind::row_output>([&]<class Port>(Port) {
      *pointer_to<Port>(arguments_, row.cursor) =
          narrow<typename Port::Stored>(detail::slot<Port::source>(registers)[0]);
    });
  }

  /// Each team gathers column sums of its own.
  __device__ __forceinline__ void clear_totals() const {
    for_ports<F, PortKind::total>([&]<class Port>(Port) {
      const Share team = own_team();
      for (int column = team.thread; column < plan_.tile_width; column += team.threads) {
        staged<Port>(team_index())[column] = 0;
      }
    });
  }

  /// Moves the teams' sums to the block's row of each total.
  __device__ __forceinline__ void flush_totals(const Tile& tile, bool adds) const {
    for_ports<F, PortKind::total>([&]<class Port>(Port) {
      auto* const totals = elements_at<float>(arguments_.ports[Port::index].address) +
                           blockIdx.x * plan_.width + tile.start;
      const Share block = whole_block();
      __syncthreads();
      for (int column = block.thread; column < tile.width; column += block.threads) {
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
  float* scratch_;
  int done_ = 0;  // rows of this block before the batch
  std::int64_t batch_start_ = 0;
  int batch_rows_ = 0;
  Array<int, F::program.port_count> shifts_{};  // each port's misalignment in this batch
};

template <Formula F, bool Dense>
__global__ void __launch_bounds__(max_row_threads)
    row_kernel(const __grid_constant__ Arguments<F> arguments, const __grid_constant__ RowPlan plan,
               const __grid_constant__ TilePorts<F> ports) {
  extern __shared__ uint4 row_tiles[];
  __shared__ float scratch[max_row_threads / warp_size];
  RowWorker<F, Dense>(arguments, plan, ports, reinterpret_cast<std::byte*>(row_tiles), scratch)
      .run();
}

template <Formula F>
void execute(Context& context, detail::RowKernel<F> /*family*/, const detail::Launch& launch) {
  TilePorts<F> ports;
  const RowPlan plan(context, launch, ports.items);
  // Tiles form their own packs, so a port's lane stride is here its stride along the row.
  const Arguments<F> arguments(context, launch, launch.operands, {plan.width, false});
  launch_kernel(context, launch.name, plan.dense ? row_kernel<F, true> : row_kernel<F, false>,
                plan.grid(), arguments, plan, ports);
}

}  // namespace tensorkit::cuda
