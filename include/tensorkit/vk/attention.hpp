#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include "tensorkit/kernels/attention.hpp"
#include "tensorkit/vk/attention_tiling.hpp"
#include "tensorkit/vk/context.hpp"
#include "tensorkit/vk/dispatch.hpp"
#include "tensorkit/vk/schedule.hpp"
#include "tensorkit/vk/spirv/attention.hpp"
#include "tensorkit/vk/spirv/attention_cooperative2_bf16.hpp"
#include "tensorkit/vk/spirv/attention_cooperative2_f16.hpp"
#include "tensorkit/vk/spirv/attention_cooperative_bf16.hpp"
#include "tensorkit/vk/spirv/attention_cooperative_f16.hpp"

// The dispatches of attention. shaders/attention.glsl is the other side.

namespace tensorkit::vulkan {
namespace attention {

using detail::AttentionProblem;

enum class Pass : std::uint8_t { forward, queries, keys };

/// Which operands of a launch a pass uses. One that needs only the first of a pair names it twice.
struct Roles {
  Pass pass;
  std::array<std::size_t, 2> own;
  std::array<std::size_t, 2> stream;
  std::array<std::size_t, 2> results;
  std::array<std::size_t, 2> rows;
};

template <FloatElement T>
const Shader& shader_for(Method method) {
  const bool converts = method == Method::converting;
  if (method == Method::portable || std::same_as<T, float>) return spirv::attention;
  if constexpr (std::same_as<T, f16>) {
    return converts ? spirv::attention_cooperative2_f16 : spirv::attention_cooperative_f16;
  } else {
    return converts ? spirv::attention_cooperative2_bf16 : spirv::attention_cooperative_bf16;
  }
}

/// All but the first, which is left for the first group of a dispatch.
inline Words<> arguments_of(const detail::Launch& launch, const AttentionProblem& problem,
                            const Roles& roles) {
  Words arguments;
  arguments.add(0, problem.batches, problem.heads, problem.key_heads, problem.queries, problem.keys,
                problem.width, (std::min)(problem.reach(), problem.keys - 1), problem.scale);
  for (const auto& pair : {roles.own, roles.stream, roles.results}) {
    for (const std::size_t role : pair) {
      const detail::Operand& heads = launch.operands[role];
      arguments.add_address(heads.address());
      for (int axis = 0; axis < 3; ++axis) {
        arguments.add(heads.layout.strides[axis] * size_of(heads.type) /
                      detail::attention_alignment);
      }
    }
  }
  for (const std::size_t role : roles.rows) arguments.add_address(launch.operands[role].address());
  if (problem.mask != nullptr) {
    arguments.add_address(problem.mask->address());
    for (const std::int64_t stride : problem.mask->layout.strides) arguments.add(stride);
  }
  return arguments;
}

inline void run(Context& context, const detail::Launch& launch, const Roles& roles,
                const Tiling& tiling, const Shader& shader) {
  const AttentionProblem problem(launch);
  Words<max_constants> constants;
  constants
      .add(tiling.group, roles.pass, launch.operands[0].type, problem.has_mask,
           problem.has_mask ? problem.mask->type : DType::f32)
      .add(tiling.own, tiling.step, tiling.columns, tiling.depth)
      .add(context.features().subgroup_size, tiling.matrix.m, tiling.matrix.n, tiling.matrix.k)
      .add(context.is_software());
  Words arguments = arguments_of(launch, problem, roles);

  const Shape& own = launch.operands[roles.own[0]].layout.shape;
  const std::int64_t groups =
      own[0] * ceil_div(own[1], tiling.own) * own[2] * ceil_div(problem.width, tiling.columns);
  const std::int64_t steps = roles.pass == Pass::keys
                                 ? ceil_div(problem.queries, tiling.step) * problem.group()
                                 : ceil_div(problem.keys, tiling.step);
  const std::int64_t streamed = steps * tiling.step;
  if (context.is_software() && steps > most_software_steps(tiling, problem.width)) {
    detail::fail(launch.name, ": ", context.name(), " cuts long loops short, so the limit is ",
                 most_software_steps(tiling, problem.width) * tiling.step,
                 " keys, and as many queries over the heads that share a key head; this needs ",
                 streamed);
  }
  const std::int64_t products = 2 + static_cast<std::int64_t>(roles.pass);
  const std::int64_t group_flops = 2 * products * tiling.own * streamed * problem.width;
  // Long work is cut into dispatches that each fit one submission, but still fill the device.
  const std::int64_t most_groups =
      (std::min<std::int64_t>)(context.features().max_groups_per_axis,
                               (std::max)(replay_budget.work * flops_per_byte / group_flops,
                                          context.limits().resident_threads / tiling.group));
  const std::int64_t share = ceil_div(groups, ceil_div(groups, most_groups));
  for (std::int64_t first = 0; first < groups; first += share) {
    const std::int64_t count = (std::min)(share, groups - first);
    arguments[0] = static_cast<std::uint32_t>(first);
    context.dispatch(launch, {.shader = shader,
                              .constants = constants,
                              .arguments = arguments,
                              .groups = count,
                              .flops = count * group_flops,
                              .full_subgroups = tiling.method != Method::portable,
                              .overlaps_previous = first != 0 || roles.pass == Pass::queries});
  }
}

template <FloatElement T>
void run(Context& context, const detail::Launch& launch, const Roles& roles) {
  const auto width = static_cast<std::uint32_t>(AttentionProblem(launch).width);
  const Tiling tiling =
      choose_tiling(context.features(), dtype_of<T>, width, context.is_software());
  run(context, launch, roles, tiling, shader_for<T>(tiling.method));
}

}  // namespace attention

template <FloatElement T>
void execute(Context& context, detail::AttentionKernel<T> of, const detail::Launch& launch) {
  attention::run<T>(context, launch,
                    {.pass = attention::Pass::forward,
                     .own = {of.q, of.q},
                     .stream = {of.k, of.v},
                     .results = {of.y, of.y},
                     .rows = {of.log_sum_exp, of.log_sum_exp}});
}

template <FloatElement T>
void execute(Context& context, detail::AttentionBackKernel<T> of, const detail::Launch& launch) {
  // The keys' groups are few and long, so they go first, and the queries' fill the gaps.
  attention::run<T>(context, launch,
                    {.pass = attention::Pass::keys,
                     .own = {of.k, of.v},
                     .stream = {of.q, of.dy},
                     .results = {of.dk, of.dv},
                     .rows = {of.log_sum_exp, of.delta}});
  attention::run<T>(context, launch,
                    {.pass = attention::Pass::queries,
                     .own = {of.q, of.dy},
                     .stream = {of.k, of.v},
                     .results = {of.dq, of.dq},
                     .rows = {of.log_sum_exp, of.delta}});
}

}  // namespace tensorkit::vulkan
