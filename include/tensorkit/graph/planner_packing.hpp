#pragma once

// Offsets for blocks. One pass builds a skyline from the bottom up: on each hollow it sets the most
// urgent block that fits, and fills the hollow in if none does. At first a block is as urgent as
// the columns it crosses are full, since a gap left there raises the top. Each later pass favours
// the blocks that stuck out in the one before.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tensorkit/core/config.hpp"
#include "tensorkit/graph/planner_blocks.hpp"
#include "tensorkit/graph/planner_index.hpp"

namespace tensorkit::detail::planner {

struct Position {
  std::size_t chunk = 0;
  std::size_t offset = 0;
  /// Where the block would end if the chunks were laid end to end.
  std::size_t top = 0;
};

struct Packing {
  std::vector<Position> positions{};
  std::vector<std::size_t> chunk_bytes{};
  std::size_t bytes = 0;
};

/// The top of the memory used in each column, with a cursor on one ledge.
TENSORKIT_ON_DEMAND
class Skyline {
 public:
  explicit Skyline(std::size_t columns) : current_{0, columns - 1, 0} {}

  /// Moves downhill to a ledge that is lower than its neighbours. Hollows compete for no block, so
  /// any one will do, and the walk takes constant time on average.
  const Ledge& find_hollow() {
    while (descend(left_, right_) || descend(right_, left_)) {
    }
    return current_;
  }

  /// Sets a block on the hollow, reaching up to `top`.
  void place(const Block& block, std::size_t top) {
    const Ledge hollow = current_;
    if (block.first > hollow.first) left_.push_back({hollow.first, block.first - 1, hollow.level});
    if (block.last < hollow.last) right_.push_back({block.last + 1, hollow.last, hollow.level});
    current_ = {block.first, block.last, top};
  }

  /// Raises the hollow to its lower neighbour. False if it has none: the skyline is flat.
  bool fill_in() {
    const auto level = [](const auto& side) { return side.empty() ? SIZE_MAX : side.back().level; };
    if (left_.empty() && right_.empty()) return false;
    current_.level = (std::min)(level(left_), level(right_));
    return true;
  }

 private:
  /// Steps onto the next ledge if it is lower, or joins it if it is level.
  bool descend(std::vector<Ledge>& ahead, std::vector<Ledge>& behind) {
    if (ahead.empty() || ahead.back().level > current_.level) return false;
    const Ledge next = ahead.back();
    ahead.pop_back();
    if (next.level < current_.level) {
      behind.push_back(current_);
      current_ = next;
    } else {
      current_.first = (std::min)(current_.first, next.first);
      current_.last = (std::max)(current_.last, next.last);
    }
    return true;
  }

  Ledge current_;
  std::vector<Ledge> left_;  // The nearest ledge is last, on both sides.
  std::vector<Ledge> right_;
};

/// Places every waiting block, opening a chunk whenever none fits under the ceiling any more.
TENSORKIT_ON_DEMAND
Packing pack_once(const Timeline<>& timeline, WaitingBlocks<>& waiting, std::size_t ceiling) {
  Packing packing{.positions = std::vector<Position>(timeline.blocks.size())};
  while (!waiting.empty()) {
    Skyline<> skyline(timeline.columns);
    std::size_t height = 0;
    while (!waiting.empty()) {
      const Ledge& hollow = skyline.find_hollow();
      const std::size_t index = waiting.take(hollow, ceiling);
      if (index == WaitingBlocks<>::none) {
        if (skyline.fill_in()) continue;
        break;
      }
      const Block& block = timeline.blocks[index];
      const std::size_t offset = align_up(hollow.level, block.alignment);
      const std::size_t top = offset + block.bytes;
      packing.positions[index] = {packing.chunk_bytes.size(), offset, packing.bytes + top};
      skyline.place(block, top);
      height = (std::max)(height, top);
    }
    packing.chunk_bytes.push_back(height);
    packing.bytes += height;
  }
  return packing;
}

/// For each block, the sum over its columns of (live bytes / peak) to the eighth power. Sums are
/// of integers, so that a compiler's fused multiply-adds cannot change a plan.
TENSORKIT_ON_DEMAND
std::vector<double> initial_urgency(const Timeline<>& timeline) {
  std::vector<std::size_t> change(timeline.columns + 1);  // Modular: the running sum is exact.
  for (const Block& block : timeline.blocks) {
    change[block.first] += block.bytes;
    change[block.last + 1] -= block.bytes;
  }
  std::vector<std::uint64_t> before(timeline.columns + 1);
  std::size_t live = 0;
  for (std::size_t column = 0; column < timeline.columns; ++column) {
    live += change[column];
    double fullness = static_cast<double>(live) / static_cast<double>(timeline.peak);
    for (int squarings = 0; squarings < 3; ++squarings) fullness *= fullness;
    before[column + 1] = before[column] + 1 + static_cast<std::uint64_t>(fullness * 0x1p20);
  }
  std::vector<double> urgency;
  urgency.reserve(timeline.blocks.size());
  for (const Block& block : timeline.blocks) {
    urgency.push_back(static_cast<double>(before[block.last + 1] - before[block.first]));
  }
  return urgency;
}

/// The smallest of several packings. No block may be empty or larger than `ceiling`.
TENSORKIT_ON_DEMAND
Packing pack(const Timeline<>& timeline, std::size_t ceiling) {
  // Small problems get more passes: they are cheap, and one misplaced block weighs more in them.
  constexpr std::size_t placements = 100'000;
  constexpr std::size_t fewest_passes = 4;
  constexpr std::size_t most_passes = 300;
  const std::size_t count = timeline.blocks.size();
  if (count == 0) return {};
  const std::size_t passes = std::clamp(placements / count, fewest_passes, most_passes);
  const std::size_t good_enough = timeline.peak + timeline.peak / 512;

  WaitingBlocks<> waiting(timeline.blocks);
  std::vector<double> urgency = initial_urgency(timeline);
  Packing best{.bytes = SIZE_MAX};
  std::uint32_t noise = 1;  // Uneven favours keep the passes from going round in a circle.
  for (std::size_t pass = 0; pass < passes && best.bytes > good_enough; ++pass) {
    waiting.refill(urgency);
    const Packing packing = pack_once(timeline, waiting, ceiling);
    if (packing.bytes < best.bytes) best = packing;
    const std::size_t too_high = timeline.peak + (best.bytes - timeline.peak) / 2;
    for (std::size_t i = 0; i < count; ++i) {
      if (packing.positions[i].top <= too_high) continue;
      noise = noise * 1664525U + 1013904223U;
      urgency[i] *= 1 + (noise >> 22) * 0x1p-11;  // By 1 to 1.5.
    }
  }
  return best;
}

}  // namespace tensorkit::detail::planner
