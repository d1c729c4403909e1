#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>
#include <vulkan/vulkan_raii.hpp>

#include "tensorkit/core/catalogue.hpp"
#include "tensorkit/vk/device.hpp"

namespace tensorkit {
namespace vulkan {

inline constexpr auto feature_names =
    std::to_array<std::pair<std::string_view, bool VulkanFeatures::*>>(
        {{"narrow_storage", &VulkanFeatures::narrow_storage},
         {"float16", &VulkanFeatures::float16},
         {"subgroups", &VulkanFeatures::subgroups},
         {"memory_model", &VulkanFeatures::memory_model},
         {"cooperative_matrix", &VulkanFeatures::cooperative_matrix},
         {"bfloat16", &VulkanFeatures::bfloat16},
         {"cooperative_matrix2", &VulkanFeatures::cooperative_matrix2}});
static_assert(sizeof(VulkanFeatures) == feature_names.size(), "a feature has no name");

inline std::uint64_t largest_device_heap(const vk::raii::PhysicalDevice& device) {
  std::uint64_t largest = 0;
  const vk::PhysicalDeviceMemoryProperties memory = device.getMemoryProperties();
  for (std::uint32_t index = 0; index < memory.memoryHeapCount; ++index) {
    const vk::MemoryHeap& heap = memory.memoryHeaps[index];
    if (heap.flags & vk::MemoryHeapFlagBits::eDeviceLocal) largest = (std::max)(largest, heap.size);
  }
  return largest;
}

}  // namespace vulkan

template <>
struct detail::Catalogue<Vulkan> {
  static constexpr std::string_view kind = "vulkan";

  static std::vector<DeviceInfo> list() {
    return vulkan::checked("listing devices", [] {
      std::vector<DeviceInfo> devices;
      auto loader = vulkan::open_loader();
      if (!loader) return devices;
      const vulkan::Instance instance(std::move(*loader), vulkan::Instance::Listener{});
      for (const vk::raii::PhysicalDevice& device : instance.devices()) {
        const vk::PhysicalDeviceProperties properties = device.getProperties();
        DeviceInfo info{.id = text(kind, ":", devices.size()),
                        .name = properties.deviceName.data(),
                        .memory = vulkan::largest_device_heap(device),
                        .is_gpu = properties.deviceType != vk::PhysicalDeviceType::eCpu,
                        .features = {}};
        const vulkan::Features offered =
            vulkan::find_features(instance.handle(), device, VulkanFeatures::all(), false);
        for (const auto& [name, feature] : vulkan::feature_names) {
          if (offered.*feature) info.features.emplace_back(name);
        }
        devices.push_back(std::move(info));
      }
      return devices;
    });
  }
};

}  // namespace tensorkit
