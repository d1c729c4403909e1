#include "tensorkit/vk/schedule.hpp"

#include <gtest/gtest.h>

#include <array>
#include <string>
#include <vector>

#include "support/backend.hpp"
#include "tensorkit/vk/hazards.hpp"

namespace schedule_test {
using namespace tensorkit::test;
using namespace tensorkit::vulkan;

/// Task numbers in order, with "|" for a barrier and "/" before each submission.
std::string spelled(const std::vector<Task>& tasks, const SubmissionBudget& budget) {
  std::string text;
  for (const Turn& turn : schedule(tasks, budget)) {
    if (turn.after == Turn::After::barrier) text += '|';
    if (turn.after == Turn::After::submission) text += '/';
    text += std::to_string(turn.task);
  }
  return text;
}

TEST(VulkanSchedule, OneBarrierBetweenLevels) {
  EXPECT_EQ(spelled({{0, 1}, {1, 1}, {0, 1}, {2, 1}, {1, 1}}, {10, 10}), "/02|14|3");
  EXPECT_EQ(spelled({}, {10, 10}), "");
}

TEST(VulkanSchedule, CutsByCountAndByWork) {
  EXPECT_EQ(spelled({{0, 0}, {0, 0}, {0, 0}, {1, 0}, {2, 0}}, {2, 10}), "/01/2|3/4");
  EXPECT_EQ(spelled({{0, 6}, {0, 4}, {0, 1}, {0, 50}, {0, 1}}, {10, 10}), "/01/2/3/4");
}

TEST(VulkanSchedule, ALongRecordingBecomesSeveralSubmissions) {
  const auto a = tk::empty(device(), {4096, 4096});
  const auto c = tk::empty(device(), {4096, 4096});
  // Never run.
  const tk::Graph graph = tk::record(device(), [&] {
    for (int i = 0; i < 200; ++i) c.assign(tk::matmul(a, a));
  });
  const auto* replay = static_cast<Replay*>(graph.replay().executable_on("", device().context()));
  const std::int64_t work = 200 * (std::int64_t{2} * 4096 * 4096 * 4096 / flops_per_byte);
  EXPECT_GE(std::ssize(replay->buffers()), work / replay_budget.work);
  EXPECT_LE(std::ssize(replay->buffers()), 200);
}

TEST(VulkanSchedule, ACutRecordingKeepsItsOrder) {
  const auto x = tk::zeros(device(), {3});
  const auto steps = static_cast<float>(replay_budget.commands + 5);
  {
    const tk::Graph graph = tk::record(device(), [&] {
      for (std::size_t i = 0; i < replay_budget.commands + 5; ++i) x += 1;
    });
    graph.run();
    graph.run();
  }
  EXPECT_EQ(x.to_vector(), std::vector(3, 2 * steps));
}

TEST(VulkanHazards, OnlyConflictsNeedABarrier) {
  using tk::detail::Access;
  const auto whole = tk::empty(device(), {8});
  Hazards hazards;
  const auto waits = [&](int begin, int end, Access access) {
    return hazards.admit(std::array{whole.slice(0, begin, end).view().operand(access)});
  };
  EXPECT_FALSE(waits(0, 4, Access::read));
  EXPECT_FALSE(waits(2, 4, Access::read));
  EXPECT_FALSE(waits(4, 8, Access::write));
  EXPECT_TRUE(waits(3, 4, Access::write)) << "a write after a read";
  EXPECT_FALSE(waits(4, 8, Access::read)) << "that write is behind the barrier";
  EXPECT_TRUE(waits(0, 4, Access::read)) << "a read after a write";
  EXPECT_FALSE(waits(6, 8, Access::update));
  EXPECT_TRUE(waits(7, 8, Access::write)) << "a write after a write";
}

}  // namespace schedule_test
