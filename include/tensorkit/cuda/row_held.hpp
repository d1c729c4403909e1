#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>

#include "tensorkit/cuda/row_phases.hpp"

// The row kernel for rows that fit the registers of a team, whose members each hold a few packs.

namespace tensorkit::cuda {

inline constexpr int held_packs = gpu::packs_in_flight;

/// The kernel steps along a row in 32 bits, which takes fewer instructions.
inline bool fits_registers(std::span<const detail::Operand> operands) {
  const auto steps_far = [](const detail::Operand& operand) {
    return std::abs(operand.layout.strides.back()) * size_of(operand.type) >= position_limit;
  };
  return operands.front().layout.shape.back() <= max_row_threads * held_packs * pack_size &&
         std::none_of(operands.begin(), operands.end(), steps_far);
}

struct HeldPlan {
  TENSORKIT_OUTLINE explicit HeldPlan(const detail::Launch& launch)
      : width(static_cast<int>(launch.operands.front().layout.shape.back())),
        rows(launch.operands.front().layout.shape.count() / width),
        team(static_cast<int>(gpu::row_team(width, launch.kernel->program->has(PortKind::output)))),
        team_bits(std::countr_zero(static_cast<unsigned>(team))),
        packs(static_cast<int>(detail::ceil_div(gpu::packs_of(width), team))),
        threads((std::max<int>)(team, gpu::least_row_threads)),
        block_rows(threads / team) {
    if (launch.kernel->program->has(PortKind::total)) {
      block_rows = static_cast<int>(launch.parameters<detail::RowParameters>().group);
      shared_bytes = static_cast<std::size_t>(threads * packs) * sizeof(Pack<float>);
    }
    for (unsigned port = 0; const detail::Operand& operand : launch.operands) {
      packed |= (gpu::is_packed(operand) ? 1U : 0U) << port++;
    }
  }

  Grid grid() const {
    return {detail::ceil_div(rows, block_rows), threads, shared_bytes, /*starts_early=*/true};
  }

  int width;
  std::int64_t rows;
  int team;
  int team_bits;
  int packs;  ///< A member.
  int threads;
  int block_rows;  ///< With totals a whole group, of which the teams take rows in turn.
  std::size_t shared_bytes = 0;
  unsigned packed = 0;  ///< Bit p: port p moves in whole vectors, if the width allows.
};

/// With `Whole`, the width is a whole number of packs. Otherwise a pack's columns are a warp apart,
/// or a smaller team, so that neighbouring threads touch neighbouring elements.
template <Formula F, bool Whole>
class HeldWorker {
 public:
  TENSORKIT_DEVICE HeldWorker(const Arguments<F>& arguments, const HeldPlan& plan,
                              RowResults<F>* scratch)
      : arguments_(arguments), plan_(plan), scratch_(scratch) {}

  TENSORKIT_DEVICE void run() {
    const std::int64_t first = std::int64_t{blockIdx.x} * plan_.block_rows;
    const int count = static_cast<int>(::min(plan_.rows - first, std::int64_t{plan_.block_rows}));
    int taken = 0;
#pragma unroll 1
    do {
      const int index = taken + team_index();
      row_.cursor = locate(arguments_, arguments_.space.rank - 1, first + ::min(index, count - 1));
      if (taken == 0) await_earlier_kernels();
      taken += plan_.threads >> plan_.team_bits;
      run_row(index < count, has_port<F, PortKind::total> && taken + team_index() < count &&
                                 arguments_.space.rank == 2);
    } while (has_port<F, PortKind::total> && taken < count);
    for_ports<F, PortKind::total>([&](auto port) { this->store_total(port); });
  }

 private:
  using Held = Row<F, Whole>;

  TENSORKIT_DEVICE int member() const { return static_cast<int>(threadIdx.x) & (plan_.team - 1); }
  TENSORKIT_DEVICE int team_index() const {
    return static_cast<int>(threadIdx.x) >> plan_.team_bits;
  }

  TENSORKIT_DEVICE int column(int slot, int lane) const {
    const int in_warp = member() & (warp_size - 1);
    const int first = Whole ? member() * pack_size : (member() - in_warp) * pack_size + in_warp;
    return first + slot * pack_size * plan_.team +
           lane * (Whole ? 1 : ::min(plan_.team, warp_size));
  }

  TENSORKIT_DEVICE Mask present(int slot) const {
    return make_pack([&](int lane) {
      const int deciding = Whole ? 0 : lane;
      return (slot > 0 && deciding == 0) || column(slot, deciding) < plan_.width;
    });
  }

  /// A lane past the end repeats an earlier one. `Packed` says that the port is.
  template <class Port, bool Packed = false>
  TENSORKIT_DEVICE std::uint64_t address(int slot, int lane) const {
    const int deciding = Whole ? 0 : lane;
    const int first = column(slot, deciding);
    const int last = plan_.width - (Whole ? pack_size : 1);
    const int at = (slot > 0 && deciding == 0 ? first : ::min(first, last)) + lane - deciding;
    std::uint64_t result = row_.cursor.addresses[Port::index];
    if (Packed) return result + static_cast<unsigned>(at) * sizeof(typename Port::Stored);
    // The compiler would multiply in 64 bits.
    const auto step = static_cast<int>(arguments_.ports[Port::index].lane_stride);
    asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(result) : "r"(at), "r"(step));
    return result;
  }

  template <class Port, bool Packed>
  TENSORKIT_DEVICE auto lanes_of(int slot) const {
    return [=, this](int lane) {
      return elements_at<typename Port::Stored>(address<Port, Packed>(slot, lane));
    };
  }

  template <class Port>
  TENSORKIT_DEVICE bool is_packed() const {
    return Whole && (plan_.packed >> Port::index & 1U) != 0;
  }

