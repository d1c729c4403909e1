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
    piece_steps = (std::min)(geometry.piece_steps, geometry.steps);
    const bool cuts_last_axis = space.parameters.outer_rank + 1 == space.shape.rank();
    piece_stride = cuts_last_axis ? geometry.piece_steps : space.parameters.span;
    pieces = Extent(space.pieces);
    column_blocks = Extent(geometry.column_blocks);
    column_bits = log2(geometry.columns);
    team_bits = log2(geometry.team);
    reduced_end = space.reduced_end;
    inner = space.inner;
    packing = Packing::adjacent(space.shape.back());
    parameters = space.parameters;
    output = launch.operands.back().address();
    output_type = launch.operands.back().type;
  }

  std::int64_t blocks;
  std::uint64_t teams;
  std::uint64_t steps;
  std::uint64_t piece_steps;
  std::uint64_t piece_stride;  ///< Along the first reduced axis, as a Space counts it.
  Packing packing;
  Extent pieces;
  Extent column_blocks;
  int column_bits;
  int team_bits;
  int reduced_end;
  std::uint64_t inner;
  detail::ReduceParameters parameters;
  std::uint64_t output;
  DType output_type;

  template <Element Stored>
  TENSORKIT_DEVICE void store_as(std::uint64_t index, Widened<Stored> value) const {
    elements_at<Stored>(output)[index] = narrow<Stored>(value);
  }

  template <class T>
  TENSORKIT_DEVICE void store(std::uint64_t index, T value) const {
    if constexpr (std::same_as<T, float>) {
      value /= parameters.divisor;
      if (output_type == DType::f16) return store_as<f16>(index, value);
      if (output_type == DType::bf16) return store_as<bf16>(index, value);
    } else if constexpr (std::same_as<T, std::int64_t>) {
      if (output_type == DType::i32)
        return store_as<std::int32_t>(index, detail::argmax_index(value));
    } else if constexpr (std::same_as<T, std::uint32_t>) {
      if (output_type == DType::u8) return store_as<std::uint8_t>(index, value);
    }
    store_as<T>(index, value);
  }
};

/// What one lane has gathered of the values of type T that it has met, in rising steps. A lane that
/// does not exist repeats an earlier element, which changes only a sum.
template <Reducer R, class T>
class Fold {
 public:
  using Result = detail::Accumulator<R, T>;

  TENSORKIT_DEVICE static Result join(Result a, Result b) {
    return detail::scalar_op<detail::combiner(R), Result>(a, b);
  }

  TENSORKIT_DEVICE void start(std::uint32_t /*step*/) { held_ = detail::identity<R, Result>; }
  TENSORKIT_DEVICE void add(bool exists, T value, std::uint32_t /*step*/) {
    held_ = exists || R != Reducer::sum ? join(held_, value) : held_;
  }
  TENSORKIT_DEVICE Result result(std::uint32_t /*first_index*/, std::uint32_t /*step_size*/) const {
    return held_;
  }

 private:
  Result held_;
};

/// Makes its key only at the end: comparing values takes far fewer instructions than keys do.
template <class T>
  requires(sizeof(T) == 4)
class Fold<Reducer::argmax, T> {
 public:
  using Result = std::int64_t;

  TENSORKIT_DEVICE static Result join(Result a, Result b) { return a > b ? a : b; }

  /// A lane that meets nothing has the least value at an index past the last, and never wins.
  TENSORKIT_DEVICE void start(std::uint32_t step) {
    best_ = detail::identity<Reducer::maximum, T>;
    step_ = step;
  }
  TENSORKIT_DEVICE void add(bool /*exists*/, T value, std::uint32_t step) {
    const bool better = !(value <= best_) & (best_ == best_);
    best_ = better ? value : best_;
    step_ = better ? step : step_;
  }
  TENSORKIT_DEVICE Result result(std::uint32_t first_index, std::uint32_t step_size) const {
    return detail::argmax_key(detail::argmax_rank(best_), first_index + step_ * step_size);
  }

 private:
  T best_;
  std::uint32_t step_;
};

/// One thread's share of a piece: steps `first`, `first + team`... below `end`.
template <Formula F>
struct Walk {
  Cursor<F> origin;
  std::uint32_t first;
  std::uint32_t end;
  Packing packing;  ///< Of the last axis from `origin` on.
};

