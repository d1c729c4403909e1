#pragma once

#include <span>
#include <string_view>

#include "tensorkit/graph/graph.hpp"
#include "tensorkit/vk/device.hpp"
#include "tensorkit/vk/replay.hpp"

// Running a graph as part of a host's own frame. All of its launches must be on the one device.

namespace tensorkit {
namespace vulkan {

/// Null if the graph has no launches.
inline Replay* replay_of(std::string_view op, const Vulkan& device, const Graph& graph) {
  if (detail::recording()) detail::fail(op, ": cannot be recorded; use the graph's run()");
  if (!device.context().hardware().instance.is_borrowed()) {
    detail::fail(op, ": the device must be the host's own, opened from a VulkanHost");
  }
  return static_cast<Replay*>(graph.replay().executable_on(op, device.context()));
}

}  // namespace vulkan

/// Writes the graph's launches into the host's command buffer, outside any render pass, with the
/// barriers that order them against its other commands. It replaces the bound compute pipeline and
/// the push constants. The buffer is valid while the graph lives and its arena has not grown.
inline void encode(const Vulkan& device, const Graph& graph, VkCommandBuffer commands) {
  if (commands == nullptr) detail::fail("encode: the command buffer is null");
  if (const vulkan::Replay* replay = vulkan::replay_of("encode", device, graph)) {
    replay->write(vk::CommandBuffer(commands));
  }
  device.flush();
}

/// Runs the graph once all of `waits` are signalled, and then signals `signals`. Returns at once.
inline void submit(const Vulkan& device, const Graph& graph, std::span<const VulkanSemaphore> waits,
                   std::span<const VulkanSemaphore> signals) {
  for (const auto& semaphores : {waits, signals}) {
    for (const VulkanSemaphore& semaphore : semaphores) {
      if (semaphore.handle == VkSemaphore{}) detail::fail("submit: a semaphore is null");
    }
  }
  const vulkan::Replay* replay = vulkan::replay_of("submit", device, graph);
  device.context().submit(
      replay != nullptr ? replay->buffers() : std::span<const vulkan::CommandBuffer>{}, waits,
      signals);
}

}  // namespace tensorkit
