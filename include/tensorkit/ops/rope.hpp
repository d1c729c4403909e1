#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/primitives.hpp"
#include "tensorkit/ops/checks.hpp"
#include "tensorkit/ops/create.hpp"
#include "tensorkit/ops/rope_options.hpp"

// Angles are fractions of a turn in fixed point: a 64-bit frequency times a position wraps to the
// exact angle, where f32 would be off by 0.01 at position 131,071.

namespace tensorkit {
namespace detail {

struct RopeAngles {
  /// The frequency is `high` and `low`. `row` chooses among the four positions.
  static constexpr auto apply(Value high, Value low, Value row, Value p0, Value p1, Value p2,
                              Value p3, Value amplitude) {
    const Value position = where(row < 2, where(row == 0, p0, p1), where(row == 2, p2, p3));
    const Value bits = cast<std::uint32_t>(position);
    const Value turn =
        bits * high + primitive<Opcode::multiply_high>(bits, low) - where(position < 0, low, 0);
    const Value angle = cast<float>(cast<std::int32_t>(turn)) * (std::numbers::pi * 0x1p-31);
    return std::array{amplitude * cos(angle), amplitude * sin(angle)};
  }
};

/// Divides a frequency with 60 fraction bits by a factor, into the two words that RopeAngles takes.
struct RopeDivide {
  static constexpr auto apply(Value frequency, Value factor) {
    // Long division in two steps is exact to 48 bits. Outside its range f32 must do.
    const Value divisor = cast<std::int64_t>(factor * 0x1p30);
    const Value exact = ((frequency / divisor) << 18) + ((frequency % divisor) << 18) / divisor;
    const Value rough = cast<std::int64_t>(cast<float>(frequency) * 0x1p-12 / factor);
    const Value quotient = where((factor >= 0x1p-7) & (factor < 0x1p15), exact, rough);
    return std::array{cast<std::uint32_t>(quotient >> 16), cast<std::uint32_t>(quotient << 16)};
  }
};

struct Rotate {
  static constexpr auto apply(Value first, Value second, Value cosine, Value sine, Value sign) {
    return std::array{first * cosine - second * (sine * sign),
                      second * cosine + first * (sine * sign)};
  }
  /// For pairs of neighbours. The table has a column a channel, with the first one's sine negated.
  static constexpr Value apply(Value x, Value cosine, Value sine, Value sign) {
    return x * cosine + primitive<Opcode::swap_pairs>(x) * (sine * sign);
  }
};

/// Rotate for the heads before `heads`; the others are copied.
struct RotateLeading {
  static constexpr auto apply(Value first, Value second, Value cosine, Value sine, Value sign,
                              Value head, Value heads) {
    const auto [a, b] = Rotate::apply(first, second, cosine, sine, sign);
    return std::array{where(head < heads, a, first), where(head < heads, b, second)};
  }
  static constexpr Value apply(Value x, Value cosine, Value sine, Value sign, Value head,
                               Value heads) {
    return where(head < heads, Rotate::apply(x, cosine, sine, sign), x);
  }
};

}  // namespace detail

/// The cosines and sines of some positions. Make one a step, and pass it to every layer's `rope`.
template <Device D>
class RopeTable {
 public:
  /// `positions` is (T) or (B, T), and (4, T) in the modes with sections. Each pair's frequency is
  /// divided by its entry of `factors`, if given.
  RopeTable(const Tensor<std::int32_t, D>& positions, std::int64_t head_width,
            const RopeOptions& options = {}, const Tensor<float, D>& factors = {})
      : head_width_(head_width),
        offset_(options.offset),
        neighbours_(options.mode == RopeMode::normal) {
    const detail::RopeFrequencies frequencies("rope", options, head_width);
    const bool sections = frequencies.has_sections();
    const int rank = positions.rank();
    if (sections ? rank != 2 || positions.shape()[0] != 4 : rank != 1 && rank != 2) {
      detail::fail("rope: positions have shape ", positions.shape(), ", but this mode needs ",
                   sections ? "(4, T)" : "(T) or (B, T)");
    }
    const Shape tokens{sections || rank == 1 ? 1 : positions.shape()[0], positions.shape().back(),
                       1, 1};
    const auto row = [&](int index) {
      return (sections ? positions.slice(0, index, index + 1) : positions).reshape(tokens);
    };
    const Tensor words = frequency_words(positions.device(), frequencies, factors);
    const Shape shape{tokens[0], tokens[1], 1, words.shape().back()};
    cosines_ = empty<float>(positions.device(), shape);
    sines_ = empty<float>(positions.device(), shape);
    detail::map_into<detail::RopeAngles, D, float, float>(
        "rope", {cosines_, sines_}, words.slice(0, 0, 1), words.slice(0, 1, 2),
        words.slice(0, 2, 3), row(0), row(1), row(2), row(3),
        detail::real(frequencies.amplitude()));
  }

