#pragma once

#include <concepts>
#include <string_view>
#include <vulkan/vulkan_raii.hpp>

#include "tensorkit/core/error.hpp"

namespace tensorkit::vulkan {

/// Runs `calls`, and reports a failure that Vulkan-Hpp throws as any other fault of tensorkit's.
template <std::invocable Calls>
decltype(auto) checked(std::string_view doing, Calls&& calls) {
  try {
    return calls();
  } catch (const vk::DeviceLostError&) {
    detail::fail("Vulkan: the device was lost while ", doing);
  } catch (const vk::SystemError& error) {
    detail::fail("Vulkan: failed while ", doing, ": ", error.what());
  }
}

}  // namespace tensorkit::vulkan
