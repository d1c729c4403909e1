#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "tensorkit/core/device.hpp"
#include "tensorkit/core/tensor.hpp"
#include "tensorkit/ops/create.hpp"
#include "tensorkit/vk/context.hpp"
#include "tensorkit/vk/options.hpp"

namespace tensorkit {

/// Any GPU with Vulkan 1.2 and buffer device addresses.
class Vulkan : public DeviceHandle {
 public:
  using Context = vulkan::Context;
  static constexpr bool is_host = false;
  static constexpr bool has_pointers = false;

  /// The best device present.
  Vulkan() : Vulkan(0) {}
  /// Devices are numbered best first. Handles made with one index share a queue and a pool.
  explicit Vulkan(int index) : DeviceHandle(shared(index)) {}
  /// Opens the device anew, with a queue and a pool of its own.
  explicit Vulkan(const VulkanOptions& options) : DeviceHandle(open(options)) {}
  /// Works on the host's device and queue.
  explicit Vulkan(const VulkanHost& host) : DeviceHandle(open(host)) {}
  explicit Vulkan(std::shared_ptr<detail::Context> context) : DeviceHandle(std::move(context)) {}

  /// How many devices can be opened: 0 without a loader or a driver.
  static int count() noexcept {
    try {
      auto loader = vulkan::open_loader();
      if (!loader) return 0;
      return static_cast<int>(
          vulkan::Instance(std::move(*loader), vulkan::Instance::Listener{}).devices().size());
    } catch (const std::exception&) {
      return 0;
    }
  }

  Context& context() const { return static_cast<Context&>(DeviceHandle::context()); }
  /// Whether the driver, such as lavapipe, runs on the host's processor.
  bool is_software() const { return context().is_software(); }
  const vulkan::Features& features() const { return context().features(); }

  /// Submits all launches so far, without waiting: what the host submits next will follow them.
  void flush() const { context().flush(); }

  /// Writes the pipeline cache file now, if the device has one, and throws if it cannot.
  void save_pipeline_cache() const { context().save_pipeline_cache(); }

 private:
  template <class Source>
  static std::shared_ptr<detail::Context> open(const Source& source) {
    return vulkan::checked("opening the device", [&source] {
      return std::make_shared<Context>(std::make_unique<vulkan::Gpu>(source),
                                       source.pipeline_cache);
    });
  }

  static std::shared_ptr<detail::Context> shared(int index) {
    static std::mutex mutex;
    static std::map<int, std::weak_ptr<detail::Context>> live;
    const std::lock_guard held(mutex);
    std::shared_ptr<detail::Context> context = live[index].lock();
    if (!context) live[index] = context = open(VulkanOptions{.index = index});
    return context;
  }
};

/// A tensor over a buffer of the host's, whose first element is `offset` bytes in. The buffer needs
/// the device-address and both transfer usages. `owner` is kept until the tensor, its views and all
/// work queued on them are gone.
template <Element T>
Tensor<T, Vulkan> wrap(const Vulkan& device, VkBuffer buffer, VkDeviceSize offset,
                       const Shape& shape, const Strides& strides,
                       std::shared_ptr<const void> owner = {}) {
  if (buffer == VkBuffer{}) detail::fail("wrap: the buffer is null");
  vulkan::Context& context = device.context();
  const detail::Place place = vulkan::place_of(context.hardware(), vk::Buffer(buffer));
  detail::View view = detail::wrap_view(context, place.advanced(offset), dtype_of<T>,
                                        {shape, strides}, std::move(owner));
  const vk::raii::Device& owner_device = context.hardware().device;
  const VkDeviceSize size =
      (*owner_device)
          .getBufferMemoryRequirements(vk::Buffer(buffer), *owner_device.getDispatcher())
          .size;
  const std::uint64_t begin = view.buffer->place.handle_offset;
  if (begin > size || view.buffer->bytes > size - begin) {
    detail::fail("wrap: shape ", shape, " with strides ", strides, " at byte ", offset,
                 " reaches outside the buffer's ", size, " bytes");
  }
  if (view.buffer->bytes >= vulkan::addressable_bytes) {
    detail::fail("wrap: ", view.buffer->bytes, " bytes is above the limit of 4 GiB for one tensor");
  }
  return Tensor<T, Vulkan>(std::move(view));
}

template <Element T>
Tensor<T, Vulkan> wrap(const Vulkan& device, VkBuffer buffer, VkDeviceSize offset,
                       const Shape& shape) {
  detail::checked_count("wrap", shape);
  return wrap<T>(device, buffer, offset, shape, detail::Layout::contiguous(shape).strides);
}

/// Where a tensor's first element lies, for a host's own commands.
struct VulkanLocation {
  VkBuffer buffer{};
  VkDeviceSize offset = 0;
  VkDeviceAddress address = 0;
};

template <Element T>
VulkanLocation location(const Tensor<T, Vulkan>& tensor) {
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.data());
  const detail::Place& start = tensor.view().buffer->place;
  return {static_cast<VkBuffer>(vulkan::to_buffer(start.handle)),
          start.handle_offset + (address - start.address), address};
}

}  // namespace tensorkit
