#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>
#include <vulkan/vulkan_raii.hpp>

#include "tensorkit/core/pool.hpp"
#include "tensorkit/vk/gpu.hpp"

namespace tensorkit::vulkan {

/// Shaders reach a view's elements by 32-bit byte offsets from its lowest address.
inline constexpr std::uint64_t addressable_bytes = std::uint64_t{1} << 32U;

/// Which memory type to take.
struct MemoryKind {
  vk::MemoryPropertyFlags required;
  vk::MemoryPropertyFlags preferred;
};

inline constexpr vk::MemoryPropertyFlags mappable =
    vk::MemoryPropertyFlagBits::eHostVisible | vk::MemoryPropertyFlagBits::eHostCoherent;
inline constexpr MemoryKind device_memory{vk::MemoryPropertyFlagBits::eDeviceLocal, {}};
inline constexpr MemoryKind host_memory{mappable, vk::MemoryPropertyFlagBits::eHostCached};
inline constexpr MemoryKind argument_memory{mappable, vk::MemoryPropertyFlagBits::eDeviceLocal};

/// Vulkan lists the plainest types first, so the first match is the best.
inline std::uint32_t memory_type(const Gpu& gpu, const MemoryKind& kind, std::uint32_t allowed) {
  for (const vk::MemoryPropertyFlags wanted : {kind.required | kind.preferred, kind.required}) {
    for (std::uint32_t type = 0; type < gpu.memory.memoryTypeCount; ++type) {
      const bool fits = (gpu.memory.memoryTypes[type].propertyFlags & wanted) == wanted;
      if (fits && (allowed >> type & 1U) != 0) return type;
    }
  }
  detail::fail("Vulkan: the device has no memory of a type that buffers need");
}

inline std::uint64_t heap_bytes(const Gpu& gpu, std::uint32_t type) {
  return gpu.memory.memoryHeaps[gpu.memory.memoryTypes[type].heapIndex].size;
}

/// Of the heap that tensors go to. A driver that keeps no budget gives the heap's whole size.
inline std::uint64_t free_bytes(const Gpu& gpu) {
  const std::uint32_t type = memory_type(gpu, device_memory, ~0U);
  if (!has_extension(gpu.physical.enumerateDeviceExtensionProperties(),
                     VK_EXT_MEMORY_BUDGET_EXTENSION_NAME)) {
    return heap_bytes(gpu, type);
  }
  using Budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT;
  const Budget budget =
      gpu.physical.getMemoryProperties2<vk::PhysicalDeviceMemoryProperties2, Budget>()
          .get<Budget>();
  const std::uint32_t heap = gpu.memory.memoryTypes[type].heapIndex;
  return budget.heapBudget[heap] - (std::min)(budget.heapBudget[heap], budget.heapUsage[heap]);
}

inline std::size_t largest_tensor(const Gpu& gpu) {
  const auto core11 = properties_of<vk::PhysicalDeviceVulkan11Properties>(gpu.physical);
  const std::uint64_t most =
      (std::min<std::uint64_t>)(core11.maxMemoryAllocationSize, addressable_bytes);
  // Leaves room for the rounding and alignment of a slab.
  return most - (std::size_t{1} << 20U);
}

inline std::uint64_t to_handle(VkBuffer buffer) { return std::bit_cast<std::uint64_t>(buffer); }
inline vk::Buffer to_buffer(std::uint64_t handle) {
  return vk::Buffer(std::bit_cast<VkBuffer>(handle));
}

/// The start of a buffer that was made for device addresses.
inline detail::Place place_of(const Gpu& gpu, vk::Buffer buffer) {
  return {.address = gpu.device.getBufferAddress(vk::BufferDeviceAddressInfo(buffer)),
          .handle = to_handle(static_cast<VkBuffer>(buffer))};
}

/// One allocation with one buffer over it, or nothing if such memory has run out.
inline std::optional<detail::Slab> new_slab(const Gpu& gpu, std::size_t bytes,
                                            const MemoryKind& kind) {
  struct Allocation {
    vk::raii::DeviceMemory memory{nullptr};
    vk::raii::Buffer buffer{nullptr};
  };
  using Use = vk::BufferUsageFlagBits;
  constexpr auto uses =
      Use::eStorageBuffer | Use::eShaderDeviceAddress | Use::eTransferSrc | Use::eTransferDst;
  try {
    auto made = std::make_shared<Allocation>();
    made->buffer = vk::raii::Buffer(
        gpu.device, vk::BufferCreateInfo({}, bytes + detail::buffer_alignment, uses));
    const vk::MemoryRequirements needs = made->buffer.getMemoryRequirements();
    const std::uint32_t type = memory_type(gpu, kind, needs.memoryTypeBits);
    if (needs.size > heap_bytes(gpu, type)) return std::nullopt;
    const vk::MemoryAllocateFlagsInfo flags(vk::MemoryAllocateFlagBits::eDeviceAddress);
    made->memory =
        vk::raii::DeviceMemory(gpu.device, vk::MemoryAllocateInfo(needs.size, type, &flags));
    made->buffer.bindMemory(*made->memory, 0);
    detail::Place place = place_of(gpu, *made->buffer);
    if (kind.required & mappable) {
      place.host = static_cast<std::byte*>(made->memory.mapMemory(0, VK_WHOLE_SIZE));
    }
    const std::size_t skipped =
        detail::round_up(place.address, detail::buffer_alignment) - place.address;
    return detail::Slab{place.advanced(skipped), bytes, std::move(made)};
  } catch (const vk::OutOfDeviceMemoryError&) {
    return std::nullopt;
  } catch (const vk::OutOfHostMemoryError&) {
    return std::nullopt;
  }
}

/// Holds the arguments that do not fit a dispatch's push constants, for one batch or one graph.
class ArgumentBlocks {
 public:
  /// Returns the address of a copy of `words`.
  std::uint64_t add(const Gpu& gpu, std::span<const std::uint32_t> words) {
    const std::size_t bytes = detail::round_up(words.size_bytes(), 64);
    for (; current_ < slabs_.size() && used_ + bytes > slabs_[current_].bytes; ++current_)
      used_ = 0;
    if (current_ == slabs_.size()) grow(gpu, bytes);
    const detail::Place place = slabs_[current_].place.advanced(used_);
    std::memcpy(place.host, words.data(), words.size_bytes());
    used_ += bytes;
    return place.address;
  }

  /// Call once the device has finished with all blocks.
  void clear() { current_ = used_ = 0; }

 private:
  void grow(const Gpu& gpu, std::size_t at_least) {
    const std::size_t bytes =
        (std::max)(at_least, slabs_.empty() ? 65536 : 2 * slabs_.back().bytes);
    auto slab = new_slab(gpu, bytes, argument_memory);
    if (!slab) slab = new_slab(gpu, bytes, host_memory);
    if (!slab) detail::fail("Vulkan: out of memory for the arguments of a launch");
    slabs_.push_back(std::move(*slab));
  }

  std::vector<detail::Slab> slabs_;
  std::size_t current_ = 0;
  std::size_t used_ = 0;
};

}  // namespace tensorkit::vulkan
