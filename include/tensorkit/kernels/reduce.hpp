#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/launch.hpp"
#include "tensorkit/core/shape.hpp"
#include "tensorkit/expr/program.hpp"
#include "tensorkit/expr/scalar_ops.hpp"

namespace tensorkit::detail {

struct ReduceParameters {
  int outer_rank = 0;      ///< The leading axes, which are kept.
  bool has_inner = false;  ///< The last axis is kept too.
  /// The first reduced axis is cut into pieces of this many positions, each with results of its
  /// own. When it is the last axis and is cut at all, this is a multiple of 4.
  std::int64_t span = 1;
  float divisor = 1;  ///< f32 sums are divided by this as they are stored.
};

/// Reduces the one result of a Program over some axes of a space, in a fixed order.
///
/// Operands: the Program's inputs, all with the space's shape (not empty), which is
/// [outer axes..., one or more reduced axes..., the inner axis if any]; then the output,
/// contiguous, of shape [outer, pieces, inner]. The output operand's type overrides its port's: it
/// is `Accumulator` for partial results, and the result's type in the last pass.
///
/// Argmax reduces one axis. It works on the keys of `argmax_key`, whose index counts along the
/// whole axis. Values of type i64 are such keys already. An i32 output takes the key's index.
template <Reducer R, Formula F>
struct ReduceKernel {
  static constexpr const Program* program = &F::program;
};

/// The sizes of a reduce launch.
struct ReduceSpace {
  explicit ReduceSpace(const Launch& launch)
      : parameters(launch.parameters<ReduceParameters>()),
        shape(launch.operands.front().layout.shape),
        reduced_end(shape.rank() - (parameters.has_inner ? 1 : 0)),
        outer(launch.operands.back().layout.shape[0]),
        pieces(launch.operands.back().layout.shape[1]),
        inner(launch.operands.back().layout.shape[2]),
        length(shape.axes(parameters.outer_rank, reduced_end).count()),
        piece_length(length / shape[parameters.outer_rank] * parameters.span) {}

  ReduceParameters parameters;
  const Shape& shape;
  int reduced_end;  ///< One past the last reduced axis.
  std::int64_t outer;
  std::int64_t pieces;
  std::int64_t inner;
  std::int64_t length;        ///< Values a result, over all its pieces.
  std::int64_t piece_length;  ///< Values in a full piece.
};

/// What is carried while values of register type T are reduced.
template <Reducer R, Register T>
using Accumulator =
    std::conditional_t<R == Reducer::argmax || (R == Reducer::sum && std::integral<T>),
                       std::int64_t, T>;

/// An i32 that orders as `value` does, with NaN above all else and both zeros equal.
template <Register T>
  requires(sizeof(T) == 4)
TENSORKIT_HOST_DEVICE TENSORKIT_INLINE std::int32_t argmax_rank(T value) {
  const auto bits = bits_as<std::int32_t>(value);
  if constexpr (std::floating_point<T>) {
    const std::int32_t magnitude = bits & 0x7FFFFFFF;
    return magnitude > 0x7F800000 ? 0x7FFFFFFF : bits < 0 ? -magnitude : magnitude;
  } else {
    return std::is_signed_v<T> ? bits : static_cast<std::int32_t>(value ^ 0x80000000U);
  }
}

/// The largest key belongs to the first of the largest values.
TENSORKIT_HOST_DEVICE TENSORKIT_INLINE std::int64_t argmax_key(std::int32_t rank,
                                                               std::uint32_t index) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(rank) << 32U | ~index);
}

TENSORKIT_HOST_DEVICE TENSORKIT_INLINE std::int32_t argmax_index(std::int64_t key) {
  return static_cast<std::int32_t>(~key);
}

/// The opcode that joins two accumulators.
TENSORKIT_HOST_DEVICE constexpr Opcode combiner(Reducer reducer) {
  return reducer == Reducer::sum       ? Opcode::add
         : reducer == Reducer::minimum ? Opcode::minimum
                                       : Opcode::maximum;
}

/// The accumulator that changes nothing when joined.
template <Reducer R, Register A>
inline constexpr A identity = [] {
  using Limits = std::numeric_limits<A>;
  if constexpr (R == Reducer::sum) {
    return A{0};
  } else if constexpr (std::floating_point<A>) {
    return R == Reducer::minimum ? Limits::infinity() : -Limits::infinity();
  } else {
    return R == Reducer::minimum ? (Limits::max)() : Limits::lowest();
  }
}();

}  // namespace tensorkit::detail
