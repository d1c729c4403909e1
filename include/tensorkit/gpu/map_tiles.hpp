#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "tensorkit/core/launch.hpp"
#include "tensorkit/expr/program.hpp"
#include "tensorkit/gpu/geometry.hpp"

namespace tensorkit::gpu {

/// How a map with crosswise inputs is cut into tiles of its last two axes, each with one pack for
/// every thread of a group. Neighbouring threads work along a tile's rows. They load the crosswise
/// inputs down its columns, and hand those packs over through shared memory.
struct MapTiles {
  MapTiles(const detail::Launch& launch, std::int64_t group) {
    const Shape& shape = launch.operands.front().layout.shape;
    // Narrower rows lie close enough together as they are.
    if (shape.rank() < 2 || shape.back() <= 16 || shape[-2] < 4) return;
    const std::int64_t row_packs = packs_of(shape.back());
    packs = (std::max)((std::min<std::int64_t>)(power_of_two_above(row_packs), 16),
                       group / power_of_two_above(shape[-2]));
    rows = group / packs;
    down = ceil_div(shape[-2], rows);
    across = ceil_div(row_packs, packs);
    count = shape.axes(0, shape.rank() - 2).count() * down * across;
    if (count * group > 2 * shape.count() / shape.back() * row_packs) return;  // Mostly idle.
    for (std::size_t port = 0; port < launch.kernel->program->input_count; ++port) {
      const detail::Operand& input = launch.operands[port];
      if (input.buffer != nullptr && input.type != DType::i64 && input.layout.is_crosswise() &&
          inputs() < most_packs) {
        crosswise |= 1U << port;
      }
    }
  }

  /// That a thread hands over, of all inputs together.
  static constexpr int most_packs = 4;

  int inputs() const { return std::popcount(crosswise); }

  bool are_used() const { return crosswise != 0; }
  /// Tiles are numbered along the side that has fewer first, so that both neighbours of each, with
  /// which it shares memory lines, are worked on at about the same time.
  bool go_down() const { return down <= across; }

  std::uint32_t crosswise = 0;  ///< A bit a port.
  std::int64_t rows = 1;        ///< Of a tile: a power of two, like its packs.
  std::int64_t packs = 1;
  std::int64_t down = 1;  ///< The tiles along each side.
  std::int64_t across = 1;
  std::int64_t count = 0;
};

}  // namespace tensorkit::gpu
