#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "tensorkit/cuda/attention_passes.hpp"
#include "tensorkit/cuda/launch.hpp"
#include "tensorkit/cuda/target.hpp"
#include "tensorkit/kernels/attention.hpp"

// Launching the attention kernels.

namespace tensorkit::cuda {
namespace fused_attention {

inline Strided strided(const detail::Operand& operand, int head_axis, int token_axis) {
  const auto bytes = [&](int axis) { return operand.layout.strides[axis] * size_of(operand.type); };
  return {reinterpret_cast<std::byte*>(operand.address()), bytes(0), bytes(head_axis),
          bytes(token_axis)};
}

/// The arguments and the grid of one pass.
struct PassPlan {
  TENSORKIT_OUTLINE PassPlan(const Context& context, const detail::Launch& launch, Pass pass,
                             const Tiling& tiling, int width) {
    const detail::AttentionProblem problem(launch);
    const bool by_keys = pass == Pass::key_back;
    const auto element_bytes = static_cast<int>(size_of(launch.operands[0].type));
    bind_operands(launch, pass);
    if (problem.mask != nullptr) bind_mask(*problem.mask, by_keys);
    arguments.scale = problem.scale;
    arguments.row_bytes = static_cast<int>(problem.width) * element_bytes;
    arguments.rows = static_cast<int>(by_keys ? problem.keys : problem.queries);
    arguments.columns = static_cast<int>(by_keys ? problem.queries : problem.keys);
    arguments.reach = static_cast<int>(problem.reach());
    arguments.heads = static_cast<int>(by_keys ? problem.key_heads : problem.heads);
    arguments.group = static_cast<int>(problem.group());

    const std::int64_t sequences = problem.batches * arguments.heads;
    const int parts =
        detail::ceil_div(arguments.rows, tiling.rows()) * (width / result_width(pass, width));
    // Half of the cache, for what the blocks that share a key head stream through.
    const std::int64_t streamed_bytes =
        std::int64_t{2} * arguments.columns * arguments.row_bytes * (by_keys ? problem.group() : 1);
    const std::int64_t key_heads = 1 + context.properties().l2CacheSize / 2 / streamed_bytes;
    const std::int64_t cohorts = detail::ceil_div(problem.batches * problem.key_heads, key_heads);
    arguments.sequences = static_cast<unsigned>(sequences);
    arguments.parts = static_cast<unsigned>(parts);
    arguments.cohort = static_cast<unsigned>(detail::ceil_div(sequences, cohorts));
    grid = {.blocks = sequences * parts,
            .threads = tiling.threads(),
            .shared_bytes =
                static_cast<std::size_t>(SharedPlan(tiling, pass, width * element_bytes).total),
            .starts_early = true};
  }

  SweepArguments arguments{};
  Grid grid;

 private:
  void bind_mask(const detail::Operand& mask, bool by_keys) {
    const std::int64_t size = size_of(mask.type);
    const Strided rows = arguments.mask = strided(mask, 1, by_keys ? 3 : 2);
    const std::int64_t starts = static_cast<std::int64_t>(mask.address()) | rows.batch_stride |
                                rows.head_stride | rows.token_stride;
    arguments.mask_column_stride = mask.layout.strides[by_keys ? 2 : 3] * size;
    arguments.mask_is_f32 = mask.type == DType::f32;
    arguments.mask_in_pairs = arguments.mask_column_stride == size && starts % (2 * size) == 0;
  }

  void bind_operands(const detail::Launch& launch, Pass pass) {
    using Forward = detail::AttentionKernel<float>;
    using Back = detail::AttentionBackKernel<float>;
    const auto bind = [&](Strided* slots, std::initializer_list<std::size_t> operands) {
      for (const std::size_t index : operands) *slots++ = strided(launch.operands[index], 2, 1);
    };
    const auto floats = [&](std::size_t index) {
      return reinterpret_cast<float*>(launch.operands[index].address());
    };
    SweepArguments& a = arguments;
    bind(pass == Pass::key_back ? a.resident : a.streamed, {Forward::k, Forward::v});
    if (pass == Pass::forward) {
      bind(a.resident, {Forward::q});
      bind(a.results, {Forward::y});
      a.log_sum_exp = floats(Forward::log_sum_exp);
      return;
    }
    bind(pass == Pass::key_back ? a.streamed : a.resident, {Back::q, Back::dy});
    pass == Pass::key_back ? bind(a.results, {Back::dk, Back::dv}) : bind(a.results, {Back::dq});
    a.log_sum_exp = floats(Back::log_sum_exp);
    a.delta = floats(Back::delta);
  }
};

template <class Policy>
PassPlan plan_pass(Context& context, const detail::Launch& launch, Pass pass) {
  const Target target = compiled_target<typename Policy::Element>(context, launch.name);
  return {context, launch, pass, Policy::tiling(target, pass), Policy::width};
}

template <class Policy, FloatElement T>
void launch_with(Context& context, detail::AttentionKernel<T> /*family*/,
                 const detail::Launch& launch) {
  const PassPlan plan = plan_pass<Policy>(context, launch, Pass::forward);
  launch_kernel(context, launch.name, forward_kernel<Policy>, plan.grid, plan.arguments);
}

template <class Policy, FloatElement T>
void launch_with(Context& context, detail::AttentionBackKernel<T> /*family*/,
                 const detail::Launch& launch) {
  const PassPlan keys = plan_pass<Policy>(context, launch, Pass::key_back);
  const PassPlan queries = plan_pass<Policy>(context, launch, Pass::query_back);
  Grid grid = keys.grid;
  grid.blocks += queries.grid.blocks;
  grid.shared_bytes = (std::max)(grid.shared_bytes, queries.grid.shared_bytes);
  launch_kernel(context, launch.name, backward_kernel<Policy>, grid, keys.arguments,
                queries.arguments);
}

/// Launches the narrowest kernel that is wide enough.
template <FloatElement T, int Width = panel_bytes / sizeof(T), class Family>
void launch_fitting(Context& context, Family family, const detail::Launch& launch) {
  if constexpr (Width < detail::attention_max_width) {
    if (detail::AttentionProblem(launch).width > Width) {
      return launch_fitting<T, 2 * Width>(context, family, launch);
    }
  }
  launch_with<Tuned<T, Width>>(context, family, launch);
}

}  // namespace fused_attention

template <FloatElement T>
void execute(Context& context, detail::AttentionKernel<T> family, const detail::Launch& launch) {
  fused_attention::launch_fitting<T>(context, family, launch);
}

template <FloatElement T>
void execute(Context& context, detail::AttentionBackKernel<T> family,
             const detail::Launch& launch) {
  fused_attention::launch_fitting<T>(context, family, launch);
}

}  // namespace tensorkit::cuda
