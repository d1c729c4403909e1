#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <mutex>
#include <utility>
#include <vulkan/vulkan_raii.hpp>

#include "tensorkit/core/error.hpp"
#include "tensorkit/vk/features.hpp"
#include "tensorkit/vk/instance.hpp"
#include "tensorkit/vk/options.hpp"

namespace tensorkit::vulkan {

/// An open VkDevice and one of its queues: tensorkit's own, or the host's.
struct Gpu {
  explicit Gpu(const VulkanOptions& options)
      : instance(required_loader(), options.on_validation_message),
        physical(pick(instance, options.index)),
        features(
            find_features(instance.handle(), physical, options.features, options.portable_limits)),
        queue_family(*compute_family(physical)) {
    const FeatureChain chain(features);
    const float priority = 1;
    const vk::DeviceQueueCreateInfo queues({}, queue_family, 1, &priority);
    device = vk::raii::Device(
        physical, vk::DeviceCreateInfo({}, queues, {}, chain.extensions()).setPNext(&chain.head()));
    queue = vk::raii::Queue(device, queue_family, 0);
  }

  explicit Gpu(const VulkanHost& host)
      : instance(required_loader(), checked_instance(host)),
        physical(instance.handle(), host.physical_device),
        queue_family(host.queue_family),
        queue_mutex(host.queue_mutex) {
    if (!is_usable(physical)) {
      detail::fail("Vulkan: the host's device lacks Vulkan 1.2 or buffer device addresses");
    }
    const auto families = physical.getQueueFamilyProperties();
    if (queue_family >= families.size() ||
        !(families[queue_family].queueFlags & vk::QueueFlagBits::eCompute)) {
      detail::fail("Vulkan: the host's queue family, ", queue_family,
                   ", does not run compute work");
    }
    features = find_features(instance.handle(), physical, host.features, false);
    device = vk::raii::Device(physical, host.device);
    queue = vk::raii::Queue(device, host.queue);
  }

  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu() {
    if (instance.is_borrowed()) static_cast<void>(device.release());
  }

  Instance instance;
  vk::raii::PhysicalDevice physical;
  vk::PhysicalDeviceProperties properties = physical.getProperties();
  vk::PhysicalDeviceMemoryProperties memory = physical.getMemoryProperties();
  Features features;
  std::uint32_t queue_family;
  vk::raii::Device device{nullptr};
  vk::raii::Queue queue{nullptr};
  std::mutex* queue_mutex = nullptr;

 private:
  static vk::raii::Context required_loader() {
    auto loader = open_loader();
    if (!loader) detail::fail("Vulkan: the Vulkan loader is not installed");
    return std::move(*loader);
  }

  static vk::raii::PhysicalDevice pick(const Instance& instance, int index) {
    auto devices = instance.devices();
    if (index < 0 || index >= std::ssize(devices)) {
      detail::fail("Vulkan: there is no device ", index, "; found ", devices.size(),
                   " with Vulkan 1.2 and buffer device addresses");
    }
    return std::move(devices[static_cast<std::size_t>(index)]);
  }

  static VkInstance checked_instance(const VulkanHost& host) {
    if (!host.instance || !host.physical_device || !host.device || !host.queue) {
      detail::fail(
          "Vulkan: the host's instance, physical_device, device and queue must all be set");
    }
    return host.instance;
  }
};

}  // namespace tensorkit::vulkan
