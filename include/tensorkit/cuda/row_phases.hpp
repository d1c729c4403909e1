#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorkit/cuda/space.hpp"
#include "tensorkit/cuda/team.hpp"
#include "tensorkit/kernels/reduce.hpp"
#include "tensorkit/kernels/row.hpp"

// What both row kernels do with a Program: take a thread's packs through one phase of it.

namespace tensorkit::cuda {

inline constexpr int max_row_threads = 512;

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

/// Calls `fn(ReductionOf<F, i>{})` for each reduction i that `Phase` gathers.
template <Formula F, std::size_t Phase, class Fn>
TENSORKIT_DEVICE void for_reductions(Fn fn) {
  detail::static_for<0, F::program.reduction_count>([&](auto slot) {
    using Reduction = ReductionOf<F, decltype(slot)::value>;
    if constexpr (Reduction::phase == Phase) fn(Reduction{});
  });
}

template <Formula F>
using RowResults = Array<float, F::program.reduction_count>;

/// Joins all that a phase has gathered, so that its reductions share their barriers.
template <Formula F, std::size_t Phase>
struct JoinPhase {
  TENSORKIT_DEVICE RowResults<F> operator()(RowResults<F> a, const RowResults<F>& b) const {
    for_reductions<F, Phase>([&]<class Reduction>(Reduction join) {
      a[Reduction::slot] = join(a[Reduction::slot], b[Reduction::slot]);
    });
    return a;
  }

  TENSORKIT_DEVICE friend RowResults<F> from_partner(RowResults<F> own, int distance,
                                                     JoinPhase /*join*/) {
    for_reductions<F, Phase>([&]<class Reduction>(Reduction join) {
      own[Reduction::slot] = from_partner(own[Reduction::slot], distance, join);
    });
    return own;
  }
};

/// One thread's view of the row that its team works on.
template <Formula F, bool Dense>
struct Row {
  static constexpr std::size_t last_phase = F::program.last_phase;
  /// With row outputs alone, the last phase need not visit the columns.
  static constexpr bool writes_columns =
      has_port<F, PortKind::output> || has_port<F, PortKind::total>;
  static constexpr std::size_t sweeps = last_phase + (writes_columns ? 1 : 0);

  TENSORKIT_DEVICE void clear_results() {
    detail::static_for<0, F::program.reduction_count>([&](auto slot) {
      results[decltype(slot)::value] = ReductionOf<F, decltype(slot)::value>::identity;
    });
  }

  /// The whole block calls this. `scratch` has an entry for each warp.
  template <std::size_t Phase>
  TENSORKIT_DEVICE void join(int team, RowResults<F>* scratch) {
    if constexpr (Phase < last_phase) {
      const RowResults<F> joined = join_team(results, JoinPhase<F, Phase>{}, 1, team, scratch);
      for_reductions<F, Phase>(
          [&]<class Reduction>(Reduction) { results[Reduction::slot] = joined[Reduction::slot]; });
    }
  }

  /// Stores the row outputs, which depend on no column. For one thread of the team.
  TENSORKIT_DEVICE void finish(const Uniforms<F>& uniforms) {
    if constexpr (has_port<F, PortKind::row_output>) {
      auto registers =
          evaluate(uniforms, inputs, first_lanes(writes_columns ? 0 : 1), results.items);
      for_ports<F, PortKind::row_output>([&]<class Port>(Port) {
        using T = typename Port::Stored;
        *elements_at<T>(cursor.addresses[Port::index]) =
            narrow<T>(detail::slot<Port::source>(registers)[0]);
      });
    }
  }

  Cursor<F> cursor;
  Inputs<F, Dense> inputs;  ///< The row's own, and the pack in hand.
  RowResults<F> results;    ///< This thread's share of them, until the team has joined those.
};

/// Runs one phase on some packs of a row, and then adds what they gave to the row's results.
template <Formula F, bool Dense, std::size_t Phase>
class Sweep {
 public:
  TENSORKIT_DEVICE Sweep(const Uniforms<F>& uniforms, Row<F, Dense>& row)
      : row_(row), machine_{uniforms, row.inputs, first_lanes(1), row.results.items} {
    for_reductions<F, Phase>(
        [&]<class Reduction>(Reduction) { gathered_[Reduction::slot] = Reduction::identity; });
    registers_.template run<Phase, detail::Part::uniform>(machine_);
  }

  /// Takes the pack in hand. In the last phase, calls `put(port, values)` for each result of it.
  template <class Put>
  TENSORKIT_DEVICE void take(const Mask& present, Put put) {
    machine_.present = present;
    registers_.template run<Phase, detail::Part::varying>(machine_);
    for_reductions<F, Phase>([&]<class Reduction>(Reduction join) {
      const Pack<float>& values = detail::slot<Reduction::source>(registers_);
      float& held = gathered_[Reduction::slot];
      held = join(held, join_lanes(values, present, Reduction::identity, join));
    });
    if constexpr (Phase == Row<F, Dense>::last_phase) {
      for_ports<F, PortKind::output, PortKind::total>(
          [&]<class Port>(Port port) { put(port, detail::slot<Port::source>(registers_)); });
    }
  }

  TENSORKIT_DEVICE void end() { row_.results = JoinPhase<F, Phase>{}(row_.results, gathered_); }

 private:
  Row<F, Dense>& row_;
  Machine<F, Dense> machine_;
  detail::Registers<F, Machine<F, Dense>> registers_;
  RowResults<F> gathered_{};
};

}  // namespace tensorkit::cuda
