#pragma once

// The choice of the blocks that get the fast tier.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <utility>
#include <vector>

#include "tensorkit/core/config.hpp"
#include "tensorkit/graph/planner_blocks.hpp"
#include "tensorkit/graph/planner_packing.hpp"

namespace tensorkit::detail::planner {

/// The bytes live in each column, as a segment tree. Its recursion is as deep as the tree.
TENSORKIT_ON_DEMAND
class Load {
 public:
  explicit Load(std::size_t columns) : width_(std::bit_ceil(columns)), nodes_(2 * width_) {}

  void add(const Block& block) { add(block, 1, 0, width_); }

  /// The most bytes live in any of the block's columns.
  [[nodiscard]] std::size_t peak(const Block& block) const { return peak(block, 1, 0, width_); }

 private:
  struct Node {
    std::size_t throughout = 0;  ///< Added to all of the node's columns at once.
    std::size_t peak = 0;        ///< Counts this node and those below it.
  };

  void add(const Block& block, std::size_t node, std::size_t begin, std::size_t width) {
    if (block.last < begin || block.first >= begin + width) return;
    if (block.first <= begin && block.last >= begin + width - 1) {
      nodes_[node].throughout += block.bytes;
      nodes_[node].peak += block.bytes;
      return;
    }
    add(block, 2 * node, begin, width / 2);
    add(block, 2 * node + 1, begin + width / 2, width / 2);
    nodes_[node].peak =
        nodes_[node].throughout + (std::max)(nodes_[2 * node].peak, nodes_[2 * node + 1].peak);
  }

  [[nodiscard]] std::size_t peak(const Block& block, std::size_t node, std::size_t begin,
                                 std::size_t width) const {
    if (block.last < begin || block.first >= begin + width) return 0;
    if (block.first <= begin && block.last >= begin + width - 1) return nodes_[node].peak;
    return nodes_[node].throughout +
           (std::max)(peak(block, 2 * node, begin, width / 2),
                      peak(block, 2 * node + 1, begin + width / 2, width / 2));
  }

  std::size_t width_;
  std::vector<Node> nodes_;
};

/// Some of a timeline's blocks, packed. Positions are in the order of `members`.
struct Pool {
  std::vector<std::size_t> members{};
  std::size_t peak = 0;
  Packing packing{};
};

TENSORKIT_ON_DEMAND
Pool pack_pool(const Timeline<>& all, std::vector<std::size_t> members, std::size_t ceiling) {
  std::vector<Block> blocks;
  blocks.reserve(members.size());
  for (const std::size_t index : members) blocks.push_back(all.blocks[index]);
  const Timeline<> timeline(std::move(blocks));
  return {std::move(members), timeline.peak, pack(timeline, ceiling)};
}

/// Takes blocks in the given order while their live bytes stay within `budget`. A block that has
/// its columns to itself leaves no gap, so it may use the whole capacity.
TENSORKIT_ON_DEMAND
std::vector<std::size_t> admit(const Timeline<>& all, const std::vector<std::size_t>& order,
                               std::size_t budget, std::size_t capacity) {
  Load<> load(all.columns);
  std::vector<std::size_t> admitted;
  for (const std::size_t index : order) {
    const Block& block = all.blocks[index];
    const std::size_t others = load.peak(block);
    if (others + block.bytes > (others == 0 ? capacity : budget)) continue;
    load.add(block);
    admitted.push_back(index);
  }
  return admitted;
}

/// Fills a pool of `capacity` bytes with the blocks of most heat: traffic per byte and step.
TENSORKIT_ON_DEMAND
Pool pack_hottest(const Timeline<>& all, const std::vector<double>& heat, std::size_t capacity,
                  std::size_t ceiling) {
  std::vector<std::size_t> order(all.blocks.size());
  for (std::size_t i = 0; i < order.size(); ++i) order[i] = i;

  Pool pool;
  if (all.peak <= capacity) pool = {order, all.peak, pack(all, ceiling)};
  if (all.peak <= capacity && pool.packing.bytes <= capacity) return pool;

  std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    return heat[a] != heat[b] ? heat[a] > heat[b] : a < b;
  });
  if (all.peak > capacity) pool = pack_pool(all, admit(all, order, capacity, capacity), ceiling);

  // Gaps can push the admitted blocks over the capacity. Leave room for gaps, at least twice as
  // much each time: with a budget of nothing no two blocks meet, and that always fits.
  std::size_t budget = pool.peak;
  std::size_t room = 0;
  while (pool.packing.bytes > capacity) {
    room = 2 * (std::max)(room, pool.packing.bytes - capacity);
    budget -= (std::min)(budget, room);
    pool = pack_pool(all, admit(all, order, budget, capacity), ceiling);
  }
  return pool;
}

/// Packs the blocks that are not in `taken`.
TENSORKIT_ON_DEMAND
Pool pack_rest(const Timeline<>& all, const Pool& taken, std::size_t ceiling) {
  std::vector<std::size_t> uses(all.blocks.size());
  for (const std::size_t index : taken.members) ++uses[index];
  std::vector<std::size_t> rest;
  for (std::size_t i = 0; i < uses.size(); ++i) {
    if (uses[i] == 0) rest.push_back(i);
  }
  return pack_pool(all, std::move(rest), ceiling);
}

}  // namespace tensorkit::detail::planner
