#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorkit/core/config.hpp"
#include "tensorkit/cuda/mailbox.hpp"

// Moving runs of elements from global to shared memory, whatever their alignment.

namespace tensorkit::cuda {

inline constexpr int vector_bytes = sizeof(uint4);

/// Where a run should start, after an aligned place in shared memory, to move in whole vectors.
TENSORKIT_DEVICE int misalignment(const void* pointer) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(pointer) % vector_bytes);
}

/// The block starts to copy `count` aligned vectors. The copy engine does it, if there is one.
TENSORKIT_DEVICE void start_vectors(uint4* tile, const uint4* global, unsigned count,
                                    [[maybe_unused]] Mailbox& mailbox) {
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x != 0 || count == 0) return;
  mailbox.expect(count * vector_bytes);
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, "
      "[%3];" ::"r"(shared_address(tile)),
      "l"(global), "r"(count * vector_bytes), "r"(mailbox.address())
      : "memory");
#else
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < count; i += blockDim.x) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(tile + i)),
                 "l"(global + i)
                 : "memory");
#else
    tile[i] = global[i];
#endif
  }
#endif
}

/// The block starts to copy `count` elements, `stride` bytes apart, to a contiguous tile;
/// `finish_loads` waits for them. Where they are contiguous too, and aligned as the tile is, all
/// but the ends move as whole vectors.
template <class T>
TENSORKIT_DEVICE void start_run(T* tile, const T* global, std::int64_t stride, unsigned count,
                                Mailbox& mailbox) {
  constexpr unsigned size = sizeof(T);
  constexpr unsigned per_vector = vector_bytes / size;
  constexpr unsigned in_flight = 8;
  const bool is_alike = stride == size && misalignment(tile) == misalignment(global);
  const unsigned head =
      is_alike ? ::min(count, (0U - misalignment(global)) % vector_bytes / size) : count;
  const unsigned vectors = (count - head) / per_vector;
  start_vectors(reinterpret_cast<uint4*>(tile + head),
                reinterpret_cast<const uint4*>(global + head), vectors, mailbox);

  const unsigned singles = count - vectors * per_vector;
#pragma unroll 1
  for (unsigned first = threadIdx.x; first < singles; first += in_flight * blockDim.x) {
    const auto place = [&](unsigned k) {
      const unsigned single = ::min(first + k * blockDim.x, singles - 1);
      return single < head ? single : single + vectors * per_vector;
    };
    T values[in_flight];
#pragma unroll
    for (unsigned k = 0; k < in_flight; ++k) {
      values[k] = *reinterpret_cast<const T*>(reinterpret_cast<const std::byte*>(global) +
                                              place(k) * stride);
    }
#pragma unroll
    for (unsigned k = 0; k < in_flight; ++k) {
      if (first + k * blockDim.x < singles) tile[place(k)] = values[k];
    }
  }
}

/// The whole block calls this before it loads over what it has used.
TENSORKIT_DEVICE void release_tiles() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  __syncthreads();
}

/// The whole block calls this, and then sees all that it has loaded in this round of `mailbox`.
TENSORKIT_DEVICE void finish_loads(Mailbox& mailbox, unsigned round) {
  if (threadIdx.x == 0) {
    mailbox.close();
    mailbox.wait(round);
  }
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

}  // namespace tensorkit::cuda
