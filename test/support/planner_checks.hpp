#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <span>

#include <tensorkit/graph/plan.hpp>

namespace tensorkit::test {

/// Whether request `heir` was allowed to, and did, take the memory of request `old`.
inline bool overwrites(std::span<const BufferRequest> requests, const Plan& plan, std::size_t heir,
                       std::size_t old) {
  return plan.buffers[heir].in_place && plan.buffers[heir].offset == plan.buffers[old].offset &&
         std::ranges::count(requests[heir].may_overwrite, old) > 0 &&
         requests[old].bytes == requests[heir].bytes &&
         requests[old].last_step == requests[heir].first_step;
}

/// Checks what every plan promises, by comparing each pair of buffers.
inline testing::AssertionResult is_sound(const Plan& plan, std::span<const BufferRequest> requests,
                                         const PlanOptions& options = {}) {
  const auto fault = [] { return testing::AssertionFailure(); };
  if (plan.buffers.size() != requests.size()) return fault() << "buffers are missing";
  if (plan.bytes != plan.bytes_in(Tier::fast) + plan.bytes_in(Tier::slow)) {
    return fault() << "the chunks do not add up to the plan's bytes";
  }
  if (plan.bytes < plan.live_bytes) return fault() << "the plan is below its lower bound";
  if (plan.bytes_in(Tier::fast) > options.fast_capacity) return fault() << "the fast tier is over";
  for (const PlannedChunk& chunk : plan.chunks) {
    if (chunk.bytes > options.largest_allocation) return fault() << "a chunk is too large";
  }
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const BufferRequest& request = requests[i];
    const PlannedBuffer& a = plan.buffers[i];
    const PlannedChunk& chunk = plan.chunks.at(a.chunk);
    if (a.bytes != request.bytes || a.first_step != request.first_step ||
        a.last_step != request.last_step || a.label != request.label || a.tier != chunk.tier) {
      return fault() << "buffer " << i << " is described wrongly";
    }
    if (a.offset + a.bytes > chunk.bytes) return fault() << "buffer " << i << " leaves its chunk";
    if (a.bytes == 0) continue;
    if (a.offset % request.alignment != 0 || chunk.alignment % request.alignment != 0) {
      return fault() << "buffer " << i << " is not aligned";
    }
    for (std::size_t j = 0; j < i; ++j) {
      const PlannedBuffer& b = plan.buffers[j];
      if (a.chunk != b.chunk || a.offset >= b.offset + b.bytes || b.offset >= a.offset + a.bytes) {
        continue;
      }
      const bool apart = a.last_step < b.first_step || b.last_step < a.first_step;
      if (!options.reuse ||
          !(apart || overwrites(requests, plan, i, j) || overwrites(requests, plan, j, i))) {
        return fault() << "buffers " << j << " and " << i << " overlap";
      }
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace tensorkit::test
