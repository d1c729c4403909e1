#pragma once

#include <concepts>
#include <cstdint>
#include <limits>

#include "tensorkit/cuda/attention_sweep.hpp"
#include "tensorkit/cuda/launch.hpp"

// The kernels. Each result is summed by the one block that owns its rows, so the backward pass
// works out the scores twice and needs neither atomics nor scratch memory.

namespace tensorkit::cuda::fused_attention {

inline constexpr float lowest_float = std::numeric_limits<float>::lowest();

/// A softmax over rows that arrive in pieces. Weights are 2^(rate * (score - base)), where a row's
/// base is one of its scores and is only raised when a weight would pass 2^8, which is rare.
template <class C>
class RunningSoftmax {
 public:
  using Scores = typename EngineFor<C>::Scores;
  using Result = typename EngineFor<C>::Result;

  /// `scale` is positive, and still has to be applied to the scores.
  __device__ explicit RunningSoftmax(float scale) : scale_(scale), rate_(scale * log2_e) {
    each_row([&](int row) { base_[row] = lowest_float; });  // Finite: -inf - base is -inf.
  }

  /// Turns scores into weights, and keeps `y`, the weighted sum so far, on the same base.
  __device__ __forceinline__ void weigh(Scores& scores, Result& y) {
    raise_bases(scores, y);
    // One fused multiply-add a score will do while the rounding of its offset is small.
    float offset[rows];
    bool subtracts = std::same_as<typename C::Element, float>;
    each_row([&](int row) {
      offset[row] = base_[row] * rate_;
      subtracts |= fabsf(offset[row]) > 512;
    });
    if (__any_sync(~0U, subtracts)) {
      scores.each([&](float& score, int row, int) { score -= base_[row]; });
      each_row([&](int row) { offset[row] = 0; });
    }
    scores.each([&](float& score, int row, int) {
      score = power_of_two(fmaf(score, rate_, -offset[row]));
      total_[row] += score;
    });
  }

  /// Divides a row of `y` by the sum of its weights, and returns its log-sum-exp.
  __device__ __forceinline__ float finish(Result& y, int row) const {
    const float total = Scores::across_quad(total_[row], [](float a, float b) { return a + b; });
    const float inverse = total == 0 ? 0 : __fdividef(1, total);
    y.each_in(row, [&](float& value, int) { value *= inverse; });
    return base_[row] * scale_ + logf(total);
  }

 private:
  static constexpr int rows = Scores::own_rows;

  template <class Fn>
  __device__ __forceinline__ static void each_row(const Fn& fn) {
#pragma unroll
    for (int row = 0; row < rows; ++row) fn(row);
  }

  __device__ __forceinline__ void raise_bases(Scores& scores, Result& y) {
    float top[rows];
    bool outgrown = false;
    each_row([&](int row) {
      top[row] = scores.at(row, 0);
      scores.each_in(row, [&](float score, int) { top[row] = fmaxf(top[row], score); });
      outgrown |= (top[row] - base_[row]) * rate_ > 8;
    });
    if (!__any_sync(~0U, outgrown)) return;
    each_row([&](int row) {
      const float base = fmaxf(
          base_[row], Scores::across_quad(top[row], [](float a, float b) { return fmaxf(a, b); }));
      const float shrink = power_of_two((base_[row] - base) * rate_);
      base_[row] = base;
      total_[row] *= shrink;
      y.each_in(row, [&](float& value, int) { value *= shrink; });
    });
  }

