#pragma once

#include <vulkan/vulkan_core.h>

#include <array>
#include <cstddef>
#include <cstdint>

// The binary interface of the matrix extensions. They are newer than the oldest Vulkan headers
// supported, and what a program gets of a GPU should not depend on the headers it was built with.

namespace tensorkit::vulkan::extension {

/// The layout of every feature structure: a header, then one flag a feature.
template <std::uint32_t Type, std::size_t Count>
struct Flags {
  std::uint32_t type = Type;
  void* next = nullptr;
  std::array<VkBool32, Count> flags{};
};

inline constexpr const char* cooperative_matrix = "VK_KHR_cooperative_matrix";
/// Matrices; robust access.
using CooperativeMatrixFeatures = Flags<1000506000, 2>;

inline constexpr const char* bfloat16 = "VK_KHR_shader_bfloat16";
/// The type; dot products; cooperative matrices.
using Bfloat16Features = Flags<1000141000, 3>;

inline constexpr const char* cooperative_matrix2 = "VK_NV_cooperative_matrix2";
/// Workgroup scope; flexible dimensions; reductions; conversions; per-element operations; tensor
/// addressing; block loads.
using CooperativeMatrix2Features = Flags<1000593000, 7>;

enum class Component : std::uint32_t { f16 = 0, f32 = 1, bf16 = 1000141000 };
enum class Scope : std::uint32_t { workgroup = 2, subgroup = 3 };

/// VkCooperativeMatrixPropertiesKHR.
struct CooperativeMatrixProperties {
  std::uint32_t type = 1000506001;
  void* next = nullptr;
  std::uint32_t m = 0;
  std::uint32_t n = 0;
  std::uint32_t k = 0;
  Component a{};
  Component b{};
  Component c{};
  Component result{};
  VkBool32 saturates = VK_FALSE;
  Scope scope = Scope::subgroup;
};

using GetCooperativeMatrixProperties = VkResult(VKAPI_PTR*)(VkPhysicalDevice, std::uint32_t*,
                                                            CooperativeMatrixProperties*);

}  // namespace tensorkit::vulkan::extension
