#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>
#include <vulkan/vulkan_raii.hpp>

#include "tensorkit/core/dtype.hpp"
#include "tensorkit/vk/extensions.hpp"
#include "tensorkit/vk/options.hpp"

// Finding out what a device offers, and asking for it.

namespace tensorkit::vulkan {

/// A product that a subgroup computes: (m, k) times (k, n), both of `type`, summed in f32.
struct MatrixShape {
  std::uint32_t m = 0;
  std::uint32_t n = 0;
  std::uint32_t k = 0;
  DType type = DType::f16;
};

/// What kernels may use on an open device.
struct Features : VulkanFeatures {
  std::uint32_t subgroup_size = 1;  ///< What a dispatch may ask for; 1 without `subgroups`.
  std::uint32_t max_group = 128;    ///< Invocations in a group: a power of two.
  std::uint32_t shared_bytes = 16384;
  std::uint32_t max_groups_per_axis = 65535;
  std::vector<MatrixShape> matrix_shapes{};  ///< Empty without `cooperative_matrix`.
};

/// Vulkan's feature structures, linked into one chain, with the extensions that they belong to.
class FeatureChain {
 public:
  /// Asks for `wanted`, and for what tensorkit cannot do without.
  explicit FeatureChain(const VulkanFeatures& wanted) {
    link(core11_);
    link(core12_);
    core12_.bufferDeviceAddress = core12_.timelineSemaphore = VK_TRUE;
    core11_.storageBuffer16BitAccess = core12_.storageBuffer8BitAccess = wanted.narrow_storage;
    core12_.shaderFloat16 = head_.features.shaderInt16 = wanted.float16;
    core12_.vulkanMemoryModel = core12_.vulkanMemoryModelDeviceScope = wanted.memory_model;
    if (wanted.subgroups) {
      link(size_control_, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
      size_control_.subgroupSizeControl = size_control_.computeFullSubgroups = VK_TRUE;
    }
    if (wanted.cooperative_matrix) link(matrix_, extension::cooperative_matrix);
    if (wanted.bfloat16) link(bfloat16_, extension::bfloat16);
    if (wanted.cooperative_matrix2) {
      link(matrix2_, extension::cooperative_matrix2);
      link(maintenance4_);
    }
  }

  FeatureChain(const FeatureChain&) = delete;
  FeatureChain& operator=(const FeatureChain&) = delete;

  const vk::PhysicalDeviceFeatures2& head() const { return head_; }
  const std::vector<const char*>& extensions() const { return extensions_; }

  /// Replaces the requests with the device's answers, and returns those that it grants.
  VulkanFeatures query(const vk::raii::PhysicalDevice& device) {
    matrix_.flags = {};
    bfloat16_.flags = {};
    matrix2_.flags = {};
    device.getDispatcher()->vkGetPhysicalDeviceFeatures2(
        static_cast<VkPhysicalDevice>(*device), &static_cast<VkPhysicalDeviceFeatures2&>(head_));
    const auto on = [](auto... flags) { return ((flags != VK_FALSE) && ...); };
    return {.narrow_storage = on(core11_.storageBuffer16BitAccess, core12_.storageBuffer8BitAccess),
            .float16 = on(core12_.shaderFloat16, head_.features.shaderInt16),
            .subgroups = on(size_control_.subgroupSizeControl, size_control_.computeFullSubgroups),
            .memory_model = on(core12_.vulkanMemoryModel, core12_.vulkanMemoryModelDeviceScope),
            .cooperative_matrix = on(matrix_.flags[0]),
            .bfloat16 = on(bfloat16_.flags[0], bfloat16_.flags[2]),
            .cooperative_matrix2 = on(matrix2_.flags[3])};
  }

 private:
  template <class Structure>
  void link(Structure& structure, const char* extension = nullptr) {
    if constexpr (requires { structure.pNext; }) {
      structure.pNext = head_.pNext;
    } else {
      structure.next = head_.pNext;
    }
    head_.pNext = &structure;
    if (extension != nullptr) extensions_.push_back(extension);
  }

  vk::PhysicalDeviceFeatures2 head_;
  vk::PhysicalDeviceVulkan11Features core11_;
  vk::PhysicalDeviceVulkan12Features core12_;
  vk::PhysicalDeviceSubgroupSizeControlFeaturesEXT size_control_;
  vk::PhysicalDeviceMaintenance4Features maintenance4_{VK_TRUE};
  extension::CooperativeMatrixFeatures matrix_{.flags = {1, 0}};
  extension::Bfloat16Features bfloat16_{.flags = {1, 0, 1}};
  extension::CooperativeMatrix2Features matrix2_{.flags = {0, 0, 0, 1, 0, 0, 0}};
  std::vector<const char*> extensions_;
};

/// One structure of a device's properties.
template <class Properties>
Properties properties_of(const vk::raii::PhysicalDevice& device) {
  return device.getProperties2<vk::PhysicalDeviceProperties2, Properties>()
      .template get<Properties>();
}

inline bool has_extension(const std::vector<vk::ExtensionProperties>& offered,
                          std::string_view name) {
  return std::any_of(offered.begin(), offered.end(),
                     [name](const auto& entry) { return entry.extensionName.data() == name; });
}

inline std::vector<MatrixShape> matrix_shapes(const vk::raii::Instance& instance,
                                              const vk::raii::PhysicalDevice& device) {
  using extension::Component;
  const auto list = reinterpret_cast<extension::GetCooperativeMatrixProperties>(
      instance.getProcAddr("vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  const auto handle = static_cast<VkPhysicalDevice>(*device);
  std::uint32_t count = 0;
  if (list == nullptr || list(handle, &count, nullptr) != VK_SUCCESS) return {};
  std::vector<extension::CooperativeMatrixProperties> offered(count);
  if (list(handle, &count, offered.data()) != VK_SUCCESS) return {};
  std::vector<MatrixShape> shapes;
  for (const auto& shape : offered) {
    const bool is_half = shape.a == Component::f16 || shape.a == Component::bf16;
    if (is_half && shape.b == shape.a && shape.c == Component::f32 && shape.result == shape.c &&
        shape.scope == extension::Scope::subgroup) {
      shapes.push_back(
          {shape.m, shape.n, shape.k, shape.a == Component::f16 ? DType::f16 : DType::bf16});
    }
  }
  return shapes;
}

/// Those of `allowed` that the device has, with its limits unless they are to be `portable`.
inline Features find_features(const vk::raii::Instance& instance,
                              const vk::raii::PhysicalDevice& device, VulkanFeatures allowed,
                              bool portable) {
  const vk::PhysicalDeviceProperties properties = device.getProperties();
  const auto extensions = device.enumerateDeviceExtensionProperties();
  allowed.subgroups &= has_extension(extensions, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
  allowed.cooperative_matrix &= has_extension(extensions, extension::cooperative_matrix);
  allowed.bfloat16 &= has_extension(extensions, extension::bfloat16);
  allowed.cooperative_matrix2 &= has_extension(extensions, extension::cooperative_matrix2) &&
                                 properties.apiVersion >= VK_API_VERSION_1_3;
  const VulkanFeatures offered = FeatureChain(allowed).query(device);

  Features found;
  if (!portable) {
    const vk::PhysicalDeviceLimits& limits = properties.limits;
    found.max_group = std::bit_floor((std::min)(
        {limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0], 1024U}));
    found.shared_bytes = limits.maxComputeSharedMemorySize;
    found.max_groups_per_axis = limits.maxComputeWorkGroupCount[0];
  }

  // A shader's NARROW_STORAGE variant may also hold subgroup operations.
  using Operation = vk::SubgroupFeatureFlagBits;
  const auto needed = Operation::eShuffle | Operation::eArithmetic | Operation::eVote;
  const auto subgroups = properties_of<vk::PhysicalDeviceSubgroupProperties>(device);
  const bool has_operations = (subgroups.supportedOperations & needed) == needed;
  found.narrow_storage = allowed.narrow_storage && offered.narrow_storage && has_operations;
  found.float16 = allowed.float16 && offered.float16;
  found.memory_model = allowed.memory_model && offered.memory_model;
  if (offered.subgroups && has_operations) {
    const auto sizes = properties_of<vk::PhysicalDeviceSubgroupSizeControlPropertiesEXT>(device);
    const std::uint32_t size = std::clamp(32U, sizes.minSubgroupSize, sizes.maxSubgroupSize);
    found.subgroups = (sizes.requiredSubgroupSizeStages & vk::ShaderStageFlagBits::eCompute) &&
                      sizes.maxComputeWorkgroupSubgroups >= 128 / size;
    if (found.subgroups) {
      found.subgroup_size = size;
      found.max_group = size * (std::min)(found.max_group / size,
                                          std::bit_floor(sizes.maxComputeWorkgroupSubgroups));
    }
  }
  found.cooperative_matrix = offered.cooperative_matrix && found.narrow_storage && found.float16 &&
                             found.subgroups && found.memory_model;
  found.bfloat16 = offered.bfloat16 && found.cooperative_matrix;
  found.cooperative_matrix2 = offered.cooperative_matrix2 && found.cooperative_matrix;
  if (found.cooperative_matrix) found.matrix_shapes = matrix_shapes(instance, device);
  if (!found.bfloat16) {
    std::erase_if(found.matrix_shapes, [](const auto& shape) { return shape.type == DType::bf16; });
  }
  return found;
}

}  // namespace tensorkit::vulkan
