#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "tensorkit/core/config.hpp"

namespace tensorkit::detail {

class Context;

/// Every buffer that tensorkit allocates on a GPU, or places in an arena, starts at a multiple.
inline constexpr std::size_t buffer_alignment = 256;

enum class Memory : std::uint8_t {
  device,  ///< The fastest memory that kernels reach.
  host,    ///< Reached by both the host and kernels: staging, and what a budget spills.
};

/// Where some bytes live.
struct Place {
  std::uint64_t address = 0;  ///< As kernels see it.
  std::byte* host = nullptr;  ///< As the host sees it; null for a GPU's own memory.
  std::uint64_t handle = 0;   ///< The back end's name for the allocation around it: a VkBuffer.
  std::size_t handle_offset = 0;

  /// `bytes` may be a negative number's bits.
  Place advanced(std::size_t bytes) const {
    return {address + bytes, host != nullptr ? host + static_cast<std::ptrdiff_t>(bytes) : nullptr,
            handle, handle_offset + bytes};
  }
};

/// Reference-counted bytes on one device.
struct Buffer {
  enum class Origin : std::uint8_t {
    owned,      ///< Allocated by the context, which gets it back.
    borrowed,   ///< Kept alive by `owner`: a user's memory, or a graph's arena.
    unplaced,   ///< Made while recording. It has no memory until the recording is planned.
    abandoned,  ///< Made in a recording that failed.
  };

  std::shared_ptr<Context> context;
  void (*destroy)(Buffer*) noexcept = nullptr;  ///< Runs when the last reference goes.
  std::size_t bytes = 0;
  Origin origin = Origin::owned;
  Memory memory = Memory::device;
  Place place{};
  std::shared_ptr<const void> owner{};
  std::atomic<std::uint32_t> references{1};
  /// Changes with every write that is launched, so that a backward pass can tell what it saved.
  std::atomic<std::uint64_t> version{0};

  void note_write() {
    version.store(version.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
};

/// A counted pointer to a Buffer. One allocation and one word, where shared_ptr needs two.
class BufferRef {
 public:
  BufferRef() = default;
  /// Takes over the reference that a new buffer starts with.
  explicit BufferRef(Buffer* fresh) noexcept : buffer_(fresh) {}
  static BufferRef share(Buffer* buffer) noexcept {
    if (buffer != nullptr) buffer->references.fetch_add(1, std::memory_order_relaxed);
    return BufferRef(buffer);
  }

  BufferRef(const BufferRef& other) noexcept : BufferRef(share(other.buffer_)) {}
  BufferRef(BufferRef&& other) noexcept : buffer_(std::exchange(other.buffer_, nullptr)) {}
  BufferRef& operator=(BufferRef other) noexcept {
    std::swap(buffer_, other.buffer_);
    return *this;
  }
  ~BufferRef() {
    if (buffer_ != nullptr) release(buffer_);
  }

  Buffer* get() const noexcept { return buffer_; }
  Buffer& operator*() const noexcept { return *buffer_; }
  Buffer* operator->() const noexcept { return buffer_; }
  explicit operator bool() const noexcept { return buffer_ != nullptr; }

 private:
  /// The last holder has no one to race with, and skips the costly atomic step.
  TENSORKIT_OUTLINE static void release(Buffer* buffer) noexcept {
    if (buffer->references.load(std::memory_order_acquire) == 1 ||
        buffer->references.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      buffer->destroy(buffer);
    }
  }

  Buffer* buffer_ = nullptr;
};

}  // namespace tensorkit::detail
