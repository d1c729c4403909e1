#pragma once

// A stand-in for a renderer: it owns a device, buffers and frames, and knows nothing of tensorkit.

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <utility>
#include <vector>
#include <vulkan/vulkan_raii.hpp>

/// Seen by the host and the device.
struct SharedBuffer {
  vk::raii::DeviceMemory memory;
  vk::raii::Buffer buffer;
  float* values;
};

class Renderer {
 public:
  static constexpr std::uint32_t frames_in_flight = 2;

  SharedBuffer new_buffer(vk::DeviceSize bytes) const {
    using Use = vk::BufferUsageFlagBits;
    vk::raii::Buffer buffer(
        device, {{}, bytes, Use::eShaderDeviceAddress | Use::eTransferSrc | Use::eTransferDst});
    const vk::MemoryRequirements needs = buffer.getMemoryRequirements();
    const vk::MemoryAllocateFlagsInfo addressable(vk::MemoryAllocateFlagBits::eDeviceAddress);
    vk::raii::DeviceMemory memory(device, {needs.size, shared_type(needs), &addressable});
    buffer.bindMemory(*memory, 0);
    auto* const values = static_cast<float*>(memory.mapMemory(0, bytes));
    return {std::move(memory), std::move(buffer), values};
  }

  /// Waits only for the frame that last had this one's command buffer.
  const vk::raii::CommandBuffer& begin_frame(std::uint32_t frame) const {
    const vk::Fence fence = *fences_[frame % frames_in_flight];
    static_cast<void>(
        device.waitForFences(fence, VK_TRUE, std::numeric_limits<std::uint64_t>::max()));
    device.resetFences(fence);
    const vk::raii::CommandBuffer& commands = commands_[frame % frames_in_flight];
    commands.begin({vk::CommandBufferUsageFlagBits::eOneTimeSubmit});
    return commands;
  }

  void end_frame(std::uint32_t frame) const {
    const vk::raii::CommandBuffer& commands = commands_[frame % frames_in_flight];
    const vk::MemoryBarrier to_host(vk::AccessFlagBits::eTransferWrite,
                                    vk::AccessFlagBits::eHostRead);
    commands.pipelineBarrier(vk::PipelineStageFlagBits::eTransfer, vk::PipelineStageFlagBits::eHost,
                             {}, to_host, {}, {});
    commands.end();
    queue.submit(vk::SubmitInfo({}, {}, *commands), *fences_[frame % frames_in_flight]);
  }

  vk::raii::Context loader;
  vk::raii::Instance instance = open_instance();
  vk::raii::PhysicalDevice physical = instance.enumeratePhysicalDevices().at(0);
  std::uint32_t queue_family = compute_family();
  vk::raii::Device device = open_device();
  vk::raii::Queue queue{device, queue_family, 0};

 private:
  vk::raii::Instance open_instance() const {
    const vk::ApplicationInfo application("frame_loop", 0, nullptr, 0, VK_API_VERSION_1_2);
    return {loader, vk::InstanceCreateInfo({}, &application)};
  }

  std::uint32_t compute_family() const {
    const auto families = physical.getQueueFamilyProperties();
    const auto computes = [](const auto& family) {
      return bool(family.queueFlags & vk::QueueFlagBits::eCompute);
    };
    return static_cast<std::uint32_t>(std::ranges::find_if(families, computes) - families.begin());
  }

  vk::raii::Device open_device() const {
    vk::PhysicalDeviceVulkan12Features features;  // The two that tensorkit needs.
    features.setBufferDeviceAddress(VK_TRUE).setTimelineSemaphore(VK_TRUE);
    const float priority = 1;
    const vk::DeviceQueueCreateInfo queues({}, queue_family, 1, &priority);
    return {physical, vk::DeviceCreateInfo({}, queues).setPNext(&features)};
  }

  std::uint32_t shared_type(const vk::MemoryRequirements& needs) const {
    const auto wanted =
        vk::MemoryPropertyFlagBits::eHostVisible | vk::MemoryPropertyFlagBits::eHostCoherent;
    const vk::PhysicalDeviceMemoryProperties memory = physical.getMemoryProperties();
    for (std::uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
      const bool is_allowed = (needs.memoryTypeBits >> type & 1U) != 0;
      if (is_allowed && (memory.memoryTypes[type].propertyFlags & wanted) == wanted) return type;
    }
    throw std::runtime_error("the device has no memory that the host can see");
  }

  vk::raii::Fence new_fence() const {
    return {device, vk::FenceCreateInfo(vk::FenceCreateFlagBits::eSignaled)};
  }

  vk::raii::CommandPool pool_{device,
                              {vk::CommandPoolCreateFlagBits::eResetCommandBuffer, queue_family}};
  vk::raii::CommandBuffers commands_{device,
                                     {*pool_, vk::CommandBufferLevel::ePrimary, frames_in_flight}};
  std::array<vk::raii::Fence, frames_in_flight> fences_{new_fence(), new_fence()};
};
