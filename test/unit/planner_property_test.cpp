#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <cstddef>
#include <vector>

#include <tensorkit/graph/planner.hpp>

#include "support/planner_checks.hpp"

namespace tensorkit::test {
namespace {

constexpr std::size_t steps = 16;
constexpr std::size_t largest_buffer = 256;

std::size_t any_below(std::size_t end) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::size_t>(0, end));
}

/// Few steps and sizes, so that lifetimes touch and in-place candidates often qualify.
std::vector<BufferRequest> any_requests() {
  std::vector<BufferRequest> requests(any_below(40));
  for (BufferRequest& request : requests) {
    request.bytes = any_below(2) == 0 ? 64 : any_below(largest_buffer);
    request.alignment = std::size_t{1} << any_below(8);
    request.first_step = any_below(steps);
    request.last_step = request.first_step + any_below(steps - request.first_step);
    request.traffic = any_below(10'000);
    request.may_overwrite.resize(any_below(12));
    for (std::size_t& other : request.may_overwrite) other = any_below(requests.size());
  }
  return requests;
}

PlanOptions any_options() {
  PlanOptions options{.reuse = any_below(4) > 0};
  if (any_below(2) == 0) options.largest_allocation = largest_buffer + any_below(500);
  if (any_below(2) == 0) options.fast_capacity = any_below(2000);
  return options;
}

RC_GTEST_PROP(PlannerProperty, LiveBuffersNeverOverlapAndLimitsHold, ()) {
  const auto requests = any_requests();
  const PlanOptions options = any_options();
  const auto sound = is_sound(plan_memory(requests, options), requests, options);
  if (!sound) RC_FAIL(sound.message());
}

RC_GTEST_PROP(PlannerProperty, SameArgumentsGiveTheSamePlan, ()) {
  const auto requests = any_requests();
  const PlanOptions options = any_options();
  RC_ASSERT(plan_memory(requests, options) == plan_memory(requests, options));
}

RC_GTEST_PROP(PlannerProperty, LiveBytesAreThoseOfTheFullestStep, ()) {
  auto requests = any_requests();
  for (BufferRequest& request : requests) request.alignment = 16;
  const Plan plan = plan_memory(requests, any_options());
  std::vector<std::size_t> live(steps);
  for (const PlannedBuffer& buffer : plan.buffers) {
    const std::size_t first = buffer.first_step + (buffer.in_place ? 1 : 0);
    for (std::size_t step = first; step <= buffer.last_step; ++step) {
      live[step] += (buffer.bytes + 15) / 16 * 16;
    }
  }
  RC_ASSERT(plan.live_bytes == std::ranges::max(live));
}

RC_GTEST_PROP(PlannerProperty, TheHottestBufferIsFastIfItFitsAlone, ()) {
  auto requests = any_requests();
  RC_PRE(!requests.empty());
  const std::size_t hottest = any_below(requests.size());
  requests[hottest].bytes = 128;
  requests[hottest].traffic = std::size_t{1} << 40;
  const Plan plan = plan_memory(requests, {.fast_capacity = 128 + any_below(500)});
  RC_ASSERT(plan.buffers[hottest].tier == Tier::fast);
}

}  // namespace
}  // namespace tensorkit::test