  float scale_;
  float rate_;
  float base_[rows];
  float total_[rows] = {};  // of this lane's weights
};

template <class C>
__device__ __forceinline__ void forward_pass(const SweepArguments& a, unsigned block) {
  using Engine = EngineFor<C>;
  constexpr int own_rows = Engine::Scores::own_rows;
  Sweep<C> sweep(a, block);
  const Engine queries = sweep.engine(0);
  // With no mask and a positive scale, the scale can wait and join the exponential's own factor.
  const bool scale_first = a.mask.data != nullptr || a.scale < 0x1p-20F || a.scale > 0x1p20F;
  RunningSoftmax<C> softmax(scale_first ? 1 : a.scale);
  typename Engine::Scores scores;
  typename Engine::Result y{};

  const auto start = [&] { queries.start_scores(scores, sweep.streamed(0)); };
  sweep.run(start, [&] {
    Engine::template await<0>(scores);
    if (scale_first) sweep.scale_and_mask(scores);
    sweep.hide_unseen(scores);
    softmax.weigh(scores, y);
    Engine::start_adding(y, scores, sweep.streamed(1));
    Engine::template await<0>(y);
  });

#pragma unroll
  for (int row = 0; row < own_rows; ++row) {
    const float log_sum_exp = softmax.finish(y, row);
    if (const std::int64_t index = sweep.statistic_index(row); index >= 0 && scores.member() == 0) {
      a.log_sum_exp[index] = log_sum_exp;
    }
  }
  sweep.store(0, y);
}

/// Makes dq, or on the transposed scores dk and dv.
template <class C>
__device__ __forceinline__ void backward_pass(const SweepArguments& a, unsigned block) {
  using Engine = EngineFor<C>;
  constexpr bool by_keys = C::pass == Pass::key_back;
  constexpr int own_rows = Engine::Scores::own_rows;
  Sweep<C> sweep(a, block);
  float row_statistics[2][own_rows] = {};
#pragma unroll
  for (int row = 0; row < (by_keys ? 0 : own_rows); ++row) {
    if (const std::int64_t index = sweep.statistic_index(row); index >= 0) {
      row_statistics[0][row] = a.log_sum_exp[index];
      row_statistics[1][row] = a.delta[index];
    }
  }
  const auto statistic = [&](int which, int row, int column) {
    return by_keys ? sweep.column_statistic(which, column) : row_statistics[which][row];
  };
  const Engine scorer = sweep.engine(0);
  const Engine weigher = sweep.engine(1);
  typename Engine::Scores p;
  typename Engine::Scores dp;
  typename Engine::Result gradient{};  // dq or dk
  typename Engine::Result dv{};

  const auto start = [&] {
    scorer.start_scores(p, sweep.streamed(0));
    weigher.start_scores(dp, sweep.streamed(1));
  };
  sweep.run(start, [&] {
    Engine::template await<1>(p);
    if (a.mask.data != nullptr) {
      // Subtracts first: a mask's large values cancel only before they are multiplied.
      sweep.scale_and_mask(p);
      p.each([&](float& x, int row, int column) {
        if (x != minus_infinity) x = (x - statistic(0, row, column)) * log2_e;
      });
    } else {
      p.each([&](float& x, int row, int column) {
        x = fmaf(x, a.scale * log2_e, statistic(0, row, column) * -log2_e);
      });
    }
    sweep.hide_unseen(p);
    p.each([](float& x, int, int) { x = power_of_two(x); });
    Engine::template await<0>(dp);
    dp.each([&](float& x, int row, int column) {
      x = p.at(row, column) * (x - statistic(1, row, column));
    });
    if constexpr (by_keys) Engine::start_adding(dv, p, sweep.streamed_slice(1));
    Engine::start_adding(gradient, dp, sweep.streamed_slice(0));
    Engine::template await<0>(gradient);
    if constexpr (by_keys) Engine::template await<0>(dv);
  });

  gradient.each([&](float& value, int, int) { value *= a.scale; });
  sweep.store(0, gradient);
  if constexpr (by_keys) sweep.store(1, dv);
}

template <class Policy>
__global__ void __launch_bounds__((Config<Policy, Pass::forward>::threads),
                                  (Config<Policy, Pass::forward>::blocks))
    forward_kernel(const __grid_constant__ SweepArguments arguments) {
  await_earlier_kernels();
  forward_pass<Config<Policy, Pass::forward>>(arguments, blockIdx.x);
}

/// The blocks for keys are fewer and longer, so they start first and those for queries fill in.
template <class Policy>
__global__ void __launch_bounds__((Config<Policy, Pass::key_back>::threads),
                                  (Config<Policy, Pass::key_back>::blocks))
    backward_kernel(const __grid_constant__ SweepArguments keys,
                    const __grid_constant__ SweepArguments queries) {
  using Keys = Config<Policy, Pass::key_back>;
  using Queries = Config<Policy, Pass::query_back>;
  static_assert(Keys::threads == Queries::threads);
  await_earlier_kernels();
  if (const unsigned key_blocks = keys.sequences * keys.parts; blockIdx.x < key_blocks) {
    backward_pass<Keys>(keys, blockIdx.x);
  } else {
    backward_pass<Queries>(queries, blockIdx.x - key_blocks);
  }
}

}  // namespace tensorkit::cuda::fused_attention
