#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tensorkit/core/dtype.hpp"
#include "tensorkit/cuda/launch.hpp"
#include "tensorkit/cuda/team.hpp"

// The kinds of device code that kernels for the tensor cores are written for.

namespace tensorkit::cuda {

/// What the device code was compiled for. Code for an older GPU also runs on newer ones.
enum class Target : std::uint8_t {
  sm_75,   ///< 64 KiB of shared memory, tensor cores for f16 alone, no asynchronous copies.
  sm_80,   ///< 99 KiB on every GPU that runs it.
  sm_90a,  ///< 227 KiB, and `wgmma`.
};

/// Meaningful in device code only: the host asks `compiled_target`.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
inline constexpr Target device_target = Target::sm_90a;
#elif __CUDA_ARCH__ >= 800
inline constexpr Target device_target = Target::sm_80;
#else
inline constexpr Target device_target = Target::sm_75;
#endif

constexpr int shared_limit(Target target) {
  return 1024 * (target == Target::sm_75 ? 64 : target == Target::sm_80 ? 99 : 227);
}

/// Never run. Its launch bound tells the host which target's code the driver has picked.
template <FloatElement T>
__global__ void __launch_bounds__(warp_size << static_cast<int>(device_target)) target_probe() {}

template <FloatElement T>
Target compiled_target(Context& context, std::string_view op) {
  struct Known {
    std::optional<Target> target;
  };
  const Enqueue current(context);
  std::optional<Target>& known = context.extension<Known>().target;
  if (!known) {
    cudaFuncAttributes attributes{};
    check(op, cudaFuncGetAttributes(&attributes, target_probe<T>));
    known = static_cast<Target>(attributes.maxThreadsPerBlock / (2 * warp_size));
  }
  return *known;
}

}  // namespace tensorkit::cuda
