#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "tensorkit/cpu/context.hpp"
#include "tensorkit/cpu/fold.hpp"
#include "tensorkit/cpu/tile.hpp"
#include "tensorkit/cpu/tile_kernel.hpp"
#include "tensorkit/kernels/reduce.hpp"

namespace tensorkit::cpu {

/// Runs one reduce launch over values of type T. A plain tensor is folded where it lies. An
/// expression is evaluated a block at a time into the first-level cache, and folded from there.
template <Reducer R, Element T>
class ReduceRun {
 public:
  /// No `prologue` is needed if the Program only loads its one input.
  ReduceRun(const Launch& launch, std::optional<TileKernel> prologue)
      : space_(launch),
        output_(launch.operands.back()),
        tiler_(launch, launch.operands.first(launch.operands.size() - 1), !prologue),
        prologue_(prologue),
        value_port_(launch.operands.size() - 1) {}

  TENSORKIT_OUTLINE void run(Context& context) const {
    const std::int64_t across = ceil_div(space_.inner, most_inner);
    const std::int64_t units = space_.outer * space_.pieces * across;
    const std::int64_t per_task =
        ceil_div(task_elements * 2, space_.piece_length * (std::min)(space_.inner, most_inner));
    context.parallel_for(ceil_div(units, per_task), [&](std::int64_t task) {
      const Interval part = part_of(units, per_task, task);
      if (!space_.parameters.has_inner && space_.length == tiler_.width() &&
          space_.length <= Folder::block_columns && space_.pieces == 1) {
        return fold_short_rows(part);
      }
      for (std::int64_t unit = part.begin; unit < part.end; ++unit) {
        if (!space_.parameters.has_inner) {
          fold_piece(unit);
        } else {
          fold_columns(unit / across, part_of(space_.inner, most_inner, unit % across));
        }
      }
    });
  }

 private:
  using Folder = Fold<R, T>;
  using Carry = typename Folder::Carry;
  using Accumulator = typename Folder::Accumulator;

  static constexpr std::int64_t most_inner = 4096;
  static constexpr std::int64_t batch = 256;

  /// Calls `visit(tile, values)` for blocks of values that cover `rows` by `columns`.
  TENSORKIT_OUTLINE void walk(Interval rows, Interval columns,
                              detail::FunctionRef<void(const Tile&, Stream)> visit) const {
    const auto evaluate = [&](Tile& tile) {
      if (!prologue_) return visit(tile, tile.streams[0]);
      thread_local Scratch scratch;
      T* const values = scratch.get<T>(tile.rows.size() * columns.size());
      tile.streams[value_port_] = stream_of(values, columns.size());
      (*prologue_)(tile);
      visit(tile, tile.streams[value_port_]);
    };
    tiler_.walk(rows, columns, evaluate, prologue_ ? Tiler::staged_elements : 0);
  }

  /// The reduced positions of one piece, counted over the whole space.
  TENSORKIT_OUTLINE Interval positions(std::int64_t result) const {
    const Interval piece = part_of(space_.length, space_.piece_length, result % space_.pieces);
    const std::int64_t start = result / space_.pieces * space_.length;
    return {start + piece.begin, start + piece.end};
  }

  void fold_short_rows(Interval rows) const {
    const std::int64_t width = tiler_.width();
    walk(rows, {0, width}, [&](const Tile& tile, Stream values) {
      std::array<Carry, batch> results;
      for (std::int64_t done = 0; done < tile.rows.size(); done += batch) {
        const std::int64_t count = (std::min)(batch, tile.rows.size() - done);
        for (std::int64_t i = 0; i < count; ++i) {
          results[static_cast<std::size_t>(i)] =
              Folder::row(Folder::none, values.at<const T>(done + i, 0), width, 0);
        }
        write(tile.rows.begin + done, results.data(), count);
      }
    });
  }

  /// A piece is part of one row, or some whole rows.
  void fold_piece(std::int64_t result) const {
    const std::int64_t width = tiler_.width();
    const Interval piece = positions(result);
    const Interval rows{piece.begin / width, ceil_div(piece.end, width)};
    const std::int64_t begin = piece.begin % width;
    const std::int64_t end = piece.end - (rows.end - 1) * width;
    Carry carry = Folder::none;
    for (std::int64_t column = begin; column < end; column += Folder::block_columns) {
      const Interval columns{column, (std::min)(end, column + Folder::block_columns)};
      walk(rows, columns, [&](const Tile& tile, Stream values) {
        for (std::int64_t row = 0; row < tile.rows.size(); ++row) {
          carry = Folder::row(carry, values.at<const T>(row, 0), columns.size(), column);
        }
      });
    }
    write(result, &carry, 1);
  }

  void fold_columns(std::int64_t result, Interval columns) const {
    thread_local Scratch scratch;
    auto* const results = scratch.get<Accumulator>(columns.size());
    std::fill_n(results, columns.size(), detail::identity<R, Accumulator>);
    walk(positions(result), columns, [&](const Tile& tile, Stream values) {
      if constexpr (R == Reducer::argmax && sizeof(T) < 8) {
        Folder::best_keys(results, values, tile.rows.size(), columns.size(),
                          tile.rows.begin % space_.length);
      } else {
        Folder::columns(results, values, tile.rows.size(), columns.size());
      }
    });
    write(result * space_.inner + columns.begin, results, columns.size());
  }

  template <class Value>
  TENSORKIT_OUTLINE void write(std::int64_t first, const Value* values, std::int64_t count) const {
    with_element(output_.type, [&]<Element Out>(Out) {
      if constexpr (FloatElement<Out> == std::floating_point<Value>) {
        Out* const to = output_.host<Out>() + first;
        for (std::int64_t i = 0; i < count; ++i) {
          if constexpr (FloatElement<Out>) {
            to[i] = static_cast<Out>(values[i] / space_.parameters.divisor);
          } else if constexpr (R == Reducer::argmax && sizeof(Out) == 4) {
            to[i] = static_cast<Out>(detail::argmax_index(values[i]));
          } else {
            to[i] = static_cast<Out>(values[i]);
          }
        }
      }
    });
  }

  detail::ReduceSpace space_;
  const Operand& output_;
  Tiler tiler_;
  std::optional<TileKernel> prologue_;
  std::size_t value_port_;
};

template <Formula F>
using PrologueResult = ElementOf<F::program.ports[F::program.input_count].type>;

template <Reducer R, Formula F>
void execute(Context& context, detail::ReduceKernel<R, F> /*unused*/, const Launch& launch) {
  constexpr detail::Port input = F::program.ports[0];
  if constexpr (F::program.length == 1 && input.kind == PortKind::input) {
    ReduceRun<R, ElementOf<input.type>>(launch, std::nullopt).run(context);
  } else {
    ReduceRun<R, PrologueResult<F>>(launch, tile_kernel<F>).run(context);
  }
}

}  // namespace tensorkit::cpu
