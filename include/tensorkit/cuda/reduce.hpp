#pragma once

#include <bit>
#include <concepts>
#include <cstdint>

#include "tensorkit/cuda/space.hpp"
#include "tensorkit/cuda/team.hpp"
#include "tensorkit/kernels/reduce.hpp"

namespace tensorkit::cuda {

inline constexpr int reduce_threads = 256;

/// gpu::ReduceGeometry and the output, as the kernel wants them.
struct ReducePlan {
  TENSORKIT_OUTLINE ReducePlan(const gpu::Limits& limits, const detail::Launch& launch) {
    const detail::ReduceSpace space(launch);
    const gpu::ReduceGeometry geometry(limits, space);
    const auto log2 = [](std::int64_t x) {
      return std::countr_zero(static_cast<std::uint64_t>(x));
    };
    blocks = geometry.groups;
    teams = geometry.teams;
    steps = geometry.steps;
    piece_steps = (std::min)(geometry.piece_steps, steps);
    pieces = Extent(space.pieces);
    column_blocks = Extent(geometry.column_blocks);
    column_bits = log2(geometry.columns);
    team_bits = log2(geometry.team);
    reduced_end = space.reduced_end;
    inner = space.inner;
    parameters = space.parameters;
    output = launch.operands.back().address();
    output_type = launch.operands.back().type;
  }

  std::int64_t blocks;
  std::int64_t teams;
  std::int64_t steps;
  std::int64_t piece_steps;
  Extent pieces;
  Extent column_blocks;
  int column_bits;
  int team_bits;
  int reduced_end;
  std::int64_t inner;
  detail::ReduceParameters parameters;
  std::uint64_t output;
  DType output_type;

  template <class T>
  __device__ void store(std::int64_t index, T value) const {
    const auto store_as = [&]<class Stored>(Stored /*type*/, Widened<Stored> result) {
      elements_at<Stored>(output)[index] = narrow<Stored>(result);
    };
    if constexpr (std::same_as<T, float>) {
      value /= parameters.divisor;
      if (output_type == DType::f16) return store_as(f16{}, value);
      if (output_type == DType::bf16) return store_as(bf16{}, value);
    } else if constexpr (std::same_as<T, std::int64_t>) {
      if (output_type == DType::i32) return store_as(std::int32_t{}, detail::argmax_index(value));
    } else if constexpr (std::same_as<T, std::uint32_t>) {
      if (output_type == DType::u8) return store_as(std::uint8_t{}, value);
    }
    store_as(T{}, value);
  }
};

/// What one lane has gathered of the values of type T that it has met, in rising steps.
template <Reducer R, class T>
class Fold {
 public:
  using Result = detail::Accumulator<R, T>;

  __device__ static Result join(Result a, Result b) {
    return detail::scalar_op<detail::combiner(R), Result>(a, b);
  }

  __device__ void start(std::uint32_t /*step*/) { held_ = detail::identity<R, Result>; }
  __device__ void add(bool exists, T value, std::uint32_t /*step*/) {
    held_ = exists ? join(held_, value) : held_;
  }
  __device__ Result result(int /*lane*/) const { return held_; }

 private:
  Result held_;
};

/// Makes its key only at the end: comparing values takes far fewer instructions than keys do.
template <class T>
  requires(sizeof(T) == 4)
class Fold<Reducer::argmax, T> {
 public:
  using Result = std::int64_t;

  __device__ static Result join(Result a, Result b) { return a > b ? a : b; }

  /// A lane that meets nothing has the least value at an index past the last, and never wins.
  __device__ void start(std::uint32_t step) {
    best_ = detail::identity<Reducer::maximum, T>;
    step_ = step;
  }
  __device__ void add(bool exists, T value, std::uint32_t step) {
    const bool better = exists & !(value <= best_) & (best_ == best_);
    best_ = better ? value : best_;
    step_ = better ? step : step_;
  }
  __device__ Result result(int lane) const {
    return detail::argmax_key(detail::argmax_rank(best_), step_ * pack_size + lane);
  }

