#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tensorkit/ops/space.hpp"
#include "tensorkit/train/tape.hpp"

namespace tensorkit::detail {

/// Whether views cut `count` contiguous elements into bands of columns, as slices of one axis do.
/// Their gradients can then be written side by side, with no zeroing and no adding.
TENSORKIT_ON_DEMAND
bool are_bands(std::span<const Layout> views, std::int64_t count) {
  std::vector<Interval> bands;
  std::int64_t period = 0;
  for (const Layout& view : views) {
    Operand run{.layout = view};
    SpaceBuilder space({&run, 1});
    const int rank = space.append(in_memory_order(axis_range(0, view.rank()), view), 1);
    space.finish();
    const Layout& band = run.layout;
    const std::int64_t step = rank == 1 ? count : band.strides[0];
    if (rank > 2 || band.strides.back() != 1 || (period != 0 && step != period) ||
        (rank == 2 && band.shape[0] * step != count)) {
      return false;
    }
    period = step;
    bands.push_back({band.offset, band.offset + band.shape.back()});
  }
  std::sort(bands.begin(), bands.end(), [](Interval a, Interval b) { return a.begin < b.begin; });
  std::int64_t covered = 0;
  for (const Interval& band : bands) {
    if (band.begin != std::exchange(covered, band.end)) return false;
  }
  return covered == period;
}

/// The part of the tape behind an edge that was made from node number `oldest` on.
TENSORKIT_ON_DEMAND
class TapeSection {
 public:
  struct Entry {
    std::shared_ptr<TapeNode> node;
    std::vector<Layout> arriving{};
  };

  TapeSection(const Edge& root, std::uint64_t oldest) {
    std::vector<const Edge*> waiting{&root};
    while (!waiting.empty()) {
      const Edge& edge = *waiting.back();
      waiting.pop_back();
      if (!edge) continue;
      if (edge.node->is_parameter || edge.node->number < oldest) {
        exits.push_back(edge);
        continue;
      }
      const auto [entry, is_new] = nodes.try_emplace(edge.node->number, Entry{edge.node});
      entry->second.arriving.push_back(edge.layout);
      if (!is_new) continue;
      for (const Edge& input : edge.node->inputs) waiting.push_back(&input);
    }
  }

  std::map<std::uint64_t, Entry, std::greater<>> nodes;  ///< Newest first.
  std::vector<Edge> exits;                               ///< To parameters, and to older nodes.
};

/// Sends `gradient` down `root`, through all nodes from number `oldest` on. Each drops what it
/// saved as soon as it has run. All is checked first, so a failure leaves every gradient as it was.
TENSORKIT_ON_DEMAND
void run_backward(const Edge& root, View gradient, std::uint64_t oldest = 0) {
  TapeSection<> section(root, oldest);
  for (const auto& [number, entry] : section.nodes) {
    TapeNode& node = *entry.node;
    if (!node.backward) {
      fail("backward: an earlier backward pass has used up the tape at ", node.name,
           "; run the forward pass again, or add the losses and call backward once");
    }
    if (std::any_of(node.saved.begin(), node.saved.end(), std::mem_fn(&Stamp::is_stale))) {
      fail("backward: a tensor that ", node.name, " saved has been overwritten since");
    }
    node.gradient = {};  // A pass that threw may have left a term.
    node.is_empty = true;
    node.is_shared = false;
    node.is_tiled = entry.arriving.size() > 1 && are_bands(entry.arriving, node.shape.count());
  }
  // Terms are kept by reference, so this one must not be a gradient that the pass adds to.
  for (const Edge& exit : section.exits) {
    if (!exit.node->is_parameter || !may_overlap(gradient.operand(), exit.node->gradient.operand()))
      continue;
    const View seed = std::exchange(
        gradient, new_view("backward", gradient.context(), gradient.type, gradient.shape()));
    root.node->ops->write(gradient, nullptr, seed);
  }
  root.add(std::move(gradient));
  for (auto& [number, entry] : section.nodes) {
    const std::shared_ptr<TapeNode> node = std::move(entry.node);
    const TapeNode::Backward backward = std::exchange(node->backward, nullptr);
    const std::vector<Edge> inputs = std::exchange(node->inputs, {});
    node->saved.clear();
    backward(std::exchange(node->gradient, {}), inputs);
  }
}

}  // namespace tensorkit::detail
