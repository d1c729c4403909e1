#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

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
  const std::int64_t pieces = plan.pieces(problem);
  const std::int64_t count = pieces * problem.batches * piece_storage(problem).batch_stride;
  return pieces == 1 ? 0 : static_cast<std::size_t>(count) * sizeof(float);
}

/// The constants and arguments that all three shaders begin with.
struct Setup {
  Setup(const MatmulProblem& problem, std::uint32_t group, const Matrices& a, const Matrices& b,
        const Destination& to) {
    constants.add(group, to.result.type, to.addend.address != 0, to.addend.type, to.packed);
    for (const Matrices* matrices : {&a, &b, &to.result, &to.addend}) {
      arguments.add_address(matrices->address)
          .add(matrices->storage.leading, matrices->storage.batch_stride);
    }
    arguments.add(problem.m, problem.n, problem.k);
  }

  Words<max_constants> constants;
  Words<pushed_arguments> arguments;
};

inline const Shader& shader_for(const Tiling& tiling) {
  if (!tiling.is_cooperative()) return spirv::matmul;
  return tiling.matrix.type == DType::f16 ? spirv::matmul_cooperative_f16
                                          : spirv::matmul_cooperative_bf16;
}

inline void multiply(Context& context, const detail::Launch& launch, const MatmulProblem& problem,
                     const Plan& plan, const Destination& to) {
  constexpr std::uint64_t max_band = 8;
  const Tiling& tiling = plan.tiling;
  const detail::Operand& a = launch.operands[0];
  const detail::Operand& b = launch.operands[1];
  const std::int64_t pack = tiling.is_cooperative() ? 8 : gpu::pack_size;
  const std::int64_t down = ceil_div(problem.m, tiling.m);
  const int band_bits = std::countr_zero(static_cast<std::uint64_t>(down) | max_band);
  Setup setup(problem, tiling.group, {a, problem.a}, {b, problem.b}, to);
  setup.constants.add(problem.type, tiling.m, tiling.n, tiling.k, tiling.part_m, tiling.part_n)
      .add(!problem.a.by_columns, is_in_packs(a, problem.a, pack))
      .add(problem.b.by_columns, is_in_packs(b, problem.b, pack))
      .add(problem.k % tiling.k == 0, problem.m % tiling.m == 0 && problem.n % tiling.n == 0)
      .add(context.features().subgroup_size, tiling.matrix.m, tiling.matrix.n, tiling.matrix.k);
  setup.arguments.add(plan.piece_terms, band_bits, gpu::Divider(ceil_div(problem.n, tiling.n)),
                      gpu::Divider(down >> band_bits), gpu::Divider(problem.batches));
  context.dispatch(launch, {.shader = shader_for(tiling),
                            .constants = setup.constants,
                            .arguments = setup.arguments,
                            .groups = tiling.tiles(problem) * plan.pieces(problem),
                            .flops = 2 * problem.batches * problem.m * problem.n * problem.k,
                            .full_subgroups = tiling.is_cooperative()});
}

inline void join(Context& context, const detail::Launch& launch, const MatmulProblem& problem,
                 const Plan& plan, const Matrices& pieces, const Destination& to) {
  constexpr std::uint32_t group = 128;
  const std::int64_t packs = gpu::packs_of(problem.n);
  Setup setup(problem, group, pieces, {}, to);
  setup.arguments.add(plan.pieces(problem), 0, gpu::Divider(packs), gpu::Divider(problem.m),
                      problem.batches);
  context.dispatch(launch, {.shader = spirv::matmul_join,
                            .constants = setup.constants,
                            .arguments = setup.arguments,
                            .groups = ceil_div(problem.batches * problem.m * packs, group)});
}

inline void run(Context& context, const detail::Launch& launch, const MatmulProblem& problem,
                const Plan& plan) {
  const Destination to = destination_of(launch, problem);
  if (plan.pieces(problem) == 1) return multiply(context, launch, problem, plan, to);

  Matrices pieces(launch.operands.back(), piece_storage(problem));
  pieces.type = DType::f32;
  const Context::Lock held = context.lock();
  multiply(context, launch, problem, plan, {pieces});
  join(context, launch, problem, plan, pieces, to);
}

/// Cooperative matrices if the device has them for `type`.
inline std::vector<Tiling> tilings_for(const Context& context, DType type) {
  std::vector<Tiling> tilings =
      cooperative_tilings(context.features(), type, context.is_software());
  return tilings.empty() ? plain_tilings(context.features(), context.is_software()) : tilings;
}

inline Plan plan_for(const Context& context, const MatmulProblem& problem) {
  return choose_plan(tilings_for(context, problem.type), context.limits(), problem);
}

}  // namespace product

template <FloatElement T>
std::size_t scratch_bytes(Context& context, detail::MatmulKernel<T> /*family*/,
                          const detail::Launch& launch) {
  const detail::MatmulProblem problem(launch);
  return product::scratch_bytes(problem, product::plan_for(context, problem));
}

template <FloatElement T>
void execute(Context& context, detail::MatmulKernel<T> /*family*/, const detail::Launch& launch) {
  const detail::MatmulProblem problem(launch);
  product::run(context, launch, problem, product::plan_for(context, problem));
}

}  // namespace tensorkit::vulkan
