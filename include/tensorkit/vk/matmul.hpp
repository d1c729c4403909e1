#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorkit/kernels/matmul.hpp"
#include "tensorkit/vk/product.hpp"
#include "tensorkit/vk/spirv/matmul.hpp"
#include "tensorkit/vk/spirv/matmul_cooperative_bf16.hpp"
#include "tensorkit/vk/spirv/matmul_cooperative_f16.hpp"
#include "tensorkit/vk/spirv/matmul_join.hpp"

// The product of stored matrices. shaders/matmul_stored.glsl is the other side.

namespace tensorkit::vulkan {
namespace product {

using detail::MatmulProblem;

inline constexpr Family stored_family{spirv::matmul, spirv::matmul_cooperative_f16,
                                      spirv::matmul_cooperative_bf16, spirv::matmul_join};

inline Extents extents_of(const MatmulProblem& problem) {
  return {problem.batches, problem.m, problem.n, problem.k};
}

inline Factor factor_of(const detail::Operand& operand, const detail::MatrixStorage& storage) {
  const std::int64_t pack = is_in_packs(operand, storage, wide_pack)        ? wide_pack
                            : is_in_packs(operand, storage, gpu::pack_size) ? gpu::pack_size
                                                                            : 1;
  return {{operand, storage}, pack};
}

inline Destination destination_of(const detail::Launch& launch, const MatmulProblem& problem) {
  const detail::Operand& result = launch.operands[MatmulProblem::result_operand];
  Destination to{.result = {result, problem.result},
                 .packed = is_in_packs(result, problem.result, gpu::pack_size)};
  if (problem.accumulates) to.addend = to.result;
  if (problem.has_bias) {
    const detail::Operand& bias = launch.operands[MatmulProblem::bias_operand];
    to.addend = {bias, {.leading = 0}};
    to.packed = to.packed && gpu::is_packed(bias);
  }
  return to;
}

inline Product matmul_product(const detail::Launch& launch) {
  const MatmulProblem problem(launch);
  return {stored_family, extents_of(problem), factor_of(launch.operands[0], problem.a),
          factor_of(launch.operands[1], problem.b), destination_of(launch, problem)};
}

}  // namespace product

template <FloatElement T>
std::size_t scratch_bytes(Context& context, detail::MatmulKernel<T> /*family*/,
                          const detail::Launch& launch) {
  return product::scratch_bytes(context, dtype_of<T>,
                                product::extents_of(detail::MatmulProblem(launch)));
}

template <FloatElement T>
void execute(Context& context, detail::MatmulKernel<T> /*family*/, const detail::Launch& launch) {
  product::run(context, launch, product::matmul_product(launch));
}

}  // namespace tensorkit::vulkan
