#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "support/backend.hpp"

namespace limits_test {
using namespace tensorkit::test;

TEST(VulkanDevice, OneIndexIsOneContext) {
  ASSERT_GE(tk::Vulkan::count(), 1);
  const tk::Vulkan best;
  EXPECT_TRUE(best == tk::Vulkan(0));
  EXPECT_FALSE(best == device());
  expect_error("no device -1", [] { tk::Vulkan{-1}; });
  expect_error("no device", [] { tk::Vulkan{tk::Vulkan::count()}; });
}

TEST(VulkanDevice, AFeatureTakesThoseThatNeedItAlong) {
  tk::VulkanOptions options = vulkan_options();
  options.features.subgroups = false;
  options.portable_limits = true;
  const tk::Vulkan plain(options);
  EXPECT_FALSE(plain.features().cooperative_matrix);
  EXPECT_EQ(plain.features().subgroup_size, 1U);
  EXPECT_EQ(plain.features().max_group, 128U);
}

TEST(VulkanDevice, TimestampsOutliveTheirQueryPools) {
  tk::vulkan::Context& context = device().context();
  const auto first = context.timestamp();
  for (int i = 0; i < 600; ++i) context.timestamp();
  const auto last = context.timestamp();
  device().sync();
  EXPECT_GE(last->seconds_since(*first), 0);
  EXPECT_LT(last->seconds_since(*first), 1e6) << "the clock has run backwards";
}

TEST(VulkanLimits, AreNamed) {
  expect_error("above the limit", [] { tk::empty(device(), {1 << 30}); });
  const auto huge = tk::ones(device(), {1}).broadcast_to({1 << 20, 1 << 20});
  expect_error("limit", [&] { tk::sum(huge, 0); });
}

TEST(VulkanLimits, ArgumentsOverflowThePushConstants) {
  const auto x = tk::arange<float>(device(), 64).reshape({2, 2, 2, 2, 2, 2});
  const auto turned = x.transpose(0, 5).transpose(1, 3);
  const auto total = tk::zeros(device(), x.shape());
  const auto step = [&] { total += x - turned; };
  // Enough to fill several blocks, in batches that are reused, and in a graph.
  const auto steps = [&] {
    for (int i = 0; i < 1000; ++i) step();
  };
  steps();
  tk::record(device(), steps).run();
  std::vector<float> expected = turned.to_vector();
  for (float position = 0; float& value : expected) value = 2000 * (position++ - value);
  EXPECT_EQ(total.to_vector(), expected);
}

}  // namespace limits_test
