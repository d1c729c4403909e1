#pragma once

// The planner's view of a problem: blocks of a fixed width in time, to be stacked in memory.

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "tensorkit/core/config.hpp"

namespace tensorkit::detail::planner {

constexpr std::size_t align_up(std::size_t value, std::size_t alignment) {
  return (value + alignment - 1) & ~(alignment - 1);
}

/// A padded piece of memory that is needed from time `first` to time `last`, both included.
struct Block {
  std::size_t bytes = 0;
  std::size_t alignment = 1;
  std::size_t first = 0;
  std::size_t last = 0;
};

/// An index, ordered by a key and then by itself, so that every library sorts alike.
struct Keyed {
  std::size_t key = 0;
  std::size_t index = 0;

  bool operator<(const Keyed& other) const {
    return key != other.key ? key < other.key : index < other.index;
  }
};

/// Blocks whose time is counted in columns. A column is a moment at which a set of blocks is live
/// that no other moment's set contains. Two blocks share a column just when they shared a step, and
/// there are no more columns than blocks, however the steps were numbered.
TENSORKIT_ON_DEMAND
struct Timeline {
  std::vector<Block> blocks;
  std::size_t columns = 0;
  /// The most bytes live at once.
  std::size_t peak = 0;

  explicit Timeline(std::vector<Block> in_steps) : blocks(std::move(in_steps)) {
    const std::size_t count = blocks.size();
    std::vector<Keyed> events(2 * count);  // At one step, starts come before ends.
    for (std::size_t i = 0; i < count; ++i) {
      events[i] = {blocks[i].first, i};
      events[count + i] = {blocks[i].last, count + i};
    }
    std::sort(events.begin(), events.end());

    std::size_t live = 0;
    bool growing = false;
    for (const Keyed& event : events) {
      const bool starts = event.index < count;
      if (starts && !growing) ++columns;
      growing = starts;
      Block& block = blocks[starts ? event.index : event.index - count];
      (starts ? block.first : block.last) = columns - 1;
      live = starts ? live + block.bytes : live - block.bytes;
      peak = (std::max)(peak, live);
    }
  }
};

}  // namespace tensorkit::detail::planner
