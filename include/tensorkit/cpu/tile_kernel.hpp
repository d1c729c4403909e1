#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "tensorkit/core/config.hpp"
#include "tensorkit/cpu/lanes.hpp"
#include "tensorkit/cpu/tile.hpp"
#include "tensorkit/cpu/vector_ops.hpp"
#include "tensorkit/expr/unroll.hpp"
#include "tensorkit/kernels/reduce.hpp"

namespace tensorkit::cpu {

using detail::Formula;

/// Runs `F` over a tile, a vector at a time: the only CPU code that is compiled for each Program.
/// The end of a row goes through the same vector code, so no element's bits depend on where it is.
template <Formula F>
class TileMachine {
 public:
  template <Register T>
  using Lanes = cpu::Lanes<T>;

  __attribute__((flatten)) static void run(const Tile& tile) {
    TileMachine machine(tile, std::make_index_sequence<ports>{});
    for (; machine.row_ < tile.rows.size(); ++machine.row_) {
      machine.gather(std::make_index_sequence<last_phase>{});
      machine.finish(std::make_index_sequence<ports - inputs>{});
    }
  }

  template <std::size_t Port>
  TENSORKIT_INLINE auto load() const {
    using T = ElementOf<detail::port_of<F, Port>.type>;
    const Stream& stream = streams_[Port];
    if constexpr (detail::port_of<F, Port>.kind == PortKind::input) {
      const T* const values = stream.template at<const T>(row_, column_);
      if constexpr (last_phase == 0) prefetch_ahead(values);
      return cpu::load(values, count_);
    } else if constexpr (detail::port_of<F, Port>.kind == PortKind::row_input) {
      return splat(static_cast<Widened<T>>(*stream.template at<const T>(row_, 0)));
    } else {
      const std::int64_t first = stream.position(row_, column_);
      if constexpr (sizeof(T) == 8) {
        return each_lane<T>(
            [&](std::size_t l) { return first + static_cast<T>(l) * stream.column_step; });
      } else {
        const Words steps = (Words)lane_numbers() * static_cast<std::uint32_t>(stream.column_step);
        return (Lanes<T>)(steps + static_cast<std::uint32_t>(first));
      }
    }
  }

  template <Register T>
  TENSORKIT_INLINE static Lanes<T> splat(T value) {
    return cpu::splat(value);
  }

  TENSORKIT_INLINE std::uint32_t scalar_word(std::size_t word) const { return tile_.scalars[word]; }
  TENSORKIT_INLINE Floats reduced(std::size_t slot) const { return splat(reduced_[slot]); }

  template <Opcode Op, Register Result, Register First, std::uint32_t Immediate, class... Rest>
  TENSORKIT_INLINE Lanes<Result> apply(const Lanes<First>& a, const Rest&... rest) const {
    if constexpr (Op == Opcode::require) {
      const Ints failed = first_lanes<std::int32_t>(a, count_, 1) == 0;
      if (fold_lanes<std::int32_t>(failed, Join<Opcode::minimum, std::int32_t>{}) != 0)
          [[unlikely]] {
        std::size_t lane = 0;
        while (failed[lane] == 0) ++lane;
        tile_.faults->report({static_cast<detail::Fault>(Immediate), (rest, ...)[lane]});
      }
      return a;
    } else {
      return vector_op<Op, Result, First, Immediate>(a, rest...);
    }
  }

 private:
  static constexpr std::size_t ports = F::program.port_count;
  static constexpr std::size_t inputs = F::program.input_count;
  static constexpr std::size_t last_phase = F::program.last_phase;
  static constexpr std::size_t reductions = F::program.reduction_count;
  /// A row is summed in blocks of this many columns, and then the blocks are, to bound the error.
  static constexpr std::int64_t block_columns = lane_count * 64;

  using Registers = detail::Registers<F, TileMachine>;

  /// Two running values that take turns, so that one addition need not wait for the last.
  struct Running {
    Floats now;
    Floats next;
    Floats earlier_blocks;
  };

  /// The streams are copied so that stores cannot be taken to change them.
  template <std::size_t... Port>
  TENSORKIT_INLINE TileMachine(const Tile& tile, std::index_sequence<Port...> /*unused*/)
      : tile_(tile),
        streams_{tile.streams[Port]...},
        width_(tile.columns.size()),
        past_cache_(tile.past_cache) {}

  TENSORKIT_INLINE void seek(std::int64_t column) {
    column_ = column;
    count_ = lanes_at(column, width_);
  }

