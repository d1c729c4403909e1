#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>

#include "tensorkit/cuda/launch.hpp"
#include "tensorkit/cuda/matmul_cublas.hpp"
#include "tensorkit/cuda/matmul_small.hpp"
#include "tensorkit/cuda/pack.hpp"
#include "tensorkit/kernels/matmul.hpp"

namespace tensorkit::cuda {
namespace product {

using detail::MatmulProblem;

/// cuBLASLt's kernels for unaligned rows round a 16-bit result before they add the bias.
inline bool rounds_once(const detail::Launch& launch, const MatmulProblem& problem) {
  constexpr std::int64_t pack = 8;
  if (!problem.has_bias || problem.result_type == DType::f32) return true;
  return is_in_packs(launch.operands[0], problem.a, pack) &&
         is_in_packs(launch.operands[1], problem.b, pack) &&
         is_in_packs(launch.operands[MatmulProblem::result_operand], problem.result, pack) &&
         launch.operands[MatmulProblem::bias_operand].address() % 16 == 0;
}

/// One call of cuBLASLt. For some types and alignments it cannot add a bias: then it leaves its f32
/// sums at the start of the scratch, and `add_bias` finishes them.
class LibraryCall {
 public:
  LibraryCall(Context& context, const detail::Launch& launch, MatmulProblem problem)
      : enqueue_(context), plans_(context.extension<cublas::Plans>()), op_(launch.name) {
    const std::int64_t largest =
        (std::max)({problem.batches, problem.m, problem.n, problem.k, problem.a.leading,
                    problem.b.leading, problem.result.leading});
    if (largest > (std::numeric_limits<std::int32_t>::max)()) {
      detail::fail(op_, ": an extent or stride of ", largest,
                   " is above cuBLASLt's limit of 2^31 - 1");
    }
    const auto address = [&](std::size_t operand) { return launch.operands[operand].address(); };
    at_ = {address(0), address(1), address(MatmulProblem::result_operand),
           problem.has_bias ? address(MatmulProblem::bias_operand) : 0};
    if (rounds_once(launch, problem)) plan_ = &plans_.get(op_, {problem, at_.alignments()});
    if (problem.has_bias && (plan_ == nullptr || !plan_->exists())) {
      problem.has_bias = false;
      problem.result_type = problem.bias_type = DType::f32;
      problem.result = {.leading = problem.n, .batch_stride = problem.m * problem.n};
      sums_bytes_ = detail::round_up(problem.batches * problem.m * problem.n * sizeof(float),
                                     detail::buffer_alignment);
      at_.result = at_.bias = 0;
      plan_ = &plans_.get(op_, {problem, at_.alignments()});
    }
    if (!plan_->exists()) {
      detail::fail(op_, ": cuBLASLt has no kernel for ", problem.type, " shapes ",
                   launch.operands[0].layout.shape, " and ", launch.operands[1].layout.shape,
                   " on ", context.name());
    }
  }

  bool leaves_sums() const { return sums_bytes_ != 0; }
  std::size_t scratch_bytes() const { return sums_bytes_ + plan_->workspace_bytes(); }

  void run(std::uint64_t scratch) const {
    cublas::Addresses at = at_;
    if (leaves_sums()) at.result = scratch;
    plan_->run(op_, plans_.library(), at, scratch + sums_bytes_, enqueue_.stream());
  }

 private:
  Enqueue enqueue_;
  cublas::Plans& plans_;
  std::string_view op_;
  cublas::Addresses at_;
  const cublas::Plan* plan_ = nullptr;
  std::size_t sums_bytes_ = 0;
};

/// A block takes one row of [batches, m, n].
template <FloatElement Out, FloatElement Bias>
__global__ void add_bias(const float* sums, const void* bias, void* result,
                         const MatmulProblem problem) {
  const std::int64_t row = blockIdx.x;
  auto* to = static_cast<BitsOf<Out>*>(result) + row / problem.m * problem.result.batch_stride +
             row % problem.m * problem.result.leading;
  for (std::int64_t column = threadIdx.x; column < problem.n; column += blockDim.x) {
    const float addend = widen<Bias>(static_cast<const BitsOf<Bias>*>(bias)[column]);
    to[column] = narrow<Out>(sums[row * problem.n + column] + addend);
  }
}

template <FloatElement T>
void finish_sums(Context& context, const detail::Launch& launch, const MatmulProblem& problem) {
  const bool wide_bias = problem.bias_type == DType::f32;
  const auto kernel = problem.result_type == DType::f32
                          ? (wide_bias ? &add_bias<float, float> : &add_bias<float, T>)
                          : (wide_bias ? &add_bias<T, float> : &add_bias<T, T>);
  launch_kernel(
      context, launch.name, kernel, {.blocks = problem.batches * problem.m},
      reinterpret_cast<const float*>(launch.operands.back().address()),
      reinterpret_cast<const void*>(launch.operands[MatmulProblem::bias_operand].address()),
      reinterpret_cast<void*>(launch.operands[MatmulProblem::result_operand].address()), problem);
}

}  // namespace product

template <FloatElement T>
std::size_t scratch_bytes(Context& context, detail::MatmulKernel<T> /*family*/,
                          const detail::Launch& launch) {
  const detail::MatmulProblem problem(launch);
  if (small_product::suits(context, problem)) return 0;
  return product::LibraryCall(context, launch, problem).scratch_bytes();
}

template <FloatElement T>
void execute(Context& context, detail::MatmulKernel<T> /*family*/, const detail::Launch& launch) {
  const detail::MatmulProblem problem(launch);
  if constexpr (std::same_as<T, float>) {
    if (small_product::suits(context, problem))
      return small_product::run<T>(context, launch, problem);
  }
  const product::LibraryCall call(context, launch, problem);
  call.run(call.scratch_bytes() != 0 ? launch.operands.back().address() : 0);
  if (call.leaves_sums()) product::finish_sums<T>(context, launch, problem);
}

}  // namespace tensorkit::cuda
