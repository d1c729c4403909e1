#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorkit/cuda.hpp"

namespace tensorkit::test {

/// Runs a convolution's product with the tile size and the pieces given, whatever the estimates
/// say.
template <class Policy>
class ForcedPlan {
 public:
  /// The operands are as a GPU's kernels take them: channels-last, and in whole packs.
  static void multiply(const detail::Convolution& operands, int size, std::int64_t most_pieces) {
    forced = {size, most_pieces};
    static constexpr detail::Kernel kernel{.run = &run};
    static constexpr detail::ConvKernels kernels{&kernel, &scratch_bytes, nullptr, nullptr};
    detail::ConvLauncher<>("conv2d", kernels).multiply(operands);
  }

 private:
  static cuda::convolution::Plan plan(const detail::Launch& launch) {
    return {cuda::convolution::Call(launch, Policy::pass).product(), forced.size, forced.pieces};
  }

  static std::size_t scratch_bytes(const detail::Launch& launch) {
    return cuda::convolution::Call(launch, Policy::pass).scratch_bytes(plan(launch));
  }

  static void run(const detail::Launch& launch) {
    cuda::convolution::launch_with<Policy>(static_cast<cuda::Context&>(*launch.context), launch,
                                           plan(launch));
  }

  static inline struct {
    int size;
    std::int64_t pieces;
  } forced;
};

}  // namespace tensorkit::test