  /// Turns `x` forwards (`sign` 1) or backwards (-1), into `y` if given, which is apart from it.
  /// `heads`, if given, is how many heads turn.
  template <FloatElement T, std::integral... Heads>
  Tensor<T, D> turn(std::string_view op, const Tensor<T, D>& x, double sign, Tensor<T, D> y = {},
                    Heads... heads) const {
    using Rotate = std::conditional_t<sizeof...(Heads) == 0, detail::Rotate, detail::RotateLeading>;
    const Shape& table = cosines_.shape();
    if (x.rank() != 4 || (table[0] != 1 && table[0] != x.shape()[0]) || table[1] != x.shape()[1] ||
        x.shape()[3] != head_width_) {
      detail::fail(op, ": x has shape ", x.shape(), ", but must be (B, T, H, D) for positions ",
                   table.axes(table[0] == 1 ? 1 : 0, 2), " and head width ", head_width_);
    }
    if ((... || (std::cmp_less(heads, 0) || std::cmp_greater(heads, x.shape()[2])))) {
      detail::fail(op, ": x of shape ", x.shape(), " does not have ", heads..., " heads to turn");
    }
    if (!y.defined()) y = empty<T>(x.device(), x.shape());
    const std::int64_t middle = offset_ + table[3];
    const std::int64_t end = neighbours_ ? middle : middle + table[3];
    if (neighbours_) {
      detail::map_into<Rotate, D, T>(op, {y.slice(3, offset_, end)}, x.slice(3, offset_, end),
                                     cosines_, sines_, detail::real(sign),
                                     head_numbers(x.shape(), heads)...,
                                     detail::scalar_for<std::int32_t>(op, heads)...);
    } else {
      detail::map_into<Rotate, D, T, T>(
          op, {y.slice(3, offset_, middle), y.slice(3, middle, end)}, x.slice(3, offset_, middle),
          x.slice(3, middle, end), cosines_, sines_, detail::real(sign),
          head_numbers(x.shape(), heads)..., detail::scalar_for<std::int32_t>(op, heads)...);
    }
    if (offset_ > 0) y.slice(3, 0, offset_).assign(x.slice(3, 0, offset_));
    if (end < head_width_) y.slice(3, end, head_width_).assign(x.slice(3, end, head_width_));
    return y;
  }

 private:
  static auto head_numbers(const Shape& shape, std::int64_t /*heads*/) {
    return detail::positions<D>(shape, -2);
  }

