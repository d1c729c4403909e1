// tensorkit as a guest on a device that the test owns, as a renderer would.

#include <gtest/gtest.h>

#include <array>
#include <cstring>
#include <memory>
#include <mutex>
#include <vector>

#include "support/backend.hpp"

namespace host_test {
using namespace tensorkit::test;
using Floats = std::vector<float>;

class VulkanGuest : public ::testing::Test {
 protected:
  tk::VulkanHost host() {
    return {.instance = *gpu.instance.handle(),
            .physical_device = *gpu.physical,
            .device = *gpu.device,
            .queue_family = gpu.queue_family,
            .queue = *gpu.queue,
            .queue_mutex = &queue_mutex};
  }

  /// A mapped buffer of the host's.
  tk::detail::Slab buffer(const Floats& values) {
    auto slab = *tk::vulkan::new_slab(gpu, 1024, tk::vulkan::host_memory);
    std::memcpy(slab.place.host, values.data(), values.size() * sizeof(float));
    return slab;
  }

  static VkBuffer handle(const tk::detail::Slab& slab) {
    return tk::vulkan::to_buffer(slab.place.handle);
  }

  static Floats contents(const tk::detail::Slab& slab, std::size_t count) {
    Floats values(count);
    std::memcpy(values.data(), slab.place.host, count * sizeof(float));
    return values;
  }

  vk::raii::Semaphore timeline() const {
    const vk::SemaphoreTypeCreateInfo type(vk::SemaphoreType::eTimeline);
    return {gpu.device, vk::SemaphoreCreateInfo({}, &type)};
  }

  void await(const vk::raii::Semaphore& semaphore, std::uint64_t value) const {
    EXPECT_EQ(gpu.device.waitSemaphores({{}, *semaphore, value}, UINT64_MAX), vk::Result::eSuccess);
  }

  tk::vulkan::Gpu gpu{vulkan_options()};
  std::mutex queue_mutex;
  tk::Vulkan guest{host()};
};

TEST_F(VulkanGuest, UsesOnlyTheFeaturesThatTheHostNames) {
  EXPECT_FALSE(guest.features().narrow_storage || guest.features().subgroups);
  tk::VulkanHost generous = host();
  generous.features = gpu.features;
  EXPECT_EQ(tk::Vulkan(generous).features().subgroups, gpu.features.subgroups);
  // Closing that one has left the device open.
  EXPECT_EQ(tk::sum(tk::tensor(guest, {1.0F, 2.0F})).item(), 3);
}

TEST_F(VulkanGuest, WritesTheHostsBuffer) {
  const auto slab = buffer({1, 2, 3, 4, 5});
  tk::wrap<float>(guest, handle(slab), slab.place.handle_offset + 4, {3}) += 10;
  const auto reversed =
      tk::wrap<float>(guest, handle(slab), slab.place.handle_offset + 16, {5}, {-1});
  EXPECT_EQ(reversed.to_vector(), (Floats{5, 14, 13, 12, 1}));
  EXPECT_EQ(contents(slab, 5), (Floats{1, 12, 13, 14, 5}));
}

TEST_F(VulkanGuest, KeepsAnOwnerUntilItsWorkIsDone) {
  auto slab = buffer({1});
  const std::weak_ptr<const void> watched = slab.memory;
  tk::wrap<float>(guest, handle(slab), 0, {1}, {1}, std::move(slab.memory)) += 1;
  EXPECT_FALSE(watched.expired());
  guest.sync();
  EXPECT_TRUE(watched.expired());
}

TEST_F(VulkanGuest, AGraphRunsInTheHostsCommandBuffer) {
  const auto slab = buffer({0, 0});
  const auto x = tk::tensor(guest, {1.0F, 2.0F});
  const tk::Graph graph = tk::record(guest, [&] {
    x += 1;
    x += tk::sum(x);
  });
  const vk::raii::CommandPool pool(gpu.device, {{}, gpu.queue_family});
  const vk::raii::CommandBuffers buffers(gpu.device, {*pool, vk::CommandBufferLevel::ePrimary, 1});
  const vk::raii::CommandBuffer& frame = buffers.front();
  frame.begin({});
  tk::encode(guest, graph, *frame);
  const tk::VulkanLocation at = tk::location(x.slice(0, 1, 2));
  frame.copyBuffer(at.buffer, handle(slab), vk::BufferCopy(at.offset, slab.place.handle_offset, 4));
  frame.end();
  for (const float expected : {8.0F, 26.0F}) {
    gpu.queue.submit(vk::SubmitInfo({}, {}, *frame));
    gpu.queue.waitIdle();
    EXPECT_EQ(x.to_vector(), (Floats{expected - 1, expected}));
    EXPECT_EQ(contents(slab, 1), Floats{expected});
  }
}

TEST_F(VulkanGuest, AGraphWaitsForAndSignalsTheHostsSemaphores) {
  const auto slab = buffer({1});
  const auto x = tk::wrap<float>(guest, handle(slab), slab.place.handle_offset, {1});
  const tk::Graph graph = tk::record(guest, [&] { x += 1; });
  const auto ready = timeline();
  const auto done = timeline();
  tk::submit(guest, graph, std::array{tk::VulkanSemaphore{*ready, 1}},
             std::array{tk::VulkanSemaphore{*done, 7}});
  EXPECT_EQ(done.getCounterValue(), 0U);
  EXPECT_EQ(contents(slab, 1), Floats{1});
  gpu.device.signalSemaphore({*ready, 1});
  await(done, 7);
  EXPECT_EQ(contents(slab, 1), Floats{2});

  tk::submit(guest, tk::record(guest, [] {}), {}, std::array{tk::VulkanSemaphore{*done, 8}});
  await(done, 8);
  guest.sync();
}

TEST_F(VulkanGuest, MistakesAreNamed) {
  const auto slab = buffer({1});
  expect_error({"wrap", "null"}, [&] { tk::wrap<float>(guest, VkBuffer{}, 0, {1}); });
  expect_error({"wrap", "multiple"}, [&] { tk::wrap<float>(guest, handle(slab), 2, {1}); });
  expect_error({"wrap", "outside"}, [&] { tk::wrap<float>(guest, handle(slab), 0, {1 << 20}); });
  expect_error({"wrap", "outside"}, [&] { tk::wrap<float>(guest, handle(slab), 0, {2}, {-1}); });
  expect_error("must all be set", [] { tk::Vulkan{tk::VulkanHost{}}; });
  tk::VulkanHost wrong = host();
  wrong.queue_family = 1000;
  expect_error({"queue family", "1000"}, [&] { tk::Vulkan{wrong}; });

  const auto x = tk::zeros(device(), {1});
  const tk::Graph elsewhere = tk::record(device(), [&] { x += 1; });
  expect_error({"submit", "other than"}, [&] { tk::submit(guest, elsewhere, {}, {}); });
  expect_error({"submit", "VulkanHost"}, [&] { tk::submit(device(), elsewhere, {}, {}); });
  expect_error({"encode", "null"}, [&] { tk::encode(guest, elsewhere, nullptr); });
}

}  // namespace host_test
