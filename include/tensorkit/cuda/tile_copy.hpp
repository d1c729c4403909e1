#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorkit/core/config.hpp"
#include "tensorkit/cuda/mailbox.hpp"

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

/// Elements of global memory, `stride` bytes apart, and their contiguous place in shared memory.
/// Where both are contiguous and aligned alike, all but the ends are whole vectors.
template <class T>
class Run {
 public:
  TENSORKIT_DEVICE Run(T* tile, T* global, std::int64_t stride, unsigned count)
      : tile_(tile), global_(global), stride_(stride), count_(count), head_(count) {
    if (stride == size && misalignment(tile) == misalignment(global)) {
      head_ = ::min(count, (0U - misalignment(global)) % vector_bytes / size);
    }
    vectors_ = (count - head_) / per_vector;
  }

  /// Starts a copy that takes no registers; `finish_loads` waits for it. Given a mailbox, the copy
  /// engine moves the vectors if there is one, and the share is the whole block's.
  TENSORKIT_DEVICE void load(Share share, [[maybe_unused]] Mailbox* mailbox) const {
    const auto load_one = [](auto* to, const auto* from) { start_load(to, from); };
    for_singles(share, load_one);
#if __CUDA_ARCH__ >= 900
    if (mailbox != nullptr) {
      if (share.thread != 0 || vectors_ == 0) return;
      mailbox->expect(vectors_ * vector_bytes);
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, "
          "[%3];" ::"r"(shared_address(tile_ + head_)),
          "l"(global_ + head_), "r"(vectors_ * vector_bytes), "r"(mailbox->address())
          : "memory");
      return;
    }
#endif
    for_vectors(share, load_one);
  }

  TENSORKIT_DEVICE void store(Share share) const {
    const auto store_one = [](const auto* from, auto* to) { *to = *from; };
    for_vectors(share, store_one);
    for_singles(share, store_one);
  }

 private:
  static constexpr unsigned size = sizeof(T);
  static constexpr unsigned per_vector = vector_bytes / size;

  template <class Unit>
  TENSORKIT_DEVICE static void start_load(Unit* to, const Unit* from) {
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(Unit) == vector_bytes) {  // Only whole vectors can bypass L1.
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from)
                   : "memory");
    } else if constexpr (sizeof(Unit) >= 4) {
      asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared_address(to)), "l"(from),
                   "n"(sizeof(Unit))
                   : "memory");
    } else {
      *to = *from;
    }
#else
    *to = *from;
#endif
  }

  template <class Move>
  TENSORKIT_DEVICE void for_vectors(Share share, Move move) const {
#pragma unroll 1
    for (unsigned i = share.thread; i < vectors_; i += share.threads) {
      move(reinterpret_cast<uint4*>(tile_ + head_) + i,
           reinterpret_cast<uint4*>(global_ + head_) + i);
    }
  }

  template <class Move>
  TENSORKIT_DEVICE void for_singles(Share share, Move move) const {
#pragma unroll 1
    for (unsigned i = share.thread; i < count_ - vectors_ * per_vector; i += share.threads) {
      const unsigned at = i < head_ ? i : i + vectors_ * per_vector;
      move(tile_ + at, reinterpret_cast<T*>(reinterpret_cast<std::byte*>(global_) + at * stride_));
    }
  }

  T* tile_;
  T* global_;
  std::int64_t stride_;
  unsigned count_;
  unsigned head_;  // single elements before the vectors
  unsigned vectors_;
};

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
