#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorkit/core/config.hpp"

// Moving runs of elements between global and shared memory, whatever their alignment.

namespace tensorkit::cuda {

inline constexpr int vector_bytes = sizeof(uint4);

/// One thread among those that share a copy.
struct Share {
  int thread;
  int threads;
};

/// Where a run should start, after an aligned place in shared memory, to move in whole vectors.
TENSORKIT_DEVICE int misalignment(const void* pointer) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(pointer) % vector_bytes);
}

/// Calls `move(in_tile, in_run)` for a share of `count` elements, `stride` bytes apart in the run:
/// on uint4 where both sides are contiguous and aligned alike, and on single elements round that.
template <class T, class Move>
TENSORKIT_DEVICE void for_run(T* tile, T* run, std::int64_t stride, int count, Share share,
                              Move move) {
  constexpr unsigned size = sizeof(T);
  constexpr unsigned per_vector = vector_bytes / size;
  unsigned head = count;
  if (stride == size && misalignment(tile) == misalignment(run)) {
    head = ::min(head, (0U - misalignment(run)) % vector_bytes / size);
  }
  const unsigned vectors = (count - head) / per_vector;
#pragma unroll 1
  for (unsigned i = share.thread; i < vectors; i += share.threads) {
    move(reinterpret_cast<uint4*>(tile + head) + i, reinterpret_cast<uint4*>(run + head) + i);
  }
#pragma unroll 1
  for (unsigned i = share.thread; i < count - vectors * per_vector; i += share.threads) {
    const unsigned at = i < head ? i : i + vectors * per_vector;
    move(tile + at, reinterpret_cast<T*>(reinterpret_cast<std::byte*>(run) + at * stride));
  }
}

/// Starts a copy that takes no registers. `finish_loads` waits for it.
template <class T>
TENSORKIT_DEVICE void load_run(T* tile, T* run, std::int64_t stride, int count, Share share) {
  for_run(tile, run, stride, count, share, []<class Unit>(Unit* to, const Unit* from) {
#if __CUDA_ARCH__ >= 800
    [[maybe_unused]] const auto target = static_cast<unsigned>(__cvta_generic_to_shared(to));
    if constexpr (sizeof(Unit) == vector_bytes) {  // Only whole vectors can bypass L1.
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(from) : "memory");
    } else if constexpr (sizeof(Unit) >= 4) {
      asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(target), "l"(from),
                   "n"(sizeof(Unit))
                   : "memory");
    } else {
      *to = *from;
    }
#else
    *to = *from;
#endif
  });
}

/// The whole block calls this, and then sees all that its threads have loaded.
TENSORKIT_DEVICE void finish_loads() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

template <class T>
TENSORKIT_DEVICE void store_run(T* tile, T* run, int count, Share share) {
  for_run(tile, run, sizeof(T), count, share, [](const auto* from, auto* to) { *to = *from; });
}

}  // namespace tensorkit::cuda
