#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tensorkit/core/config.hpp"
#include "tensorkit/graph/planner_blocks.hpp"

namespace tensorkit::detail::planner {

/// A level stretch of the skyline, from column `first` to column `last`.
struct Ledge {
  std::size_t first = 0;
  std::size_t last = 0;
  std::size_t level = 0;
};

/// The blocks that are still to be placed, searched for the most urgent one that fits on a ledge.
/// A k-d tree over (first, last) in heap order, whose nodes bound the blocks left below them.
TENSORKIT_ON_DEMAND
class WaitingBlocks {
 public:
  static constexpr std::size_t none = SIZE_MAX;

  /// Holds no block until `refill`. `blocks` must outlive it.
  explicit WaitingBlocks(const std::vector<Block>& blocks)
      : blocks_(blocks), first_leaf_(std::bit_ceil(blocks.size())), nodes_(2 * first_leaf_) {
    leaves_.resize(blocks.size());
    for (std::size_t i = 0; i < blocks.size(); ++i) leaves_[i].index = i;
    for (std::size_t width = first_leaf_; width > 1; width /= 2) {
      for (std::size_t begin = 0; begin + width / 2 < blocks.size(); begin += width) {
        split(begin, begin + width / 2, (std::min)(begin + width, blocks.size()));
      }
    }
  }

  /// Makes every block wait again. Urgencies are positive.
  void refill(const std::vector<double>& urgency) {
    for (std::size_t leaf = 0; leaf < leaves_.size(); ++leaf) {
      const std::size_t index = leaves_[leaf].index;
      const Block& block = blocks_[index];
      nodes_[first_leaf_ + leaf] = {urgency[index], block.first, block.last, block.bytes};
    }
    for (std::size_t node = first_leaf_ - 1; node > 0; --node) refresh(node);
  }

  [[nodiscard]] bool empty() const { return nodes_[1].urgency == 0; }

  /// Removes and returns the most urgent block that lies within the ledge's columns and, standing
  /// on it, stays under the ceiling; or `none`.
  std::size_t take(const Ledge& ledge, std::size_t ceiling) {
    const std::size_t found = search(1, 0, ledge, ceiling);
    if (found == 0) return none;
    nodes_[found] = {};
    for (std::size_t node = found / 2; node > 0 && refresh(node); node /= 2) {
    }
    return leaves_[found - first_leaf_].index;
  }

 private:
  /// The most favourable value of each property among some blocks. The default stands for none.
  struct Node {
    double urgency = 0;
    std::size_t first = 0;
    std::size_t last = none;
    std::size_t bytes = none;

    bool operator==(const Node&) const = default;
  };

  /// Divides leaves at `middle` by first or by last column, whichever varies more among them.
  void split(std::size_t begin, std::size_t middle, std::size_t end) {
    const auto spread = [&](std::size_t Block::* column) {
      std::size_t low = none;
      std::size_t high = 0;
      for (std::size_t leaf = begin; leaf < end; ++leaf) {
        low = (std::min)(low, blocks_[leaves_[leaf].index].*column);
        high = (std::max)(high, blocks_[leaves_[leaf].index].*column);
      }
      return high - low;
    };
    const auto column = spread(&Block::first) > spread(&Block::last) ? &Block::first : &Block::last;
    for (std::size_t leaf = begin; leaf < end; ++leaf) {
      leaves_[leaf].key = blocks_[leaves_[leaf].index].*column;
    }
    std::nth_element(leaves_.data() + begin, leaves_.data() + middle, leaves_.data() + end);
  }

  /// Recomputes a node from its children, and tells whether it changed.
  bool refresh(std::size_t node) {
    const Node& a = nodes_[2 * node];
    const Node& b = nodes_[2 * node + 1];
    const Node merged{(std::max)(a.urgency, b.urgency), (std::max)(a.first, b.first),
                      (std::min)(a.last, b.last), (std::min)(a.bytes, b.bytes)};
    const bool changed = merged != nodes_[node];
    nodes_[node] = merged;
    return changed;
  }

  /// Returns a fitting leaf below `node` that is more urgent than `best`, or else `best`. Node 0 is
  /// always empty. The recursion is as deep as the tree.
  [[nodiscard]] std::size_t search(std::size_t node, std::size_t best, const Ledge& ledge,
                                   std::size_t ceiling) const {
    const Node& bounds = nodes_[node];
    if (bounds.urgency <= nodes_[best].urgency || bounds.first < ledge.first ||
        bounds.last > ledge.last || bounds.bytes > ceiling - ledge.level) {
      return best;
    }
    if (node >= first_leaf_) {
      const Block& block = blocks_[leaves_[node - first_leaf_].index];
      return align_up(ledge.level, block.alignment) + block.bytes <= ceiling ? node : best;
    }
    const std::size_t likelier = 2 * node + (nodes_[2 * node].urgency < bounds.urgency ? 1 : 0);
    return search(likelier ^ 1, search(likelier, best, ledge, ceiling), ledge, ceiling);
  }

  const std::vector<Block>& blocks_;
  std::size_t first_leaf_;
  std::vector<Node> nodes_;
  std::vector<Keyed> leaves_;
};

}  // namespace tensorkit::detail::planner
