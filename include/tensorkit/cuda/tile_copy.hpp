#pragma once

#include <cuda_pipeline_primitives.h>

#include <cstdint>

// Moving runs of elements between global and shared memory, whatever their alignment.

namespace tensorkit::cuda {

inline constexpr int vector_bytes = sizeof(uint4);

/// One thread among those that share a copy.
struct Share {
  int thread;
  int threads;
};

/// Where a run should start, after an aligned place in shared memory, to move in whole vectors.
__device__ inline int misalignment(const void* pointer) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(pointer) % vector_bytes);
}

/// Calls `move(tile + i, run + i * stride)` for a share of `count` elements: on uint4 where the
/// two sides are contiguous and aligned alike, and on single elements round that.
template <class T, class Move>
__device__ __forceinline__ void for_run(T* tile, T* run, std::int64_t stride, int count,
                                        Share share, Move move) {
  constexpr int size = sizeof(T);
  constexpr int per_vector = vector_bytes / size;
  int head = count;
  if (stride == 1 && misalignment(tile) == misalignment(run)) {
    head = ::min(count, (vector_bytes - misalignment(run)) % vector_bytes / size);
  }
  const int vectors = (count - head) / per_vector;
#pragma unroll 1
  for (int i = share.thread; i < vectors; i += share.threads) {
    move(reinterpret_cast<uint4*>(tile + head) + i, reinterpret_cast<uint4*>(run + head) + i);
  }
#pragma unroll 1
  for (int i = share.thread; i < count - vectors * per_vector; i += share.threads) {
    const int at = i < head ? i : i + vectors * per_vector;
    move(tile + at, run + at * stride);
  }
}

/// Starts a copy that takes no registers. `finish_loads` waits for it.
template <class T>
__device__ __forceinline__ void load_run(T* tile, T* run, std::int64_t stride, int count,
                                         Share share) {
  for_run(tile, run, stride, count, share, []<class Unit>(Unit* to, const Unit* from) {
    if constexpr (sizeof(Unit) >= 4) {
      __pipeline_memcpy_async(to, from, sizeof(Unit));
    } else {
      *to = *from;
    }
  });
}

/// The whole block calls this, and then sees all that its threads have loaded.
__device__ inline void finish_loads() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
}

template <class T>
__device__ __forceinline__ void store_run(T* tile, T* run, int count, Share share) {
  for_run(tile, run, 1, count, share, [](const auto* from, auto* to) { *to = *from; });
}

}  // namespace tensorkit::cuda