  /// Calls `fn(slot)` for each pack that this member holds, and for the first in any case.
  template <class Fn>
  TENSORKIT_DEVICE void for_slots(Fn fn) const {
#pragma unroll
    for (int slot = 0; slot < held_packs; ++slot) {
      if (slot > 0 && column(slot, 0) >= plan_.width) break;
      fn(slot);
    }
  }

  template <class Port>
  TENSORKIT_DEVICE void load() {
    using T = typename Port::Stored;
    if (!Whole || is_packed<Port>()) {
      return for_slots([&](int slot) {
        detail::slot<Port::index>(held_[slot]) =
            RawPack<T, Whole>::load(lanes_of<Port, Whole>(slot));
      });
    }
    if constexpr (Whole) {
      Array<RawPack<T, false>, held_packs> singles;
      for_slots(
          [&](int slot) { singles[slot] = RawPack<T, false>::load(lanes_of<Port, false>(slot)); });
      for_slots([&](int slot) {
        detail::slot<Port::index>(held_[slot]) = RawPack<T, true>::of(singles[slot].words);
      });
    }
  }

  /// Few threads have room for totals, too few to hide the wait for memory. So this asks for the
  /// team's next row, in a space whose rows are one axis.
  template <class Port>
  TENSORKIT_DEVICE void prefetch() const {
    const std::int64_t ahead =
        (plan_.threads >> plan_.team_bits) * arguments_.ports[Port::index].strides[0];
    if (ahead == 0) return;
    for_slots([&](int slot) {
      asm volatile(
          "prefetch.L2 [%0];" ::"l"(address<Port>(slot, Whole ? 0 : member() % 2 * 2) + ahead));
    });
  }

  TENSORKIT_DEVICE void run_row(bool exists, bool has_next) {
    fetch_row_inputs(row_.cursor, row_.inputs);
    for_ports<F, PortKind::input>([&]<class Port>(Port) { load<Port>(); });
    if (has_next) for_ports<F, PortKind::input>([&]<class Port>(Port) { prefetch<Port>(); });
    row_.clear_results();
    detail::static_for<0, Held::sweeps>([&](auto known) {
      constexpr std::size_t phase = decltype(known)::value;
      if (phase < Held::last_phase || exists) sweep<phase>();
      row_.template join<phase>(plan_.team, scratch_);
    });
    if (exists && member() == 0) row_.finish(arguments_.uniforms);
  }

  template <std::size_t Phase>
  TENSORKIT_DEVICE void sweep() {
    Sweep<F, Whole, Phase> packs(arguments_.uniforms, row_);
    for_slots([&](int slot) {
      for_ports<F, PortKind::input, PortKind::index>([&]<class Port>(Port) {
        auto& in_hand = detail::slot<Port::index>(row_.inputs);
        if constexpr (Port::kind == PortKind::input) {
          in_hand = detail::slot<Port::index>(held_[slot]);
        } else {
          in_hand = make_pack([&](int lane) {
            return static_cast<typename Port::Stored>(address<Port>(slot, lane));
          });
        }
      });
      packs.take(present(slot),
                 [&]<class Port>(Port, const auto& values) { put<Port>(slot, values); });
    });
    packs.end();
  }

  template <class Port, class T = typename Port::Stored>
  TENSORKIT_DEVICE void put(int slot, const Pack<Widened<T>>& values) {
    if constexpr (Port::kind == PortKind::total) {
      Pack<float>& sums = totals_[Port::index][slot];
      sums = make_pack([&](int lane) { return sums[lane] + values[lane]; });
    } else if (!is_packed<Port>()) {
      store_pack<T, false>(lanes_of<Port, false>(slot), present(slot), values);
    } else if (present(slot)[0]) {
      store_pack<T, true>(lanes_of<Port, true>(slot), present(slot), values);
    }
  }

  /// Adds the teams' sums in pairs, into the block's row of the total.
  template <class Port>
  TENSORKIT_DEVICE void store_total(Port /*port*/) const {
    extern __shared__ float team_totals[];
    const int pitch = plan_.packs * pack_size * plan_.team;
    __syncthreads();
    for_slots([&](int slot) {
#pragma unroll
      for (int lane = 0; lane < pack_size; ++lane) {
        team_totals[team_index() * pitch + column(slot, lane)] = totals_[Port::index][slot][lane];
      }
    });
    __syncthreads();
    const int thread = static_cast<int>(threadIdx.x);
#pragma unroll 1
    for (int half = plan_.packs * pack_size * plan_.threads / 2; half >= pitch; half /= 2) {
#pragma unroll 1
      for (int at = thread; at < half; at += plan_.threads)
        team_totals[at] += team_totals[at + half];
      __syncthreads();
    }
    auto* const totals = elements_at<float>(arguments_.ports[Port::index].address) +
                         std::int64_t{blockIdx.x} * plan_.width;
#pragma unroll 1
    for (int at = thread; at < plan_.width; at += plan_.threads) {
      totals[at] = narrow<float>(team_totals[at]);
    }
  }

  const Arguments<F>& arguments_;
  const HeldPlan& plan_;
  RowResults<F>* scratch_;
  Held row_{};
  Array<Inputs<F, Whole>, held_packs> held_;
  Array<Array<Pack<float>, held_packs>, F::program.port_count> totals_{};
};

template <Formula F, bool Whole>
__global__ void __launch_bounds__(max_row_threads)
    held_row_kernel(const __grid_constant__ Arguments<F> arguments,
                    const __grid_constant__ HeldPlan plan) {
  __shared__ RowResults<F> scratch[max_row_threads / warp_size];
  HeldWorker<F, Whole>(arguments, plan, scratch).run();
}

}  // namespace tensorkit::cuda