  /// For each column of the table: its frequency's high and low word, and its row of positions.
  Tensor<std::uint32_t, D> frequency_words(const D& device,
                                           const detail::RopeFrequencies& frequencies,
                                           const Tensor<float, D>& factors) const {
    const std::int64_t pairs = frequencies.pairs();
    const std::int64_t per_pair = neighbours_ ? 2 : 1;
    const auto columns = static_cast<std::size_t>(pairs * per_pair);
    std::vector<std::int64_t> fixed(columns);
    std::vector<std::uint32_t> words(3 * columns);
    for (std::size_t column = 0; column < columns; ++column) {
      const std::int64_t pair = static_cast<std::int64_t>(column) / per_pair;
      const double turns = frequencies.turns(pair) * (neighbours_ && column % 2 == 0 ? -1 : 1);
      if (!(std::abs(turns) < 8)) {
        detail::fail("rope: these options turn pair ", pair, " by ", std::abs(turns),
                     " turns a position, above the limit of 8");
      }
      fixed[column] = std::llround(turns * 0x1p60);
      words[column] = static_cast<std::uint32_t>(fixed[column] >> 28);
      words[columns + column] = static_cast<std::uint32_t>(fixed[column]) << 4U;
      words[2 * columns + column] = static_cast<std::uint32_t>(frequencies.row(pair));
    }
    const Tensor result = tensor(device, words, {3, columns});
    if (!factors.defined()) return result;
    if (factors.rank() != 1 || factors.size() < pairs) {
      detail::fail("rope: the frequency factors have shape ", factors.shape(), ", but there are ",
                   pairs, " pairs");
    }
    const Shape paired{pairs, per_pair};
    detail::map_into<detail::RopeDivide, D, std::uint32_t, std::uint32_t>(
        "rope", {result.slice(0, 0, 1).reshape(paired), result.slice(0, 1, 2).reshape(paired)},
        tensor(device, fixed, paired), factors.slice(0, 0, pairs).reshape({pairs, 1}));
    return result;
  }

  std::int64_t head_width_;
  std::int64_t offset_;
  bool neighbours_;
  Tensor<float, D> cosines_;  // (1 or B, T, 1, columns), times the amplitude
  Tensor<float, D> sines_;
};

/// Rotary position embedding of `x`, which is (B, T, H, D). Channels that do not turn are copied.
/// With a count of `heads`, only the first so many turn: the queries and keys of a fused QKV.
template <Expression X, class... Heads>
TensorOf<X> rope(const X& x, const RopeTable<DeviceOf<X>>& table, Heads... heads) {
  detail::require_real<ValueOf<X>>();
  return table.turn("rope", eval(x), 1, {}, heads...);
}

/// The gradient of `rope` for x: the opposite turn, at the same amplitude.
template <Expression Dy, class... Heads>
TensorOf<Dy> rope_back(const Dy& dy, const RopeTable<DeviceOf<Dy>>& table, Heads... heads) {
  detail::require_real<ValueOf<Dy>>();
  return table.turn("rope_back", eval(dy), -1, {}, heads...);
}

namespace detail {

template <Expression X, Expression P, Expression... Factors>
RopeTable<DeviceOf<X>> table_for(std::string_view op, const X& x, const P& positions,
                                 const RopeOptions& options, const Factors&... factors) {
  require_device<DeviceOf<X>, P, Factors...>();
  static_assert(std::same_as<ValueOf<P>, std::int32_t>,
                "tensorkit: positions are int32; convert them with cast<std::int32_t>(e)");
  if (x.shape().rank() != 4) fail(op, ": x has shape ", x.shape(), ", but must be (B, T, H, D)");
  return {positions, x.shape().back(), options, factors...};
}

}  // namespace detail

/// With a table made for this one call. The optional last argument is the frequency factors.
template <Expression X, Expression P, class... Factors>
TensorOf<X> rope(const X& x, const P& positions, const RopeOptions& options = {},
                 const Factors&... factors) {
  return rope(x, detail::table_for("rope", x, positions, options, factors...));
}

template <Expression Dy, Expression P, class... Factors>
TensorOf<Dy> rope_back(const Dy& dy, const P& positions, const RopeOptions& options = {},
                       const Factors&... factors) {
  return rope_back(dy, detail::table_for("rope_back", dy, positions, options, factors...));
}

}  // namespace tensorkit
