#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "tensorkit/vk.hpp"

// How tests open a Vulkan device. The environment may change it:
//
//   TENSORKIT_TEST_NO_VALIDATION=1          for a machine without the validation layer
//   TENSORKIT_TEST_VULKAN_MINIMAL=1         no optional feature, and the portable limits
//   TENSORKIT_TEST_VULKAN_WITHOUT=subgroups without that one member of VulkanFeatures

namespace tensorkit::test {

inline constexpr auto vulkan_features =
    std::to_array<std::pair<std::string_view, bool VulkanFeatures::*>>(
        {{"narrow_storage", &VulkanFeatures::narrow_storage},
         {"float16", &VulkanFeatures::float16},
         {"subgroups", &VulkanFeatures::subgroups},
         {"memory_model", &VulkanFeatures::memory_model},
         {"cooperative_matrix", &VulkanFeatures::cooperative_matrix},
         {"bfloat16", &VulkanFeatures::bfloat16},
         {"cooperative_matrix2", &VulkanFeatures::cooperative_matrix2}});
static_assert(sizeof(VulkanFeatures) == vulkan_features.size(), "a feature is not listed");

inline std::string_view environment(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// Any validation message fails the running test.
inline VulkanOptions vulkan_options() {
  VulkanOptions options;
  if (environment("TENSORKIT_TEST_NO_VALIDATION") != "1") {
    options.on_validation_message = [](std::string_view message) { ADD_FAILURE() << message; };
  }
  if (environment("TENSORKIT_TEST_VULKAN_MINIMAL") == "1") {
    options.features = {};
    options.portable_limits = true;
  }
  if (const std::string_view name = environment("TENSORKIT_TEST_VULKAN_WITHOUT"); !name.empty()) {
    const auto* const feature =
        std::find_if(vulkan_features.begin(), vulkan_features.end(),
                     [&](const auto& entry) { return entry.first == name; });
    if (feature == vulkan_features.end()) detail::fail("no Vulkan feature is named ", name);
    options.features.*feature->second = false;
  }
  return options;
}

}  // namespace tensorkit::test
