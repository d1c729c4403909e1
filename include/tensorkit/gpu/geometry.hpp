#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "tensorkit/core/context.hpp"
#include "tensorkit/core/launch.hpp"
#include "tensorkit/core/shape.hpp"
#include "tensorkit/kernels/reduce.hpp"

// How both GPU back ends spread a launch over threads. A thread works on packs of four elements of
// the last axis, several at a time so that enough loads are in flight. A team is the threads that
// share one result or one row.

namespace tensorkit::gpu {

using detail::ceil_div;

inline constexpr std::int64_t pack_size = 4;
/// Packs that a thread loads before it uses any, and that it keeps in registers of a row.
inline constexpr std::int64_t packs_in_flight = 4;
/// The most packs that one thread of a reduction adds in sequence: this bounds rounding error.
inline constexpr std::int64_t max_serial_packs = 64;

/// What geometry needs to know of a device.
struct Limits {
  std::int64_t max_group = 128;  ///< Threads in one group (a CUDA block): a power of two.
  std::int64_t resident_threads = std::int64_t{1} << 16;  ///< Threads that fill the device.
  /// The ratio between the team sizes of reductions. Where each size is compiled, fewer may pay.
  std::int64_t team_ratio = 2;
  /// A long reduction is cut into pieces enough to fill the device this many times.
  std::int64_t reduce_waves = 2;

  /// The group size where nothing calls for another.
  std::int64_t group() const { return (std::min<std::int64_t>)(max_group, 256); }
};

constexpr std::int64_t power_of_two_above(std::int64_t value) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}

constexpr std::int64_t packs_of(std::int64_t extent) { return ceil_div(extent, pack_size); }

/// Whether each whole pack of a view is one aligned vector in memory.
inline bool is_packed(const detail::Operand& operand) {
  const detail::Layout& layout = operand.layout;
  if (operand.buffer == nullptr || layout.strides.back() != 1) return false;
  for (int axis = 0; axis + 1 < layout.rank(); ++axis) {
    if (layout.shape[axis] != 1 && layout.strides[axis] % pack_size != 0) return false;
  }
  const std::int64_t alignment = (std::min<std::int64_t>)(pack_size * size_of(operand.type), 16);
  return operand.address() % static_cast<std::uint64_t>(alignment) == 0;
}

/// Division by a multiply and a shift: `(mulhi(n, multiplier) + n) >> shift`, for n below 2^31.
struct Divider {
  std::uint32_t divisor = 1;
  std::uint32_t multiplier = 1;
  std::uint32_t shift = 0;

  Divider() = default;
  /// For a divisor in [1, 2^31].
  explicit Divider(std::int64_t by)
      : divisor(static_cast<std::uint32_t>(by)),
        shift(static_cast<std::uint32_t>(std::bit_width(divisor - 1))) {
    const std::uint64_t excess = (std::uint64_t{1} << shift) - divisor;
    multiplier = static_cast<std::uint32_t>((excess << 32U) / divisor + 1);
  }
};

/// With an inner axis, this many neighbouring threads take neighbouring packs of it. A reduction
/// too small to fill the device takes fewer, and so has more groups, each with less to do.
inline std::int64_t reduce_columns(const Limits& limits, const detail::ReduceExtents& extents) {
  const std::int64_t packs = packs_of(extents.inner);
  std::int64_t columns = (std::min<std::int64_t>)(power_of_two_above(packs), 32);
  if (extents.outer * extents.length * packs > limits.resident_threads * packs_in_flight) {
    return columns;
  }
  while (columns > 2 && limits.group() / columns * packs_in_flight < extents.length) columns /= 2;
  return columns;
}

inline std::int64_t reduce_piece(const Limits& limits, const detail::ReduceExtents& extents) {
  const bool by_column = extents.inner > 1;
  const std::int64_t team = limits.group() / reduce_columns(limits, extents);
  // Values of one result that a full team covers with one pack a thread.
  const std::int64_t step = team * (by_column ? 1 : pack_size);
  const std::int64_t threads = extents.outer * packs_of(extents.inner) * team;
  // A second pass costs about as much as this many rounds of loads.
  if (extents.length <= step * packs_in_flight * 4) return extents.length;
  const std::int64_t wanted = ceil_div(limits.resident_threads * limits.reduce_waves, threads);
  if (wanted <= 2 && extents.length <= step * max_serial_packs) return extents.length;
  const std::int64_t packs = ceil_div(extents.length, wanted * step);
  return step *
         std::clamp(detail::round_up(packs, packs_in_flight), packs_in_flight, max_serial_packs);
}

/// Thread t of a group serves column `t % columns` as member `t / columns % team` of team
/// `t / (columns * team)`. Teams are numbered over [outer, pieces, column_blocks].
struct ReduceGeometry {
  ReduceGeometry(const Limits& limits, const detail::ReduceSpace& space)
      : group(limits.group()),
        columns(reduce_columns(limits, {space.outer, space.length, space.inner})),
        column_blocks(ceil_div(packs_of(space.inner), columns)) {
    if (space.parameters.has_inner) {
      steps = space.length;
      piece_steps = space.piece_length;
    } else {
      const std::int64_t width = space.shape.back();
      steps = space.length / width * packs_of(width);
      const bool cuts_last_axis = space.parameters.outer_rank + 1 == space.shape.rank();
      piece_steps = cuts_last_axis ? packs_of(space.piece_length)
                                   : space.piece_length / width * packs_of(width);
    }
    while (team * packs_in_flight < piece_steps && team < group) team *= limits.team_ratio;
    team = (std::min)(team, group / columns);
    teams = space.outer * space.pieces * column_blocks;
    // Joining costs a thread as much as several packs, so a full device takes smaller teams.
    while (team * columns > 8 && team >= limits.team_ratio &&
           piece_steps <= team * packs_in_flight * 2 &&
           teams * team * columns >= limits.resident_threads * limits.team_ratio) {
      team /= limits.team_ratio;
    }
    groups = ceil_div(teams, group / (columns * team));
  }

  std::int64_t group;
  std::int64_t columns;
  std::int64_t column_blocks;
  /// The packs of one result: positions of the reduced axes, the last counted in packs unless
  /// there is an inner axis.
  std::int64_t steps = 0;
  std::int64_t piece_steps = 0;
  std::int64_t team = 1;
  std::int64_t teams = 0;
  std::int64_t groups = 0;
};

/// Narrow rows share a group of this many threads.
inline constexpr std::int64_t least_row_threads = 128;

/// The threads that hold a row, up to `packs` packs each. Small teams spend the least on joining,
/// but their stores fill only parts of memory lines.
inline std::int64_t row_team(std::int64_t width, bool stores_columns,
                             std::int64_t packs = packs_in_flight) {
  const std::int64_t least = !stores_columns ? 1 : width % pack_size == 0 && width < 64 ? 4 : 8;
  return power_of_two_above(
      (std::max)(ceil_div(packs_of(width), packs), (std::min)(packs_of(width), least)));
}

/// The rows of one group of threads, where column totals are gathered: enough that its sums are
/// small beside its inputs, unless the device would then stand half idle.
inline std::int64_t row_group(const Limits& limits, std::int64_t rows, std::int64_t width) {
  constexpr std::int64_t most_turns = 16;
  const std::int64_t team = (std::min)(row_team(width, true), limits.max_group / 2);
  const std::int64_t teams = ceil_div(least_row_threads, team);
  if (rows <= 2 * teams) return rows;  // A second turn is quicker than adding two groups' sums.
  return teams * (std::min)(ceil_div(rows * team, limits.resident_threads / 4), most_turns);
}

}  // namespace tensorkit::gpu
