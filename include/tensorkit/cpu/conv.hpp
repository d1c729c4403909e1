#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "tensorkit/cpu/context.hpp"
#include "tensorkit/cpu/conv_depthwise.hpp"
#include "tensorkit/cpu/conv_patches.hpp"
#include "tensorkit/cpu/matmul.hpp"
#include "tensorkit/cpu/transpose.hpp"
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

  Pixel written(problem, pixels.begin);
  for (std::int64_t term = 0; term < terms; term += block_terms<T>) {
    const auto depth = static_cast<int>((std::min<std::int64_t>)(terms - term, block_terms<T>));
    product::pack_panels(block, product::Lines<T, true>{w + term, terms, block.columns, depth});
    const Patches<T> patches(problem, x, group, {term, term + depth});
    Pixel gathered(problem, pixels.begin);
    for (int row = 0; row < block.rows; row += gathered_rows<T>) {
      product::Block part = block;
      part.rows = (std::min)(block.rows - row, gathered_rows<T>);
      if (depth < terms) part.sums += row * block.width;
      patches.gather(gathered, part.rows, reinterpret_cast<Packed<T>*>(part.strips),
                     block_terms<T>);
      product::multiply_packed<T>(part, depth, term == 0);
      if (term + depth < terms) continue;
      for (int i = 0; i < part.rows; ++i, written.advance(problem)) {
        product::write_sums(y + written.offset(problem.y), part.sums + i * block.width, bias,
                            block.columns);
      }
    }
  }
}

template <FloatElement T>
void convolve_depthwise(Context& context, const Launch& launch, const ConvProblem& problem,
                        const float* bias) {
  const std::int64_t taps = problem.terms();
  Scratch scratch;
  float* weights = scratch.get<float>(taps * problem.groups + lane_count);
  store(weights + taps * problem.groups, Floats{});
  transpose_lines(WidenedLines<T>{launch.operands[ConvProblem::w_operand].host<const T>(), taps,
                                  static_cast<int>(problem.groups), static_cast<int>(taps)},
                  weights, problem.groups);
  const std::int64_t rows = problem.images * problem.down.output;
  const std::int64_t task_rows = ceil_div(task_elements, problem.across.output * problem.groups);
  context.parallel_for(ceil_div(rows, task_rows), [&](std::int64_t task) {
    const Interval share = part_of(rows, task_rows, task);
    for (std::int64_t row = share.begin; row < share.end; ++row) {
      DepthwiseRow<T>(launch, problem, weights, bias, Pixel(problem, row * problem.across.output))
          .compute();
    }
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
    product::pack_strips(
        block, product::Lines<T, false>{dy + pixel * dy_leading, dy_leading, depth, block.rows});
    product::Block rest = block;
    for (int done = 0; done < depth; done += gathered_rows<T>) {
      const int count = (std::min)(depth - done, gathered_rows<T>);
      patches.gather(gathered, count, rows, leading);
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

/// The same for all of a depthwise gradient.
template <FloatElement T>
void sum_depthwise_weights(const Launch& launch, const ConvProblem& problem, Interval pixels,
                           float* sums) {
  // x and dy stay in the first-level cache from tap to tap.
  const std::int64_t longest_run = std::clamp<std::int64_t>(4096 / problem.groups, 32, 256);
  const std::int64_t taps = problem.terms();
  thread_local Scratch scratch;
  float* by_tap = scratch.get<float>(taps * problem.groups);
  std::fill_n(by_tap, taps * problem.groups, 0.0F);
  for (std::int64_t pixel = pixels.begin; pixel < pixels.end;) {
    const Pixel first(problem, pixel);
    const std::int64_t count =
        (std::min)({pixels.end - pixel, problem.across.output - first.column, longest_run});
    add_depthwise_terms<T>(launch, problem, first, count, by_tap);
    pixel += count;
  }
  transpose_lines(WidenedLines<float>{by_tap, problem.groups, static_cast<int>(taps),
                                      static_cast<int>(problem.groups)},
                  sums, taps);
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
  float* bias = scratch.get<float>(outputs + lane_count);
  std::fill_n(bias, outputs + lane_count, 0.0F);
  if (problem.has_bias) {
    const Operand& given = launch.operands[detail::ConvProblem::bias_operand];
    if (given.type == DType::f32) {
      std::copy_n(given.host<const float>(), outputs, bias);
    } else {
      std::copy_n(given.host<const T>(), outputs, bias);
    }
  }
  if (conv::is_depthwise(problem))
    return conv::convolve_depthwise<T>(context, launch, problem, bias);
  product::for_each_tile(
      context, {problem.groups, problem.pixels(), problem.outputs, problem.terms(), false, true},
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
  const bool joins = pieces > 1 || conv::is_depthwise(problem);
  Scratch scratch;
  float* const sums = joins ? scratch.get<float>(pieces * weights) : w;
  if (conv::is_depthwise(problem)) {
    context.parallel_for(pieces, [&](std::int64_t index) {
      conv::sum_depthwise_weights<T>(launch, problem, part_of(problem.pixels(), piece, index),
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