  template <std::size_t... Phase>
  TENSORKIT_INLINE void gather(std::index_sequence<Phase...> /*unused*/) {
    (gather_phase<Phase>(), ...);
  }

  template <std::size_t Phase>
  TENSORKIT_INLINE void gather_phase() {
    std::array<Running, reductions> running;
    const auto for_each_reduction = [&](auto fn) {
      detail::static_for<0, reductions>([&](auto slot) {
        constexpr detail::RowReduction reduction = F::program.reductions[slot];
        if constexpr (reduction.phase == Phase) {
          // A maximum may pass over NaN, and so needs one instruction.
          const auto join = [](auto a, auto b) {
            constexpr detail::Reducer reducer =
                F::program.reductions[decltype(slot)::value].reducer;
            return reducer == detail::Reducer::sum ? a + b : (a > b ? a : b);
          };
          fn(slot, running[slot], join, detail::identity<reduction.reducer, float>);
        }
      });
    };
    for_each_reduction([](auto, Running& state, auto, float none) {
      state = {splat(none), splat(none), splat(none)};
    });
    Registers registers;
    registers.template run<Phase, detail::Part::uniform>(*this);
    for (std::int64_t column = 0; column < width_;) {
      for (const std::int64_t end = (std::min)(width_, column + block_columns); column < end;
           column += lane_count) {
        seek(column);
        registers.template run<Phase, detail::Part::varying>(*this);
        for_each_reduction([&](auto slot, Running& state, auto join, float none) {
          Floats value = detail::slot<F::program.reductions[slot].source>(registers);
          if (count_ != lane_count) [[unlikely]]
            value = first_lanes(value, count_, none);
          state.next = std::exchange(state.now, state.next);
          state.next = join(state.next, value);
        });
      }
      for_each_reduction([](auto, Running& state, auto join, float none) {
        state = {splat(none), splat(none), join(state.earlier_blocks, join(state.now, state.next))};
      });
    }
    for_each_reduction([&](auto slot, Running& state, auto join, float) {
      reduced_[slot] = fold_lanes<float>(state.earlier_blocks, join);
    });
  }

  template <std::size_t... Output>
  TENSORKIT_INLINE void finish(std::index_sequence<Output...> /*unused*/) {
    Registers registers;
    count_ = lane_count;
    registers.template run<last_phase, detail::Part::uniform>(*this);
    if constexpr (F::program.has(PortKind::output) || F::program.has(PortKind::total)) {
      for (std::int64_t column = 0; column < width_; column += lane_count) {
        seek(column);
        if constexpr (last_phase > 0) prefetch_next_row(std::make_index_sequence<inputs>{});
        registers.template run<last_phase, detail::Part::varying>(*this);
        (store<inputs + Output, false>(registers), ...);
      }
    }
    (store<inputs + Output, true>(registers), ...);
  }

  /// The last phase reads from the cache, so memory would otherwise stand idle during it.
  template <std::size_t... Port>
  TENSORKIT_INLINE void prefetch_next_row(std::index_sequence<Port...> /*unused*/) const {
    ((detail::port_of<F, Port>.kind == PortKind::input
          ? __builtin_prefetch(streams_[Port].template at<std::byte>(row_ + 1, column_), 0, 2)
          : void()),
     ...);
  }

  template <std::size_t Port, bool PerRow>
  TENSORKIT_INLINE void store([[maybe_unused]] Registers& registers) const {
    constexpr detail::Port port = F::program.ports[Port];
    if constexpr (PerRow == (port.kind == PortKind::row_output)) {
      using T = ElementOf<port.type>;
      auto value = detail::slot<port.source>(registers);
      T* const to = streams_[Port].template at<T>(row_, PerRow ? 0 : column_);
      if constexpr (PerRow) {
        *to = static_cast<T>(value[0]);
      } else {
        // A list's total is stored, for its caller to add up.
        if constexpr (port.kind == PortKind::total && last_phase > 0)
          value += cpu::load(to, count_);
        cpu::store(to, value, count_, (past_cache_ >> Port & 1U) != 0);
      }
    }
  }

  const Tile& tile_;
  std::array<Stream, ports> streams_;
  std::array<float, reductions> reduced_{};
  std::int64_t width_;
  std::uint32_t past_cache_;
  std::int64_t row_ = 0;
  std::int64_t column_ = 0;
  int count_ = lane_count;  // the lanes that hold elements
};

template <Formula F>
inline constexpr auto tile_kernel = &TileMachine<F>::run;

}  // namespace tensorkit::cpu
