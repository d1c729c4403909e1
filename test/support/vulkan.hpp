#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "tensorkit/vk.hpp"

// How tests open a Vulkan device. The environment may change it:
//
//   TENSORKIT_TEST_NO_VALIDATION=1          for a machine without the validation layer
//   TENSORKIT_TEST_VULKAN_MINIMAL=1         no optional feature, and the portable limits
//   TENSORKIT_TEST_VULKAN_WITHOUT=subgroups without that one member of VulkanFeatures

namespace tensorkit::test {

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
        std::find_if(vulkan::feature_names.begin(), vulkan::feature_names.end(),
                     [&](const auto& entry) { return entry.first == name; });
    if (feature == vulkan::feature_names.end()) detail::fail("no Vulkan feature is named ", name);
    options.features.*feature->second = false;
  }
  return options;
}

}  // namespace tensorkit::test
