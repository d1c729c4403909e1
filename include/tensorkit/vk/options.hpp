#pragma once

#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <mutex>
#include <string_view>

namespace tensorkit {

/// The optional parts of Vulkan that kernels use where they can. Every op works without them.
/// docs/vulkan.md lists the Vulkan features behind each.
struct VulkanFeatures {
  bool narrow_storage = false;  ///< 8- and 16-bit loads and stores.
  bool float16 = false;         ///< 16-bit arithmetic.
  bool subgroups = false;       ///< Shuffles and arithmetic in full subgroups of a known size.
  bool memory_model = false;
  bool cooperative_matrix = false;   ///< VK_KHR_cooperative_matrix. Needs all of the above.
  bool bfloat16 = false;             ///< Cooperative matrices of bf16.
  bool cooperative_matrix2 = false;  ///< VK_NV_cooperative_matrix2.

  static constexpr VulkanFeatures all() { return {true, true, true, true, true, true, true}; }
};

/// How to open a device of tensorkit's own.
struct VulkanOptions {
  int index = 0;  ///< Devices are numbered best first.
  /// Those that may be used, if the device has them.
  VulkanFeatures features = VulkanFeatures::all();
  /// Stay within the limits that every Vulkan device meets, whatever this one offers.
  bool portable_limits = false;
  /// If set, turns on the Khronos validation layer, with synchronization validation, and receives
  /// its warnings and errors. May be called on any thread.
  std::function<void(std::string_view)> on_validation_message{};
  /// If set, compiled pipelines are read from this file, and written to it when the device closes.
  std::filesystem::path pipeline_cache{};
};

/// A host program's own device, which must outlive all tensors and graphs on it. It needs Vulkan
/// 1.2, with the features `bufferDeviceAddress` and `timelineSemaphore` enabled.
struct VulkanHost {
  VkInstance instance = nullptr;
  VkPhysicalDevice physical_device = nullptr;
  VkDevice device = nullptr;
  std::uint32_t queue_family = 0;  ///< Of `queue`. It must support compute.
  VkQueue queue = nullptr;
  VulkanFeatures features{};  ///< Those that the host has enabled.
  /// If set, held during each submission: for a host that uses `queue` from other threads.
  std::mutex* queue_mutex = nullptr;
  std::filesystem::path pipeline_cache{};
};

}  // namespace tensorkit
