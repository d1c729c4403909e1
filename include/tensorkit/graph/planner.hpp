#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/error.hpp"
#include "tensorkit/graph/plan.hpp"
#include "tensorkit/graph/planner_blocks.hpp"
#include "tensorkit/graph/planner_tiers.hpp"

namespace tensorkit {
namespace detail::planner {

TENSORKIT_ON_DEMAND
void check(std::span<const BufferRequest> requests, const PlanOptions& options) {
  std::size_t remaining = SIZE_MAX / 8;  // Leaves room for gaps, so that no sum overflows.
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const BufferRequest& request = requests[i];
    const auto refuse = [&](const auto&... reason) {
      const std::string name = request.label.empty() ? "" : " (" + request.label + ")";
      fail("plan_memory: buffer ", i, name, reason...);
    };
    if (!std::has_single_bit(request.alignment)) {
      refuse(" has alignment ", request.alignment, ", which is not a power of two");
    }
    if (request.last_step < request.first_step) {
      refuse(" ends at step ", request.last_step, ", before it begins at step ",
             request.first_step);
    }
    const std::size_t padded = align_up(request.bytes, request.alignment);
    if (request.bytes > remaining || padded > remaining) {
      refuse(" takes the total past the limit of ", SIZE_MAX / 8, " bytes");
    }
    remaining -= padded;
    if (padded > options.largest_allocation) {
      refuse(" needs ", padded, " bytes, but the largest allocation is ",
             options.largest_allocation);
    }
    for (const std::size_t other : request.may_overwrite) {
      if (other < requests.size()) continue;
      refuse(" may overwrite buffer ", other, ", but there are only ", requests.size());
    }
  }
}

/// One block for each chain of buffers that overwrite one another. Empty buffers have none.
TENSORKIT_ON_DEMAND
struct Chains {
  static constexpr std::size_t none = SIZE_MAX;

  std::vector<Block> blocks;
  std::vector<double> traffic;          ///< Of each block.
  std::vector<std::size_t> heads;       ///< The first request of each block.
  std::vector<std::size_t> successors;  ///< The request that overwrites each request, or none.

  Chains(std::span<const BufferRequest> requests, bool in_place)
      : successors(requests.size(), none) {
    for (std::size_t i = 0; i < requests.size(); ++i) {
      if (requests[i].bytes > 0 && !(in_place && link(requests, i))) heads.push_back(i);
    }
    blocks.reserve(heads.size());
    traffic.reserve(heads.size());
    for (const std::size_t head : heads) {
      Block block{.first = requests[head].first_step};
      double moved = 0;
      for (std::size_t i = head; i != none; i = successors[i]) {
        block.alignment = (std::max)(block.alignment, requests[i].alignment);
        block.last = requests[i].last_step;
        moved += static_cast<double>(requests[i].traffic);
      }
      block.bytes = align_up(requests[head].bytes, block.alignment);
      blocks.push_back(block);
      traffic.push_back(moved);
    }
  }

  /// Traffic per byte and step of each block.
  [[nodiscard]] std::vector<double> heat() const {
    std::vector<double> result = traffic;
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      const double steps = static_cast<double>(blocks[i].last - blocks[i].first) + 1;
      result[i] /= static_cast<double>(blocks[i].bytes) * steps;
    }
    return result;
  }

 private:
  /// Makes a request the successor of its first usable candidate. First steps rise along a chain,
  /// so none is a circle.
  bool link(std::span<const BufferRequest> requests, std::size_t index) {
    const BufferRequest& request = requests[index];
    for (const std::size_t candidate : request.may_overwrite) {
      const BufferRequest& old = requests[candidate];
      if (successors[candidate] == none && old.bytes == request.bytes &&
          old.first_step < request.first_step && old.last_step == request.first_step) {
        successors[candidate] = index;
        return true;
      }
    }
    return false;
  }
};

/// Adds a pool's chunks to the plan, and gives its buffers their places.
TENSORKIT_ON_DEMAND
void add_pool(Plan& plan, Tier tier, const Pool& pool, const Chains<>& chains) {
  const std::size_t first_chunk = plan.chunks.size();
  for (const std::size_t bytes : pool.packing.chunk_bytes) plan.chunks.push_back({tier, bytes});
  plan.bytes += pool.packing.bytes;
  for (std::size_t member = 0; member < pool.members.size(); ++member) {
    const std::size_t block = pool.members[member];
    const std::size_t chunk = first_chunk + pool.packing.positions[member].chunk;
    std::size_t& alignment = plan.chunks[chunk].alignment;
    alignment = (std::max)(alignment, chains.blocks[block].alignment);
    for (std::size_t i = chains.heads[block]; i != Chains<>::none; i = chains.successors[i]) {
      PlannedBuffer& buffer = plan.buffers[i];
      buffer.chunk = chunk;
      buffer.offset = pool.packing.positions[member].offset;
      buffer.in_place = i != chains.heads[block];
    }
  }
}

}  // namespace detail::planner

/// Gives every buffer a place, such that two buffers that share a step share no byte, unless one
/// overwrites the other in place. It allocates none of that memory and needs no device. The same
/// arguments always give the same plan.
///
/// Buffers get the fast tier in order of traffic per byte and step, as far as its capacity goes.
/// Throws Error for a malformed request, or one above `largest_allocation`.
TENSORKIT_ON_DEMAND
Plan plan_memory(std::span<const BufferRequest> requests, const PlanOptions& options = {}) {
  namespace planner = detail::planner;
  planner::check(requests, options);

  planner::Chains<> chains(requests, options.reuse);
  planner::Timeline<> timeline(chains.blocks);
  Plan plan{.live_bytes = timeline.peak};
  if (!options.reuse) {
    for (planner::Block& block : chains.blocks) block.first = block.last = 0;
    timeline = planner::Timeline<>(chains.blocks);
  }

  const std::size_t ceiling = options.largest_allocation;
  const auto fast = planner::pack_hottest(timeline, chains.heat(), options.fast_capacity, ceiling);
  const auto slow = planner::pack_rest(timeline, fast, ceiling);

  plan.buffers.reserve(requests.size());
  for (const BufferRequest& request : requests) {
    plan.buffers.push_back({.bytes = request.bytes,
                            .first_step = request.first_step,
                            .last_step = request.last_step,
                            .label = request.label});
  }
  planner::add_pool(plan, Tier::fast, fast, chains);
  planner::add_pool(plan, Tier::slow, slow, chains);
  if (plan.chunks.empty() && !requests.empty()) plan.chunks.emplace_back();
  for (PlannedBuffer& buffer : plan.buffers) buffer.tier = plan.chunks[buffer.chunk].tier;
  return plan;
}

}  // namespace tensorkit
