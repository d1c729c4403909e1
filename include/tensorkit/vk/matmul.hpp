#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorkit/kernels/matmul.hpp"
#include "tensorkit/vk/context.hpp"
#include "tensorkit/vk/dispatch.hpp"
#include "tensorkit/vk/matmul_tiling.hpp"
#include "tensorkit/vk/spirv/matmul.hpp"
#include "tensorkit/vk/spirv/matmul_cooperative_bf16.hpp"
#include "tensorkit/vk/spirv/matmul_cooperative_f16.hpp"
#include "tensorkit/vk/spirv/matmul_join.hpp"

// The dispatches of a product. shaders/matmul.glsl is the other side.

namespace tensorkit::vulkan {
namespace product {

/// A batch of matrices as a shader receives it. With no address it is absent.
struct Matrices {
  Matrices() = default;
  Matrices(const detail::Operand& operand, const detail::MatrixStorage& how)
      : address(operand.address()), storage(how), type(operand.type) {}

  std::uint64_t address = 0;
  detail::MatrixStorage storage{.leading = 0};
  DType type = DType::f32;
};

/// Where sums go, and what is added to them on the way.
struct Destination {
  Matrices result;
  Matrices addend{};
  bool packed = true;
};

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

/// The scratch holds each piece's sums as f32 [pieces, batches, m, n], in rows of whole packs.
inline detail::MatrixStorage piece_storage(const MatmulProblem& problem) {
  const std::int64_t leading = detail::round_up(problem.n, gpu::pack_size);
  return {.leading = leading, .batch_stride = problem.m * leading};
}

inline std::size_t scratch_bytes(const MatmulProblem& problem, const Plan& plan) {
  const std::int64_t pieces = ceil_div(problem.k, plan.piece_terms);
  const std::int64_t count = pieces * problem.batches * piece_storage(problem).batch_stride;
  return pieces == 1 ? 0 : static_cast<std::size_t>(count) * sizeof(float);
}

/// The constants and arguments that all three shaders begin with.
struct Words {
  Words(const MatmulProblem& problem, const Plan& plan, std::uint32_t group, const Matrices& a,
        const Matrices& b, const Destination& to) {
    constants.add(group, to.result.type, to.addend.address != 0, to.addend.type, to.packed);
    for (const Matrices* matrices : {&a, &b, &to.result, &to.addend}) {
      arguments.add_address(matrices->address)
          .add(matrices->storage.leading, matrices->storage.batch_stride);
    }
    arguments.add(problem.m, problem.n, problem.k, problem.batches,
                  ceil_div(problem.k, plan.piece_terms), plan.piece_terms);
  }

  vulkan::Words<max_constants> constants;
  vulkan::Words<pushed_arguments> arguments;
};

inline void multiply(Context& context, const detail::Launch& launch, const MatmulProblem& problem,
                     const Plan& plan, const Shader& shader, const Destination& to) {
  const Tiling& tiling = plan.tiling;
  const detail::Operand& a = launch.operands[0];
  const detail::Operand& b = launch.operands[1];
  const std::int64_t pack = tiling.is_cooperative() ? 8 : gpu::pack_size;
  Words words(problem, plan, tiling.group, {a, problem.a}, {b, problem.b}, to);
  words.constants.add(problem.type, tiling.m, tiling.n, tiling.k, tiling.part_m, tiling.part_n)
      .add(!problem.a.by_columns, is_in_packs(a, problem.a, pack))
      .add(problem.b.by_columns, is_in_packs(b, problem.b, pack))
      .add(context.features().subgroup_size, tiling.matrix.m, tiling.matrix.n, tiling.matrix.k,
           tiling.stages);
  context.dispatch(launch, {.shader = shader,
                            .constants = words.constants,
                            .arguments = words.arguments,
                            .groups = tiling.tiles(problem) * ceil_div(problem.k, plan.piece_terms),
                            .flops = 2 * problem.batches * problem.m * problem.n * problem.k,
                            .full_subgroups = tiling.is_cooperative()});
}

inline const Shader& shader_for(const Tiling& tiling) {
  if (!tiling.is_cooperative()) return spirv::matmul;
  return tiling.matrix.type == DType::f16 ? spirv::matmul_cooperative_f16
                                          : spirv::matmul_cooperative_bf16;
}

inline void run(Context& context, const detail::Launch& launch, const MatmulProblem& problem,
                const Plan& plan, const Shader& shader) {
  const Destination to = destination_of(launch, problem);
  if (problem.k <= plan.piece_terms) return multiply(context, launch, problem, plan, shader, to);

  Matrices pieces(launch.operands.back(), piece_storage(problem));
  pieces.type = DType::f32;
  const Context::Lock held = context.lock();
  multiply(context, launch, problem, plan, shader, {pieces});
  constexpr std::uint32_t group = 128;
  const Words words(problem, plan, group, pieces, {}, to);
  const std::int64_t packs = problem.batches * problem.m * gpu::packs_of(problem.n);
  context.dispatch(launch, {.shader = spirv::matmul_join,
                            .constants = words.constants,
                            .arguments = words.arguments,
                            .groups = ceil_div(packs, group)});
}

}  // namespace product

template <FloatElement T>
std::size_t scratch_bytes(Context& context, detail::MatmulKernel<T> /*family*/,
                          const detail::Launch& launch) {
  const detail::MatmulProblem problem(launch);
  return product::scratch_bytes(
      problem, product::choose_plan(context.features(), context.limits(), problem));
}

template <FloatElement T>
void execute(Context& context, detail::MatmulKernel<T> /*family*/, const detail::Launch& launch) {
  const detail::MatmulProblem problem(launch);
  const product::Plan plan = product::choose_plan(context.features(), context.limits(), problem);
  product::run(context, launch, problem, plan, product::shader_for(plan.tiling));
}

}  // namespace tensorkit::vulkan
