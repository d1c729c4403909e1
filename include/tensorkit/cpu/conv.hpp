#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "tensorkit/cpu/context.hpp"
#include "tensorkit/cpu/conv_lanes.hpp"
#include "tensorkit/cpu/conv_patches.hpp"
#include "tensorkit/cpu/matmul.hpp"
#include "tensorkit/cpu/tile.hpp"
#include "tensorkit/kernels/conv.hpp"

// Both products run in matmul's tiles. Patches are gathered a few rows at a time, just before use.

namespace tensorkit::cpu {
namespace conv {

template <FloatElement T>
inline constexpr int block_terms = product::block_words * product::terms_per_word<T>;

/// How many rows of patches are gathered at once: they stay in the first-level cache, and where
/// words hold pairs they make whole squares.
template <FloatElement T>
inline constexpr int gathered_rows =
    product::terms_per_word<T> == 2 ? 2 * lane_count : product::strip_rows;

template <FloatElement T>
TENSORKIT_INLINE void prefetch_row(const T* base, std::int64_t offset, int length) {
  for (int at = 0; at < length; at += lane_count) prefetch(base, offset + at);
}

/// So few outputs would leave most lanes of a panel empty.
inline constexpr int few_outputs = 4;

/// Like `multiply_packed` for `few_outputs`, whose weights lie in the panels' place as strips do.
/// Lanes run along the sum.
template <int Terms>
__attribute__((flatten, noinline)) void multiply_along_sum(const product::Block block, int depth,
                                                           bool first) {
  constexpr int rows = product::strip_rows / 2;
  for (int row = 0; row < block.rows; row += rows) {
    std::array<Floats, rows * few_outputs> totals{};
    for (int word = 0; word * Terms < depth; word += lane_count) {
      for_each_constant<rows * few_outputs>([&](auto i) {
        totals[i] = product::multiply_add<Terms>(
            load(block.strips + (row + int{i / few_outputs}) * product::block_words + word),
            load(block.panels + i % few_outputs * product::block_words + word), totals[i]);
      });
    }
    for_each_constant<rows * few_outputs>([&](auto i) {
      const float total = fold_lanes<float>(totals[i], [](auto a, auto b) { return a + b; });
      float& sum = block.sums[(row + int{i / few_outputs}) * block.width + int{i % few_outputs}];
      sum = first ? total : sum + total;
    });
  }
}

/// Some pixels and outputs of one group of y. `bias` is [groups * outputs], or null.
template <FloatElement T>
void convolve_tile(const Launch& launch, const ConvProblem& problem, const float* bias,
                   std::int64_t group, Interval pixels, Interval outputs) {
  const product::Block block =
      product::new_block(static_cast<int>(pixels.size()), static_cast<int>(outputs.size()));
  const std::int64_t terms = problem.terms();
  const std::int64_t first_output = group * problem.outputs + outputs.begin;
  const T* x = launch.operands[ConvProblem::x_operand].host<const T>();
  const T* w = launch.operands[ConvProblem::w_operand].host<const T>() + first_output * terms;
  T* y = launch.operands[ConvProblem::y_operand].host<T>() + first_output;
  if (bias != nullptr) bias += first_output;

  const bool along_sum = problem.outputs <= few_outputs && terms >= 4 * lane_count;
  const bool past_cache = problem.outputs % lane_count == 0 &&
                          streams_past_cache(launch.operands[ConvProblem::y_operand]);
  Pixel written(problem, pixels.begin);
  for (std::int64_t term = 0; term < terms; term += block_terms<T>) {
    const auto depth = static_cast<int>((std::min<std::int64_t>)(terms - term, block_terms<T>));
    const product::Lines<T, true> weights{w + term, terms, block.columns, depth};
    if (along_sum) {
      product::pack_strips(block.panels, weights);
    } else {
      product::pack_panels(block, weights);
    }
    const Patches<T> patches(problem, x, group, {term, term + depth});
    Pixel gathered(problem, pixels.begin);
    for (int row = 0; row < block.rows; row += gathered_rows<T>) {
      product::Block part = block;
      part.rows = (std::min)(block.rows - row, gathered_rows<T>);
      if (depth < terms) part.sums += row * block.width;
      patches.gather(gathered, part.rows, reinterpret_cast<Packed<T>*>(part.strips),
                     block_terms<T>);
      if (along_sum) {
        multiply_along_sum<product::terms_per_word<T>>(part, depth, term == 0);
      } else {
        product::multiply_packed<T>(part, depth, term == 0);
      }
      if (term + depth < terms) continue;
      for (int i = 0; i < part.rows; ++i, written.advance(problem)) {
        T* const pixel = y + written.offset(problem.y);
        if (!past_cache)
          prefetch_row(pixel, 2 * gathered_rows<T> * problem.y.column, block.columns);
        product::write_sums(pixel, part.sums + i * block.width, bias, block.columns, past_cache);
      }
    }
  }
  if (past_cache) finish_writes_past_cache();
}

template <FloatElement T>
void convolve_in_lanes(Context& context, const Launch& launch, const ConvProblem& problem,
                       const float* bias) {
  const T* w = launch.operands[ConvProblem::w_operand].host<const T>();
  const std::int64_t lanes = problem.groups * problem.outputs;
  Scratch scratch;
  float* weights = scratch.get<float>(lanes * problem.terms());
  for_each_lane_weight(problem, [=](std::int64_t from, std::int64_t to) { weights[to] = w[from]; });
  const std::int64_t task_pixels =
      detail::round_up(ceil_div(task_elements, lanes), product::strip_rows);
  context.parallel_for(ceil_div(problem.pixels(), task_pixels), [&](std::int64_t task) {
    LaneWindows<T>(launch, problem, part_of(problem.pixels(), task_pixels, task))
        .convolve(weights, bias);
  });
}

/// Some outputs and terms of one group of w's gradient, summed over `pixels`, into `sums` or, if
/// it `accumulates`, onto them. They have w's shape.
template <FloatElement T>
void sum_weight_tile(const Launch& launch, const ConvProblem& problem, std::int64_t group,
                     Interval pixels, Interval outputs, Interval terms, float* sums,
                     bool accumulates) {
  const product::Block block =
      product::new_block(static_cast<int>(outputs.size()), static_cast<int>(terms.size()));
  const std::int64_t first_output = group * problem.outputs + outputs.begin;
  const std::int64_t dy_leading = problem.groups * problem.outputs;
  const T* dy = launch.operands[ConvProblem::y_operand].host<const T>() + first_output;
  const Patches<T> patches(problem, launch.operands[ConvProblem::x_operand].host<const T>(), group,
                           terms);
  const int leading = detail::round_up(block.columns, 2 * lane_count) + 2 * lane_count;
  thread_local Scratch scratch;
  auto* const rows = scratch.get<Packed<T>>(gathered_rows<T> * leading);

  Pixel gathered(problem, pixels.begin);
  for (std::int64_t pixel = pixels.begin; pixel < pixels.end; pixel += block_terms<T>) {
    const auto depth =
        static_cast<int>((std::min<std::int64_t>)(pixels.end - pixel, block_terms<T>));
    product::pack_strips(block.strips, product::Lines<T, false>{dy + pixel * dy_leading, dy_leading,
                                                                depth, block.rows});
    product::Block rest = block;
    for (int done = 0; done < depth; done += gathered_rows<T>) {
      const int count = (std::min)(depth - done, gathered_rows<T>);
      patches.gather(gathered, count, rows, leading);
      for (int i = 0; i < count; ++i)
        prefetch_row(dy, (pixel + depth + done + i) * dy_leading, block.rows);
      product::pack_panels(rest,
                           product::Lines<Packed<T>, false>{rows, leading, count, block.columns});
      rest.panels += gathered_rows<T> / product::terms_per_word<T> * product::panel_columns;
    }
    product::multiply_packed<T>(block, depth, pixel == pixels.begin);
  }
  for (int row = 0; row < block.rows; ++row) {
    float* to = sums + (first_output + row) * problem.terms() + terms.begin;
    product::write_sums(to, block.sums + row * block.width, accumulates ? to : nullptr,
                        block.columns);
  }
}

/// The same for the whole gradient of groups that fit lanes.
template <FloatElement T>
void sum_weights_in_lanes(const Launch& launch, const ConvProblem& problem, Interval pixels,
                          float* sums) {
  const std::int64_t weights = problem.groups * problem.outputs * problem.terms();
  thread_local Scratch scratch;
  float* by_lane = scratch.get<float>(weights);
  std::fill_n(by_lane, weights, 0.0F);
  LaneWindows<T>(launch, problem, pixels).add_to_weights(by_lane);
  for_each_lane_weight(problem,
                       [=](std::int64_t to, std::int64_t from) { sums[to] = by_lane[from]; });
}

/// How many pixels a piece of the weights' sum has. Pieces give threads work where w is small, and
/// keep the error of a long sum down. They depend on the shapes alone.
constexpr std::int64_t piece_pixels(std::int64_t pixels, std::int64_t weights) {
  constexpr std::int64_t least = 2048;
  constexpr std::int64_t most_partial_sums = std::int64_t{1} << 21;
  const std::int64_t pieces = std::clamp<std::int64_t>(most_partial_sums / weights, 1, 256);
  return detail::round_up(ceil_div(pixels, pieces), least);
}

/// w = the sum of `pieces` arrays like it, or w += that.
TENSORKIT_ON_DEMAND
void join_pieces(Context& context, const float* partial, std::int64_t pieces, float* w,
                 std::int64_t weights, bool accumulates) {
  const std::int64_t task_weights = detail::round_up(ceil_div(task_elements, pieces), lane_count);
  context.parallel_for(ceil_div(weights, task_weights), [&](std::int64_t task) {
    const Interval share = part_of(weights, task_weights, task);
    for (std::int64_t at = share.begin; at < share.end; at += lane_count) {
      const auto count = static_cast<int>((std::min<std::int64_t>)(share.end - at, lane_count));
      Floats total{};
      for (std::int64_t piece = 0; piece < pieces; ++piece) {
        total += load(partial + piece * weights + at, count);
      }
      store(w + at, accumulates ? total + load(w + at, count) : total, count);
    }
  });
}

}  // namespace conv

/// Neither kernel takes scratch from its launch, which in check mode was made for another device.
template <FloatElement T>
std::size_t scratch_bytes(Context& /*context*/, detail::ConvKernel<T> /*family*/,
                          const Launch& /*launch*/) {
  return 0;
}

template <FloatElement T>
std::size_t scratch_bytes(Context& /*context*/, detail::ConvWeightGradientKernel<T> /*family*/,
                          const Launch& /*launch*/) {
  return 0;
}

template <FloatElement T>
void execute(Context& context, detail::ConvKernel<T> /*family*/, const Launch& launch) {
  const detail::ConvProblem problem(launch);
  const std::int64_t outputs = problem.groups * problem.outputs;
  Scratch scratch;
  float* bias = scratch.get<float>(outputs);
  std::fill_n(bias, outputs, 0.0F);
  if (problem.has_bias) {
    const Operand& given = launch.operands[detail::ConvProblem::bias_operand];
    if (given.type == DType::f32) {
      std::copy_n(given.host<const float>(), outputs, bias);
    } else {
      std::copy_n(given.host<const T>(), outputs, bias);
    }
  }
  if (conv::fits_lanes(problem)) return conv::convolve_in_lanes<T>(context, launch, problem, bias);
  product::for_each_tile(
      context,
      {problem.groups, problem.pixels(), problem.outputs, problem.terms(), false, true, true},
      [&](std::int64_t group, Interval rows, Interval columns) {
        conv::convolve_tile<T>(launch, problem, problem.has_bias ? bias : nullptr, group, rows,
                               columns);
      });
}

template <FloatElement T>
void execute(Context& context, detail::ConvWeightGradientKernel<T> /*family*/,
             const Launch& launch) {
  const detail::ConvProblem problem(launch);
  float* const w = launch.operands[detail::ConvProblem::w_operand].host<float>();
  const std::int64_t weights = problem.groups * problem.outputs * problem.terms();
  const std::int64_t piece = conv::piece_pixels(problem.pixels(), weights);
  const std::int64_t pieces = ceil_div(problem.pixels(), piece);
  const bool joins = pieces > 1 || conv::fits_lanes(problem);
  Scratch scratch;
  float* const sums = joins ? scratch.get<float>(pieces * weights) : w;
  if (conv::fits_lanes(problem)) {
    context.parallel_for(pieces, [&](std::int64_t index) {
      conv::sum_weights_in_lanes<T>(launch, problem, part_of(problem.pixels(), piece, index),
                                    sums + index * weights);
    });
  } else {
    const std::int64_t depth = (std::min)(piece, problem.pixels());
    product::for_each_tile(
        context, {pieces * problem.groups, problem.outputs, problem.terms(), depth, true, false},
        [&](std::int64_t batch, Interval rows, Interval columns) {
          const std::int64_t index = batch / problem.groups;
          conv::sum_weight_tile<T>(launch, problem, batch % problem.groups,
                                   part_of(problem.pixels(), piece, index), rows, columns,
                                   sums + index * weights, problem.accumulates && !joins);
        });
  }
  if (joins) conv::join_pieces(context, sums, pieces, w, weights, problem.accumulates);
}

}  // namespace tensorkit::cpu