 private:
  T best_;
  std::uint32_t step_;
};

/// Gathers the packs at steps `first`, `first + team`... below `end`, counted from `origin`.
template <bool Dense, Formula F, class LaneFold>
__device__ __forceinline__ void fold_steps(const Arguments<F>& arguments, const ReducePlan& plan,
                                           const Cursor<F, Offset<Dense>>& origin,
                                           Offset<Dense> first, Offset<Dense> end,
                                           Pack<LaneFold>& folds) {
  using Index = Offset<Dense>;
  constexpr int in_flight = packs_in_flight<F>;
  const int team = 1 << plan.team_bits;
#pragma unroll 1
  for (Index step = first; step < end; step += team * in_flight) {
    Array<Index, in_flight> positions;
    Array<Cursor<F, Index>, in_flight> cursors;
#pragma unroll
    for (int k = 0; k < in_flight; ++k) {
      positions[k] = ::min(step + k * team, end - 1);
      cursors[k] = origin;
    }
    advance(arguments, plan.parameters.outer_rank, plan.reduced_end, positions, cursors);
    Array<Inputs<F, Dense>, in_flight> inputs;
#pragma unroll
    for (int k = 0; k < in_flight; ++k) inputs[k] = fetch<Dense>(arguments, cursors[k]);
#pragma unroll
    for (int k = 0; k < in_flight; ++k) {
      const int lanes =
          step + k * team < end ? lanes_of<Dense>(arguments.space, cursors[k].pack) : 0;
      auto registers = evaluate(arguments.uniforms, inputs[k], lanes);
      const auto& values = detail::slot<PortOf<F, F::program.input_count>::source>(registers);
#pragma unroll
      for (int lane = 0; lane < pack_size; ++lane) {
        folds[lane].add(lane < lanes, values[lane], static_cast<std::uint32_t>(positions[k]));
      }
    }
  }
}

template <Reducer R, Formula F, bool Dense>
__global__ void __launch_bounds__(reduce_threads)
    reduce_kernel(const __grid_constant__ Arguments<F> arguments,
                  const __grid_constant__ ReducePlan plan) {
  using Index = Offset<Dense>;
  using LaneFold = Fold<R, detail::RegisterOf<F, PortOf<F, F::program.input_count>::source>>;
  using Result = typename LaneFold::Result;
  __shared__ Result scratch[reduce_threads];

  const bool by_column = R != Reducer::argmax && plan.parameters.has_inner;
  const int thread = static_cast<int>(threadIdx.x);
  const int columns = 1 << plan.column_bits;
  const int span_bits = plan.column_bits + plan.team_bits;
  const int member = thread >> plan.column_bits & ((1 << plan.team_bits) - 1);
  Index result =
      static_cast<Index>(blockIdx.x) * (reduce_threads >> span_bits) + (thread >> span_bits);
  bool has_work = result < static_cast<Index>(plan.teams);
  Index pack = 0;
  if (by_column) {
    pack = plan.column_blocks.split(result) * columns + (thread & (columns - 1));
    has_work = has_work && pack < static_cast<Index>(arguments.space.packing.packs);
  }
  Index outer = result;
  const Index begin = plan.pieces.split(outer) * static_cast<Index>(plan.piece_steps);
  const Index end =
      begin + ::min(static_cast<Index>(plan.piece_steps), static_cast<Index>(plan.steps) - begin);
  auto origin = locate(arguments, plan.parameters.outer_rank, has_work ? outer : 0);
  if (by_column) origin.advance(arguments, plan.reduced_end, pack);

  Pack<LaneFold> folds;
#pragma unroll
  for (LaneFold& fold : folds.items) fold.start(static_cast<std::uint32_t>(begin + member));
  await_earlier_kernels();
  fold_steps<Dense>(arguments, plan, origin, begin + member, has_work ? end : 0, folds);

  // With an inner axis each lane is a result of its own; otherwise all four make one.
  const auto join = [](Result a, Result b) { return LaneFold::join(a, b); };
  Pack<Result> values = make_pack([&](int lane) { return folds[lane].result(lane); });
  if (!by_column) values[0] = join(join(values[0], values[1]), join(values[2], values[3]));
#pragma unroll 1
  for (int lane = 0; lane < (by_column ? pack_size : 1); ++lane) {
    const Result value =
        join_team(values[0], detail::identity<R, Result>, join, columns, 1 << span_bits, scratch);
    const std::int64_t column = std::int64_t{pack} * pack_size + lane;
    if (has_work && member == 0 && column < plan.inner) {
      plan.store(result * plan.inner + column, value);
    }
    values = {{values[1], values[2], values[3], values[0]}};
  }
}

template <Reducer R, Formula F>
void execute(Context& context, detail::ReduceKernel<R, F> /*family*/,
             const detail::Launch& launch) {
  const auto inputs = launch.operands.first(F::program.input_count);
  const ReducePlan plan(context.limits(), launch);
  const Arguments<F> arguments(context, launch, inputs,
                               {inputs.front().layout.shape.back(), /*interleaved=*/false});
  const bool dense = is_dense(F::program, inputs);
  launch_kernel(context, launch.name,
                dense ? reduce_kernel<R, F, true> : reduce_kernel<R, F, false>,
                {plan.blocks, reduce_threads, 0, /*starts_early=*/true}, arguments, plan);
}

}  // namespace tensorkit::cuda
