#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include <tensorkit/graph/plan_svg.hpp>
#include <tensorkit/graph/planner.hpp>

#include "support/planner_checks.hpp"
#include "support/planner_graphs.hpp"
#include "support/small_stack.hpp"

namespace tensorkit::test {
namespace {

using testing::HasSubstr;
using testing::Not;

BufferRequest buffer(std::size_t bytes, std::size_t first, std::size_t last,
                     std::size_t traffic = 0) {
  return {.bytes = bytes, .first_step = first, .last_step = last, .traffic = traffic};
}

Plan sound_plan(const Requests& requests, const PlanOptions& options = {}) {
  Plan plan = plan_memory(requests, options);
  EXPECT_TRUE(is_sound(plan, requests, options));
  return plan;
}

double overhead(const Plan& plan) {
  return static_cast<double>(plan.bytes) / static_cast<double>(plan.live_bytes) - 1;
}

TEST(Planner, NothingNeedsNoMemory) {
  EXPECT_EQ(sound_plan({}), Plan{});
  EXPECT_EQ(sound_plan({buffer(0, 0, 3), buffer(0, 1, 1)}).bytes, 0U);
  EXPECT_EQ(sound_plan({buffer(0, 0, 3), buffer(8, 1, 1)}, {.fast_capacity = 0}).bytes, 8U);
}

TEST(Planner, ReusesDeadBuffersUnlessToldNotTo) {
  const Requests chain{buffer(100, 0, 1), buffer(50, 1, 2), buffer(100, 2, 3), buffer(30, 3, 3)};
  const Plan reused = sound_plan(chain);
  EXPECT_EQ(reused.bytes, 150U);
  EXPECT_EQ(reused.live_bytes, 150U);
  const Plan separate = sound_plan(chain, {.reuse = false});
  EXPECT_EQ(separate.bytes, 280U);
  EXPECT_EQ(separate.live_bytes, 150U);
}

TEST(Planner, PadsToAlignment) {
  const Plan plan = sound_plan({{.bytes = 1, .alignment = 256}, {.bytes = 257, .alignment = 256}});
  EXPECT_EQ(plan.bytes, 768U);
  EXPECT_EQ(plan.live_bytes, 768U);
  EXPECT_EQ(plan.chunks.at(0).alignment, 256U);
}

TEST(Planner, TakesHugeSizesAndSteps) {
  constexpr std::size_t tebibyte = std::size_t{1} << 40;
  const Plan plan = sound_plan(
      {buffer(tebibyte, 0, SIZE_MAX), buffer(tebibyte, SIZE_MAX, SIZE_MAX), buffer(5, 7, 7)});
  EXPECT_EQ(plan.bytes, 2 * tebibyte);
  EXPECT_THAT(to_svg(plan), HasSubstr("2.0 TiB"));
}

TEST(Planner, AChainInPlaceNeedsOneBuffer) {
  OpSequence ops;
  std::size_t x = ops.op("input", 1024, {});
  for (int i = 0; i < 5; ++i) x = ops.op("silu", 1024, {x}, true);
  const Plan plan = sound_plan(ops.requests);
  EXPECT_EQ(plan.bytes, 1024U);
  EXPECT_EQ(plan.live_bytes, 1024U);
  EXPECT_FALSE(plan.buffers.front().in_place);
  EXPECT_TRUE(plan.buffers.back().in_place);
  EXPECT_EQ(sound_plan(ops.requests, {.reuse = false}).bytes, 6 * 1024U);
}

TEST(Planner, OverwritesOnlyAnEqualBufferThatDiesAndIsNotTaken) {
  Requests requests{buffer(64, 0, 2), buffer(128, 0, 1), buffer(64, 0, 1), buffer(64, 1, 1),
                    buffer(64, 1, 1)};
  requests[3].may_overwrite = requests[4].may_overwrite = {0, 1, 3, 4, 2};
  const Plan plan = sound_plan(requests);
  EXPECT_TRUE(plan.buffers[3].in_place);
  EXPECT_EQ(plan.buffers[3].offset, plan.buffers[2].offset);
  EXPECT_FALSE(plan.buffers[4].in_place);
  EXPECT_EQ(plan.bytes, 320U);
}

TEST(Planner, SplitsAtTheLargestAllocation) {
  const Requests requests{buffer(60, 0, 1), buffer(60, 0, 1), buffer(40, 1, 2), buffer(100, 3, 3)};
  const Plan plan = sound_plan(requests, {.largest_allocation = 100});
  EXPECT_EQ(plan.chunks.size(), 2U);
  EXPECT_EQ(plan.bytes, 160U);
}

TEST(Planner, FastTierGoesToMostTrafficPerByteAndStep) {
  // The first is there first and the second moves most bytes, but the last two are hotter.
  const Requests requests{buffer(100, 0, 9, 1000), buffer(100, 1, 8, 2000), buffer(100, 2, 3, 600),
                          buffer(100, 5, 5, 300)};
  const auto tiers = [&](std::size_t capacity) {
    std::string letters;
    for (const PlannedBuffer& placed : sound_plan(requests, {.fast_capacity = capacity}).buffers) {
      letters += placed.tier == Tier::fast ? 'F' : 's';
    }
    return letters;
  };
  EXPECT_EQ(tiers(99), "ssss");
  EXPECT_EQ(tiers(100), "ssFF");
  EXPECT_EQ(tiers(299), "sFFF");
  EXPECT_EQ(tiers(300), "FFFF");
}

TEST(Planner, FillsTheFastTierWhenHalfOfAStepFits) {
  for (const auto graph : {training_graph, random_graph, long_lifetimes}) {
    const Requests requests = graph(1000, 3);
    const std::size_t capacity = plan_memory(requests).bytes / 2;
    const Plan plan = sound_plan(requests, {.fast_capacity = capacity});
    EXPECT_GT(plan.bytes_in(Tier::fast), capacity / 10 * 9);
  }
}

TEST(Planner, TrainingGraphsAreWithinTwoPercentOfTheBound) {
  for (const std::size_t count : {13, 26, 60, 300, 2000}) {
    for (std::uint64_t seed = 0; seed < 20; ++seed) {
      EXPECT_LE(overhead(sound_plan(training_graph(count, seed))), 0.02) << count << ", " << seed;
    }
  }
}

TEST(Planner, RandomGraphsAreWithinTenPercentOfTheBound) {
  for (const auto graph : {random_graph, short_lifetimes, long_lifetimes}) {
    for (const std::size_t count : {10, 50, 200, 1000, 5000}) {
      for (std::uint64_t seed = 0; seed < (count < 1000 ? 20 : 2); ++seed) {
        EXPECT_LE(overhead(sound_plan(graph(count, seed))), 0.10) << count << ", " << seed;
      }
    }
  }
}

TEST(Planner, PlansAHundredThousandBuffersOnASmallStack) {
  on_small_stack([] {
    const Requests training = training_graph(100'000, 1);
    const Plan plan = plan_memory(training);
    EXPECT_LE(overhead(plan), 0.02);
    EXPECT_LE(plan_memory(training, {.fast_capacity = plan.bytes / 2}).bytes_in(Tier::fast),
              plan.bytes / 2);

    OpSequence chain;
    std::size_t x = chain.op("input", 256, {});
    for (int i = 0; i < 100'000; ++i) x = chain.op("add", 256, {x}, true);
    EXPECT_EQ(plan_memory(chain.requests).bytes, 256U);
  });
}

TEST(Planner, BadRequestsAreNamed) {
  const auto expect_refusal = [](const BufferRequest& bad, const std::string& message) {
    const Requests requests{buffer(8, 0, 0), bad};
    EXPECT_THAT([&] { plan_memory(requests, {.largest_allocation = 1000}); },
                testing::ThrowsMessage<Error>(HasSubstr(message)));
  };
  expect_refusal({.alignment = 0}, "buffer 1 has alignment 0, which is not a power of two");
  expect_refusal({.alignment = 48, .label = "logits"}, "buffer 1 (logits) has alignment 48");
  expect_refusal(buffer(8, 5, 4), "ends at step 4, before it begins at step 5");
  expect_refusal(buffer(1001, 0, 0), "needs 1001 bytes, but the largest allocation is 1000");
  expect_refusal({.bytes = SIZE_MAX, .alignment = 256}, "takes the total past the limit");
  expect_refusal({.may_overwrite = {2}}, "may overwrite buffer 2, but there are only 2");
}

TEST(PlanSvg, DrawsEachBufferToScaleInItsChunk) {
  const Requests requests{buffer(3072, 0, 1, 9000), buffer(1024, 1, 3)};
  const std::string svg = to_svg(plan_memory(requests, {.fast_capacity = 3072}));
  EXPECT_THAT(svg, HasSubstr("Chunk 0: 3.0 KiB, fast tier"));
  EXPECT_THAT(svg, HasSubstr("Chunk 1: 1.0 KiB, slow tier"));
  EXPECT_THAT(svg, HasSubstr("buffer 1: 1.0 KiB at offset 0, steps 1 to 3"));
  // Of a plot 11600 by 6000: half the steps and three quarters of the bytes, and so on.
  EXPECT_THAT(svg, HasSubstr(R"(width="5800" height="4500")"));
  EXPECT_THAT(svg, HasSubstr(R"(width="8700" height="1500")"));
  EXPECT_THAT(to_svg({}), HasSubstr("Buffers: 0"));
}

TEST(PlanSvg, LabelsStayText) {
  const Requests requests{{.bytes = 8, .label = "<b>q & k</b>\x01é"}};
  const std::string svg = to_svg(plan_memory(requests));
  EXPECT_THAT(svg, HasSubstr("&lt;b&gt;q &amp; k&lt;/b&gt; é</text>"));
  EXPECT_THAT(svg, Not(HasSubstr("<b>")));
}

}  // namespace
}  // namespace tensorkit::test
