#pragma once

#include <cstdint>

#include "tensorkit/core/config.hpp"

// Waiting for bytes that sm_90's copy engine, or another block of a cluster, puts in shared memory.

namespace tensorkit::cuda {

TENSORKIT_DEVICE unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// A barrier in shared memory that counts bytes, round after round. One thread says what to
/// `expect` and then `close`s the round; all may `wait` for it. On older devices it does nothing.
class Mailbox {
 public:
  /// By one thread, and followed by a barrier among all who use it.
  TENSORKIT_DEVICE void open() {
#if __CUDA_ARCH__ >= 900
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(address()) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
  }

  TENSORKIT_DEVICE void expect([[maybe_unused]] unsigned bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(bytes)
                 : "memory");
#endif
  }

  TENSORKIT_DEVICE void close() {
#if __CUDA_ARCH__ >= 900
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
#endif
  }

  /// Rounds count from 0.
  TENSORKIT_DEVICE void wait([[maybe_unused]] unsigned round) const {
#if __CUDA_ARCH__ >= 900
    for (unsigned done = 0; done == 0;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
          "  selp.u32 %0, 1, 0, p; }"
          : "=r"(done)
          : "r"(address()), "r"(round % 2)
          : "memory");
    }
#endif
  }

  TENSORKIT_DEVICE unsigned address() const { return shared_address(&state_); }

 private:
  std::uint64_t state_;
};

/// Shared memory through which the blocks of a cluster join one value each.
class ClusterExchange {
 public:
  static constexpr int max_blocks = 8;  ///< The most that every device with clusters can run.

  /// All threads of the cluster call this first.
  TENSORKIT_DEVICE void open() {
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x < 2) mailboxes_[threadIdx.x].open();
    __cluster_barrier_arrive_relaxed();
#endif
  }

  /// Gives all threads of the cluster the result, in a fixed order. Rounds count from 0, and a
  /// barrier of the block stands between each two, so no block gets two ahead of another.
  template <class Join>
  TENSORKIT_DEVICE float join(float value, [[maybe_unused]] Join join_two,
                              [[maybe_unused]] unsigned blocks, [[maybe_unused]] unsigned round) {
#if __CUDA_ARCH__ >= 900
    if (round == 0) __cluster_barrier_wait();  // All mailboxes are open.
    Mailbox& mailbox = mailboxes_[round % 2];
    const float* const values = values_[round % 2];
    if (threadIdx.x == 0) {
      mailbox.expect(blocks * sizeof(float));
      mailbox.close();
    }
    if (threadIdx.x < blocks) {
      asm volatile(
          "{ .reg .u32 slot, box;"
          "  mapa.shared::cluster.u32 slot, %0, %2; mapa.shared::cluster.u32 box, %1, %2;"
          "  st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [slot], %3, [box]; }" ::"r"(
              shared_address(values + (blockIdx.x & (blocks - 1)))),
          "r"(mailbox.address()), "r"(threadIdx.x), "f"(value)
          : "memory");
    }
    mailbox.wait(round / 2);
    value = values[0];
#pragma unroll 1
    for (unsigned block = 1; block < blocks; ++block) value = join_two(value, values[block]);
#endif
    return value;
  }

 private:
  Mailbox mailboxes_[2];
  float values_[2][max_blocks];
};

}  // namespace tensorkit::cuda
