#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>
#include <vulkan/vulkan_raii.hpp>

#include "tensorkit/core/error.hpp"

namespace tensorkit::vulkan {

/// Opens the system's Vulkan loader, if it has one.
inline std::optional<vk::raii::Context> open_loader() {
  try {
    return vk::raii::Context();
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

/// A family that runs compute work. One without graphics comes first: a desktop does not wait on
/// it.
inline std::optional<std::uint32_t> compute_family(const vk::raii::PhysicalDevice& device) {
  std::optional<std::uint32_t> found;
  const auto families = device.getQueueFamilyProperties();
  for (std::uint32_t index = 0; index < families.size(); ++index) {
    const vk::QueueFlags flags = families[index].queueFlags;
    if (!(flags & vk::QueueFlagBits::eCompute)) continue;
    if (!(flags & vk::QueueFlagBits::eGraphics) && families[index].timestampValidBits != 0) {
      return index;
    }
    if (!found) found = index;
  }
  return found;
}

inline bool is_usable(const vk::raii::PhysicalDevice& device) {
  using Core12 = vk::PhysicalDeviceVulkan12Features;
  return device.getProperties().apiVersion >= VK_API_VERSION_1_2 && compute_family(device) &&
         device.getFeatures2<vk::PhysicalDeviceFeatures2, Core12>()
             .get<Core12>()
             .bufferDeviceAddress;
}

/// A VkInstance of tensorkit's own, or the host's.
class Instance {
 public:
  using Listener = std::function<void(std::string_view)>;

  /// With a listener, it is validated. Without a driver, it has no devices.
  Instance(vk::raii::Context loader, Listener listener)
      : loader_(std::move(loader)), listener_(std::move(listener)) {
    if (loader_.getDispatcher()->vkEnumerateInstanceVersion == nullptr) return;  // Vulkan 1.0
    const vk::ApplicationInfo application(nullptr, 0, "tensorkit", 0, VK_API_VERSION_1_3);
    vk::InstanceCreateInfo info({}, &application);
    const std::array layers{"VK_LAYER_KHRONOS_validation"};
    const std::array extensions{VK_EXT_DEBUG_UTILS_EXTENSION_NAME,
                                VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
    const auto synchronization = vk::ValidationFeatureEnableEXT::eSynchronizationValidation;
    const vk::ValidationFeaturesEXT validation(1, &synchronization);
    if (listener_)
      info.setPEnabledLayerNames(layers)
          .setPEnabledExtensionNames(extensions)
          .setPNext(&validation);
    try {
      handle_ = vk::raii::Instance(loader_, info);
    } catch (const vk::IncompatibleDriverError&) {
      return;
    } catch (const vk::InitializationFailedError&) {
      return;  // Wine's answer, among others, when its driver does not start.
    } catch (const vk::LayerNotPresentError&) {
      detail::fail("Vulkan: validation was asked for, but ", layers[0], " is not installed");
    }
    if (listener_) listen();
  }

  Instance(vk::raii::Context loader, VkInstance borrowed)
      : loader_(std::move(loader)), handle_(loader_, borrowed), is_borrowed_(true) {}

  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance() {
    if (is_borrowed_) static_cast<void>(handle_.release());
  }

  const vk::raii::Instance& handle() const { return handle_; }
  bool is_borrowed() const { return is_borrowed_; }

  /// Those that can run tensorkit, best first.
  std::vector<vk::raii::PhysicalDevice> devices() const {
    std::vector<vk::raii::PhysicalDevice> found;
    if (!*handle_) return found;
    try {
      found = handle_.enumeratePhysicalDevices();
    } catch (const vk::InitializationFailedError&) {
      return found;  // The loader's answer when no driver finds its hardware.
    }
    // Not by stable_sort, over which Clang 19 warns in GCC 12's library.
    std::vector<vk::raii::PhysicalDevice> ranked;
    for (vk::raii::PhysicalDevice& device : found) {
      if (!is_usable(device)) continue;
      const auto is_worse = [&device](const auto& other) { return rank(other) > rank(device); };
      const auto place = std::find_if(ranked.begin(), ranked.end(), is_worse);
      ranked.insert(place, std::move(device));
    }
    return ranked;
  }

 private:
  static std::ptrdiff_t rank(const vk::raii::PhysicalDevice& device) {
    using Type = vk::PhysicalDeviceType;
    constexpr std::array order{Type::eDiscreteGpu, Type::eIntegratedGpu, Type::eVirtualGpu};
    return std::find(order.begin(), order.end(), device.getProperties().deviceType) - order.begin();
  }

  static VKAPI_ATTR VkBool32 VKAPI_CALL forward(VkDebugUtilsMessageSeverityFlagBitsEXT /*unused*/,
                                                VkDebugUtilsMessageTypeFlagsEXT /*unused*/,
                                                const VkDebugUtilsMessengerCallbackDataEXT* data,
                                                void* listener) noexcept {
    (*static_cast<const Listener*>(listener))(data->pMessage);
    return VK_FALSE;
  }

  void listen() {
    // The C structure, since the callback's C++ type differs between versions of the headers.
    const VkDebugUtilsMessengerCreateInfoEXT info{
        .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
        .pNext = nullptr,
        .flags = 0,
        .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                           VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
        .pfnUserCallback = &forward,
        .pUserData = &listener_};
    messenger_ =
        vk::raii::DebugUtilsMessengerEXT(handle_, vk::DebugUtilsMessengerCreateInfoEXT(info));
  }

  vk::raii::Context loader_;
  Listener listener_;
  vk::raii::Instance handle_{nullptr};
  vk::raii::DebugUtilsMessengerEXT messenger_{nullptr};
  bool is_borrowed_ = false;
};

}  // namespace tensorkit::vulkan