template <bool Dense, Formula F, class LaneFold>
TENSORKIT_DEVICE void fold_steps(const Arguments<F>& arguments, const ReducePlan& plan,
                                 const Walk<F>& walk, Pack<LaneFold>& folds) {
  constexpr int in_flight = packs_in_flight<F, Dense, 8>;
  const std::uint32_t team = 1U << plan.team_bits;
#pragma unroll 1
  for (std::uint32_t step = walk.first; step < walk.end; step += team * in_flight) {
    Array<std::uint32_t, in_flight> positions;
    Array<Cursor<F>, in_flight> cursors;
#pragma unroll
    for (int k = 0; k < in_flight; ++k) {
      positions[k] = ::min(step + k * team, walk.end - 1);
      cursors[k] = walk.origin;
    }
    advance(arguments, plan.parameters.outer_rank, plan.reduced_end, positions, cursors);
    Array<Inputs<F, Dense>, in_flight> inputs;
#pragma unroll
    for (int k = 0; k < in_flight; ++k) {
      const int lanes = walk.packing.template lanes<Dense>(cursors[k].pack);
      inputs[k] = fetch<Dense>(arguments, cursors[k], [lanes](std::size_t) { return lanes; });
    }
#pragma unroll
    for (int k = 0; k < in_flight; ++k) {
      const int lanes = walk.packing.template lanes<Dense>(cursors[k].pack);
      const Mask present =
          make_pack([&](int lane) { return step + k * team < walk.end && lane < lanes; });
      auto registers = evaluate(arguments.uniforms, inputs[k], present);
      const auto& values = detail::slot<PortOf<F, F::program.input_count>::source>(registers);
#pragma unroll
      for (int lane = 0; lane < pack_size; ++lane) {
        folds[lane].add(present[lane], values[lane], positions[k]);
      }
    }
  }
}

template <Reducer R, Formula F, bool Dense>
__global__ void __launch_bounds__(reduce_threads)
    reduce_kernel(const __grid_constant__ Arguments<F> arguments,
                  const __grid_constant__ ReducePlan plan) {
  using LaneFold = Fold<R, detail::RegisterOf<F, PortOf<F, F::program.input_count>::source>>;
  using Result = typename LaneFold::Result;
  __shared__ Result scratch[reduce_threads];

  const bool by_column = plan.parameters.has_inner;
  const int columns = 1 << plan.column_bits;
  const int span_bits = plan.column_bits + plan.team_bits;
  const std::uint32_t member = threadIdx.x >> plan.column_bits & ((1U << plan.team_bits) - 1);
  std::uint64_t result = (std::uint64_t{blockIdx.x} * reduce_threads + threadIdx.x) >> span_bits;
  bool has_work = result < plan.teams;
  std::uint64_t pack = 0;
  if (by_column) {
    pack = plan.column_blocks.split(result) * columns + (threadIdx.x & (columns - 1));
    has_work = has_work && pack * pack_size < plan.inner;
  }
  std::uint64_t outer = result;
  const std::uint64_t piece = plan.pieces.size > 1 ? plan.pieces.split(outer) : 0;
  const std::uint64_t begin = piece * plan.piece_steps;
  const int first_reduced = plan.parameters.outer_rank;
  const bool cuts_last_axis = first_reduced + 1 == arguments.space.rank;

  Walk<F> walk{
      locate(arguments, first_reduced, outer), member,
      has_work ? static_cast<std::uint32_t>(::min(plan.piece_steps, plan.steps - begin)) : 0,
      plan.packing.from(cuts_last_axis ? begin : pack)};
  walk.origin.advance(arguments, first_reduced, piece * plan.piece_stride);
  if (by_column) walk.origin.advance(arguments, plan.reduced_end, pack);

  Pack<LaneFold> folds;
#pragma unroll
  for (LaneFold& fold : folds.items) fold.start(member);
  await_earlier_kernels();
  fold_steps<Dense>(arguments, plan, walk, folds);

  // With an inner axis each lane is a result of its own; otherwise all four make one.
  const auto join = [](Result a, Result b) { return LaneFold::join(a, b); };
  Pack<Result> values = make_pack([&](int lane) {
    const std::uint32_t step_size = by_column ? 1 : pack_size;
    return folds[lane].result(
        static_cast<std::uint32_t>(begin) * step_size + (by_column ? 0 : lane), step_size);
  });
  if (!by_column) values[0] = join_lanes(values, first_lanes(pack_size), Result{}, join);
#pragma unroll 1
  for (int lane = 0; lane < (by_column ? pack_size : 1); ++lane) {
    const Result value = join_team(values[0], join, columns, 1 << span_bits, scratch);
    const std::uint64_t column = pack * pack_size + lane;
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
  const Arguments<F> arguments(context, launch, inputs, plan.packing);
  const bool dense = is_dense(F::program, inputs);
  launch_kernel(context, launch.name,
                dense ? reduce_kernel<R, F, true> : reduce_kernel<R, F, false>,
                {plan.blocks, reduce_threads, 0, /*starts_early=*/true}, arguments, plan);
}

}  // namespace tensorkit::cuda
