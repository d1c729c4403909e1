#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "support/backend.hpp"

namespace pipelines_test {
using namespace tensorkit::test;
using Floats = std::vector<float>;

TEST(VulkanPipelines, LaunchesThatWaitForOneKeepTheirOrder) {
  const tk::Vulkan fresh = new_device();
  const auto x = tk::full(fresh, {3}, 1);
  fresh.sync();
  x.assign(2);  // Its pipeline exists, and so does that of the last but one.
  x += 1;
  const auto copy = x.clone();
  x.assign(7);
  x += 1;
  EXPECT_EQ(copy.to_vector(), Floats(3, 3));
  EXPECT_EQ(x.to_vector(), Floats(3, 8));
}

TEST(VulkanPipelines, AndComeBeforeAGraphThatSharesIt) {
  const tk::Vulkan fresh = new_device();
  const auto x = tk::full(fresh, {3}, 1);
  x += 1;
  const tk::Graph graph = tk::record(fresh, [&] { x += 2; });
  x.assign(5);
  graph.run();
  EXPECT_EQ(x.to_vector(), Floats(3, 7));
}

TEST(VulkanPipelines, OneThatIsRefusedLeavesTheDeviceUsable) {
  const tk::Vulkan fresh = new_device();
  const auto x = tk::full(fresh, {3}, 1);
  // A formula for a shader that takes none.
  static const tk::detail::Program formula{};
  tk::detail::Kernel kernel{};
  kernel.program = &formula;
  fresh.context().dispatch({"refused", &kernel, &fresh.context(), {}},
                           {tk::vulkan::spirv::matmul_join, {}, {}});
  x.assign(2);
  expect_error("no interpreter", [&] { fresh.sync(); });
  x += 3;
  EXPECT_EQ(x.to_vector(), Floats(3, 4));
}

}  // namespace pipelines_test
