#pragma once

#include <algorithm>
#include <cstdint>

#include "tensorkit/core/launch.hpp"
#include "tensorkit/gpu/geometry.hpp"
#include "tensorkit/kernels/index.hpp"

// How both GPU back ends spread the kernels of kernels/index.hpp over threads.

namespace tensorkit::gpu {

/// A thread copies `packs_in_flight` pieces of the result, a group's length apart. Pieces are as
/// wide as alignment allows, and are numbered through all rows, so that no width idles threads.
struct GatherGeometry {
  GatherGeometry(const Limits& limits, const detail::Launch& launch) {
    const detail::Operand& table = launch.operands[0];
    const detail::Operand& result = launch.operands[2];
    const std::int64_t size = size_of(table.type);
    const auto step = [&](int axis) {
      return table.layout.shape[axis] > 1 ? table.layout.strides[axis] * size : 0;
    };
    const std::int64_t row_bytes = table.layout.shape[2] * size;
    const bool dense = step(2) == size;
    batch_step = step(0);
    row_step = step(1);
    const std::int64_t bits = static_cast<std::int64_t>(table.address() | result.address()) |
                              batch_step | row_step | row_bytes | 16;
    piece_bytes = dense ? bits & -bits : size;
    piece_step = dense ? piece_bytes : step(2);
    row_pieces = row_bytes / piece_bytes;
    pieces = launch.operands[1].layout.shape.count() * row_pieces;
    groups = ceil_div(pieces, limits.group() * packs_in_flight);
  }

  std::int64_t piece_bytes;
  std::int64_t batch_step;  ///< In bytes, like the next two.
  std::int64_t row_step;
  std::int64_t piece_step;
  std::int64_t row_pieces;
  std::int64_t pieces;
  std::int64_t groups;
};

/// A hit's place in a merged run is the number of hits before it in each of the runs merged, which
/// binary searches find. A team shares those runs out, if there are too few hits to fill the
/// device. Thread t of a group is member `t / group_hits` of the team of hit `t % group_hits`.
struct SortGeometry {
  SortGeometry(const Limits& limits, const detail::Launch& launch) {
    const auto pass = launch.parameters<detail::SortParameters>();
    const std::int64_t count = launch.operands[0].layout.shape[0];
    const std::int64_t useful = ceil_div(pass.merged_run / pass.run, packs_in_flight);
    const std::int64_t wanted = power_of_two_above(ceil_div(limits.resident_threads / 2, count));
    team = (std::min)({useful, wanted, limits.group() / 16});
    group_hits = limits.group() / team;
    groups = ceil_div(count, group_hits);
  }

  std::int64_t team;
  std::int64_t group_hits;
  std::int64_t groups;
};

/// A thread sums pieces, packs or single columns, for one hit or one entry of a level. It takes
/// one, so that a row with many hits is soon done; but with work enough to fill the device many
/// times it takes up to `packs_in_flight`, `row_threads` apart, and shares the look-ups among them.
struct ScatterGeometry {
  ScatterGeometry(const Limits& limits, const detail::Launch& launch)
      : parameters(launch.parameters<detail::ScatterParameters>()),
        levels(launch.operands[0].layout.shape[0]),
        width(launch.operands[0].layout.shape[1]),
        packed(width % pack_size == 0 && is_packed(launch.operands[0]) &&
               is_packed(launch.operands[2])),
        row_threads(packed ? width / pack_size : width) {
    const std::int64_t items = levels.entries(parameters.level);
    if (parameters.level == 0 && items * row_threads >= 6 * limits.resident_threads) {
      thread_pieces = std::clamp<std::int64_t>(row_threads / 8, 1, packs_in_flight);
      row_threads = ceil_div(row_threads, thread_pieces);
    }
    threads = items * row_threads;
    groups = ceil_div(threads, limits.group());
  }

  detail::ScatterParameters parameters;
  detail::HitLevels levels;
  std::int64_t width;
  bool packed;
  std::int64_t row_threads;
  std::int64_t thread_pieces = 1;
  std::int64_t threads;
  std::int64_t groups;
};

/// The number of rows that an int32 can name.
inline std::uint32_t reachable_rows(std::int64_t rows) {
  return static_cast<std::uint32_t>((std::min)(rows, std::int64_t{1} << 31U));
}

}  // namespace tensorkit::gpu
