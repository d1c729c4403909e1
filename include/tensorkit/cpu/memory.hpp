#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <utility>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "tensorkit/core/buffer.hpp"
#include "tensorkit/core/config.hpp"
#include "tensorkit/core/error.hpp"
#include "tensorkit/core/pool.hpp"

namespace tensorkit::cpu {

using detail::Buffer;

/// Every CPU tensor starts on a cache line.
inline constexpr std::size_t line_bytes = 64;

inline detail::Place host_place(std::byte* pointer) {
  return {reinterpret_cast<std::uintptr_t>(pointer), pointer};
}

inline std::byte* align_up(void* pointer, std::size_t alignment) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  return static_cast<std::byte*>(pointer) + (detail::round_up(address, alignment) - address);
}

/// The memory of all CPU devices. Small tensors come straight from malloc, in one piece with their
/// header. Large ones are pooled, because fresh pages cost more than most ops that fill them.
class Heap {
 public:
  /// Never destroyed, so that tensors with static lifetime can outlive `main`.
  static Heap& instance() {
    static Heap& heap = *new Heap;
    return heap;
  }

  /// A buffer with no context yet.
  static Buffer* allocate(std::size_t bytes) {
    if (bytes > most_unpooled_bytes) return instance().allocate_pooled(bytes);
    void* block = std::malloc(sizeof(Buffer) + line_bytes + bytes);
    if (block == nullptr) out_of_memory(bytes);
    return new (block) Buffer{
        .context = nullptr,
        .destroy =
            [](Buffer* buffer) noexcept {
              buffer->~Buffer();
              std::free(buffer);
            },
        .bytes = bytes,
        .place = host_place(align_up(static_cast<std::byte*>(block) + sizeof(Buffer), line_bytes))};
  }

  MemoryUse use() {
    const std::lock_guard held(mutex_);
    return pool_.use();
  }

  void trim() {
    const std::lock_guard held(mutex_);
    drop_idle_slabs();
  }

 private:
  static constexpr std::size_t most_unpooled_bytes = std::size_t{16} << 10U;
  static constexpr std::size_t huge_page_bytes = std::size_t{2} << 20U;

  [[noreturn]] static void out_of_memory(std::size_t bytes) {
    detail::fail("allocate: the CPU is out of memory: ", bytes, " bytes wanted");
  }

  TENSORKIT_COLD static std::optional<detail::Slab> new_slab(std::size_t bytes) {
    void* block = std::malloc(bytes + huge_page_bytes);
    if (block == nullptr) return std::nullopt;
    std::byte* start = align_up(block, huge_page_bytes);
#ifdef MADV_HUGEPAGE
    madvise(start, bytes, MADV_HUGEPAGE);
#endif
    return detail::Slab{host_place(start), bytes, {block, std::free}};
  }

  TENSORKIT_COLD void drop_idle_slabs() {
    pool_.trim([](const auto&) {});
  }

  TENSORKIT_OUTLINE Buffer* allocate_pooled(std::size_t bytes) {
    const std::lock_guard held(mutex_);
    std::optional<detail::Place> place;
    while (!(place = pool_.take(bytes))) {
      if (pool_.bloated_by(bytes)) drop_idle_slabs();
      std::optional<detail::Slab> slab = new_slab(pool_.slab_bytes_for(bytes));
      if (!slab) {
        drop_idle_slabs();
        slab = new_slab(pool_.slab_bytes_for(bytes));
      }
      if (!slab) out_of_memory(bytes);
      pool_.add(std::move(*slab));
    }
    return new Buffer{
        .context = nullptr, .destroy = &release_pooled, .bytes = bytes, .place = *place};
  }

  static void release_pooled(Buffer* dropped) noexcept {
    const std::unique_ptr<Buffer> buffer(dropped);
    const std::lock_guard held(instance().mutex_);
    instance().pool_.give_back(buffer->place.address, buffer->bytes);
  }

  std::mutex mutex_;
  detail::Pool pool_{std::size_t{8} << 20U};
};

/// Working memory for a kernel, on a cache line. Declare it thread_local: it grows and is kept.
class Scratch {
 public:
  /// At least `count` elements. Invalidates what the last call returned.
  template <class T = std::byte>
  T* get(std::int64_t count) {
    const std::size_t bytes = static_cast<std::size_t>(count) * sizeof(T);
    if (!buffer_ || buffer_->bytes < bytes) buffer_ = detail::BufferRef(Heap::allocate(bytes));
    return reinterpret_cast<T*>(buffer_->place.host);
  }

 private:
  detail::BufferRef buffer_;
};

}  // namespace tensorkit::cpu
