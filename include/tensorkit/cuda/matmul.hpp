#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "tensorkit/cuda/launch.hpp"
#include "tensorkit/cuda/matmul_cublas.hpp"
#include "tensorkit/cuda/matmul_small.hpp"
#include "tensorkit/kernels/matmul.hpp"

namespace tensorkit::cuda {

/// Call under an `Enqueue`.
inline const cublas::Plan& plan_for(Context& context, const detail::Launch& launch,
                                    const detail::MatmulProblem& problem) {
  const std::int64_t largest =
      (std::max)({problem.batches, problem.m, problem.n, problem.k, problem.a.leading,
                  problem.b.leading, problem.result.leading});
  if (largest > (std::numeric_limits<std::int32_t>::max)()) {
    detail::fail(launch.name, ": an extent or stride of ", largest,
                 " is above cuBLASLt's limit of 2^31 - 1");
  }
  const cublas::Plan& plan = context.extension<cublas::Plans>().get(launch.name, {launch, problem});
  if (!plan.exists()) {
    detail::fail(launch.name, ": cuBLASLt has no kernel for ", problem.type, " shapes ",
                 launch.operands[0].layout.shape, " and ", launch.operands[1].layout.shape, " on ",
                 context.name());
  }
  return plan;
}

template <FloatElement T>
std::size_t scratch_bytes(Context& context, detail::MatmulKernel<T> /*family*/,
                          const detail::Launch& launch) {
  const detail::MatmulProblem problem(launch);
  if (small_product::choose_tile(context, problem) != 0) return 0;
  const Enqueue enqueue(context);
  return plan_for(context, launch, problem).workspace_bytes();
}

template <FloatElement T>
void execute(Context& context, detail::MatmulKernel<T> /*family*/, const detail::Launch& launch) {
  const detail::MatmulProblem problem(launch);
  if constexpr (std::same_as<T, float>) {
    const int tile = small_product::choose_tile(context, problem);
    if (tile == 16) return small_product::launch<T, 16>(context, launch, problem);
    if (tile == 32) return small_product::launch<T, 32>(context, launch, problem);
  }
  const Enqueue enqueue(context);
  plan_for(context, launch, problem)
      .run(context.extension<cublas::Plans>().library(), launch, problem, enqueue.stream());
}

}  // namespace tensorkit::cuda
