#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "tensorkit/cpu/lanes.hpp"
#include "tensorkit/cpu/tile.hpp"
#include "tensorkit/cpu/vector_ops.hpp"
#include "tensorkit/kernels/reduce.hpp"

namespace tensorkit::cpu {

using detail::Reducer;

/// Reduces blocks of stored elements of type T, along their rows or down their columns.
template <Reducer R, Element T>
class Fold {
 public:
  using Wide = Widened<T>;
  using Accumulator = detail::Accumulator<R, Wide>;
  /// What is carried from block to block along a row.
  using Carry = std::conditional_t<R == Reducer::sum && FloatElement<T>, double, Accumulator>;

  static constexpr Carry none = detail::identity<R, Accumulator>;
  /// The most columns of a block, which bounds the additions in f32 that follow one another.
  static constexpr std::int64_t block_columns = lane_count * 128;

  static Carry join(Carry a, Carry b) {
    if constexpr (std::same_as<Carry, double>) {
      return a + b;
    } else {
      return detail::scalar_op<combiner(R), Carry>(a, b);
    }
  }

  /// `carry` joined with `count` values, the first of which is at `column` of its row.
  TENSORKIT_INLINE static Carry row(Carry carry, const T* values, std::int64_t count,
                                    [[maybe_unused]] std::int64_t column) {
    if constexpr (sizeof(T) == 8) {
      for (std::int64_t i = 0; i < count; ++i) carry = join(carry, values[i]);
      return carry;
    } else if constexpr (R == Reducer::argmax) {
      return best_key(carry, values, count, column);
    } else if constexpr (std::same_as<Accumulator, std::int64_t>) {
      return join(carry, exact_sum(values, count));
    } else {
      return join(carry, across<combiner(R), Wide>(count, detail::identity<R, Wide>,
                                                   [values](std::int64_t at, int lanes) {
                                                     return read(values + at, lanes);
                                                   }));
    }
  }

  /// Joins `rows` rows of `block` into one accumulator a column.
  static void columns(Accumulator* results, const Stream& block, std::int64_t rows,
                      std::int64_t width) {
    const auto join_lanes = [](const auto& a, const auto& b) {
      return vector_op<combiner(R), Accumulator, Accumulator>(a, b);
    };
    for (std::int64_t row = 0; row < rows;) {
      const bool four = row + 4 <= rows;
      for (std::int64_t column = 0; column < width; column += lane_count) {
        const int lanes = lanes_at(column, width);
        const auto values = [&](std::int64_t below) {
          const auto loaded = read(block.at<const T>(row + below, column), lanes);
          if constexpr (std::same_as<Wide, Accumulator>) {
            return loaded;
          } else {
            return vector_op<Opcode::convert, Accumulator, Wide>(loaded);
          }
        };
        auto joined = values(0);
        if (four)
          joined = join_lanes(join_lanes(joined, values(1)), join_lanes(values(2), values(3)));
        store(results + column, join_lanes(load(results + column, lanes), joined), lanes);
      }
      row += four ? 4 : 1;
    }
  }

  /// The same for argmax. The block's first row is at position `first` of the reduced axis.
  static void best_keys(std::int64_t* keys, const Stream& block, std::int64_t rows,
                        std::int64_t width, std::int64_t first) {
    constexpr std::int64_t rows_at_once = 16;
    for (std::int64_t done = 0; done < rows; done += rows_at_once) {
      const auto count = static_cast<std::int32_t>((std::min)(rows - done, rows_at_once));
      for (std::int64_t column = 0; column < width; column += lane_count) {
        const int lanes = lanes_at(column, width);
        Ints top = splat(std::numeric_limits<std::int32_t>::lowest());
        Ints place{};
        for (std::int32_t row = 0; row < count; ++row) {
          const Ints rank = ranks(read(block.at<const T>(done + row, column), lanes));
          place = choose(rank > top, splat(row), place);
          top = choose(rank > top, rank, top);
        }
        for (int lane = 0; lane < lanes; ++lane) {
          const auto index = static_cast<std::uint32_t>(first + done + place[lane]);
          keys[column + lane] = join(keys[column + lane], detail::argmax_key(top[lane], index));
        }
      }
    }
  }

 private:
  TENSORKIT_INLINE static Lanes<Wide> read(const T* values, int lanes) {
    prefetch_ahead(values);
    return load(values, lanes);
  }

  /// Joins the vectors `at(position, lanes)` that cover `count` values, and then their lanes.
  template <Opcode Op, Register V, class At>
  TENSORKIT_INLINE static V across(std::int64_t count, V neutral, At at) {
    constexpr Join<Op, V> join_lanes;
    constexpr std::int64_t step = lane_count;
    Lanes<V> total = splat(neutral);
    std::int64_t i = 0;
    for (; i + 4 * step <= count; i += 4 * step) {
      const Lanes<V> low = join_lanes(at(i, step), at(i + step, step));
      const Lanes<V> high = join_lanes(at(i + 2 * step, step), at(i + 3 * step, step));
      total = join_lanes(total, join_lanes(low, high));
    }
    for (; i < count; i += step) {
      const int lanes = lanes_at(i, count);
      total = join_lanes(total, first_lanes<V>(at(i, lanes), lanes, neutral));
    }
    return fold_lanes<V>(total, join_lanes);
  }

  /// The upper halves of a block's values cannot overflow 32 bits, and they tell how often the
  /// plain sum wrapped.
  TENSORKIT_INLINE static std::int64_t exact_sum(const T* values, std::int64_t count) {
    Lanes<Wide> upper{};
    const std::uint32_t wrapped =
        across<Opcode::add, std::uint32_t>(count, 0, [&](std::int64_t at, int lanes) {
          const Lanes<Wide> loaded = read(values + at, lanes);
          upper += loaded >> 16;
          return (Words)loaded;
        });
    const std::int64_t high =
        std::int64_t{fold_lanes<Wide>(upper, Join<Opcode::add, Wide>{})} * 65536;
    return high + static_cast<std::uint32_t>(wrapped - static_cast<std::uint32_t>(high));
  }

  /// detail::argmax_rank, on a vector.
  TENSORKIT_INLINE static Ints ranks(const Lanes<Wide>& values) {
    const auto bits = (Ints)values;
    if constexpr (std::floating_point<Wide>) {
      const Ints magnitude = bits & 0x7FFFFFFF;
      return magnitude > 0x7F800000 ? splat(0x7FFFFFFF) : (bits < 0 ? -magnitude : magnitude);
    } else {
      return std::is_signed_v<Wide> ? bits : (Ints)((Words)values ^ 0x80000000U);
    }
  }

  /// Finds the largest rank, and looks for its position only if it beats `carry`.
  TENSORKIT_INLINE static std::int64_t best_key(std::int64_t carry, const T* values,
                                                std::int64_t count, std::int64_t column) {
    using Limits = std::numeric_limits<std::int32_t>;
    const auto at = [values](std::int64_t i, int lanes) { return ranks(read(values + i, lanes)); };
    const std::int32_t top = across<Opcode::maximum>(count, Limits::lowest(), at);
    const auto first = static_cast<std::uint32_t>(column);
    if (detail::argmax_key(top, first) < carry) return carry;
    for (std::int64_t i = 0;; i += lane_count) {
      const int lane = find_lane(at(i, lanes_at(i, count)), top);
      if (lane < lane_count)
        return detail::argmax_key(top, first + static_cast<std::uint32_t>(i + lane));
    }
  }
};

}  // namespace tensorkit::cpu
