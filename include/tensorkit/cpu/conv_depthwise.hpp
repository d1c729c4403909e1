#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "tensorkit/cpu/conv_patches.hpp"
#include "tensorkit/cpu/lanes.hpp"
#include "tensorkit/cpu/matmul_block.hpp"

// Groups of one channel and one output, which make no matrix worth the name: a lane takes a group.

namespace tensorkit::cpu::conv {

inline bool is_depthwise(const ConvProblem& problem) {
  return problem.groups > 1 && problem.channels == 1 && problem.outputs == 1;
}

/// The taps of one position's window that lie in the image.
constexpr Interval taps_inside(const ConvAxis& axis, std::int64_t position) {
  return inside(axis.source(position, 0), axis.dilation, axis.taps, axis.input);
}

/// One row of y.
template <FloatElement T>
class DepthwiseRow {
 public:
  /// `weights` is [taps, groups], and `bias` [groups]. A vector past the end of each is readable.
  DepthwiseRow(const Launch& launch, const ConvProblem& problem, const float* weights,
               const float* bias, Pixel first)
      : problem_(problem),
        x_(launch.operands[ConvProblem::x_operand].host<const T>() + first.image * problem.x.image),
        y_(launch.operands[ConvProblem::y_operand].host<T>() + first.offset(problem.y)),
        weights_(weights),
        bias_(bias),
        row_(first.row),
        tap_rows_(taps_inside(problem.down, first.row)) {}

  void compute() const {
    const ConvAxis& across = problem_.across;
    const Interval interior = interior_of(across);
    for (std::int64_t column = 0; column < across.output;) {
      if (column < interior.begin || column >= interior.end || interior.size() < together) {
        compute<1>(column, taps_inside(across, column));
        ++column;
      } else {  // The last few are taken with some that are done.
        column = (std::min)(column + together, interior.end);
        compute<together>(column - together, {0, across.taps});
      }
    }
  }

 private:
  static constexpr int together = 4;

  template <std::size_t Pixels>
  __attribute__((flatten, noinline)) void compute(std::int64_t column, Interval tap_columns) const {
    const ConvProblem p = problem_;
    const std::int64_t step = p.across.stride * p.x.column;
    const auto compute_vector = [&](std::int64_t group, int count) {
      std::array<Floats, Pixels> sums;
      sums.fill(load(bias_ + group));
      for (std::int64_t ky = tap_rows_.begin; ky < tap_rows_.end; ++ky) {
        const T* line = x_ + p.down.source(row_, ky) * p.x.row + group;
        for (std::int64_t kx = tap_columns.begin; kx < tap_columns.end; ++kx) {
          const Floats weight = load(weights_ + (ky * p.across.taps + kx) * p.groups + group);
          const T* from = line + p.across.source(column, kx) * p.x.column;
          product::for_each_constant<Pixels>([&](auto i) {
            sums[i] = product::multiply_add<1>(load(from + int{i} * step, count), weight, sums[i]);
          });
        }
      }
      product::for_each_constant<Pixels>(
          [&](auto i) { store(y_ + (column + int{i}) * p.y.column + group, sums[i], count); });
    };
    std::int64_t group = 0;
    for (; group + lane_count <= p.groups; group += lane_count) compute_vector(group, lane_count);
    if (group < p.groups) compute_vector(group, static_cast<int>(p.groups - group));
  }

  const ConvProblem& problem_;
  const T* x_;
  T* y_;
  const float* weights_;
  const float* bias_;
  std::int64_t row_;
  Interval tap_rows_;
};

/// Adds the terms of `count` pixels of one row to `sums`, which is [taps, groups].
template <FloatElement T>
__attribute__((flatten, noinline)) void add_depthwise_terms(const Launch& launch,
                                                            const ConvProblem p, Pixel first,
                                                            std::int64_t count, float* sums) {
  constexpr int together = 4;
  const T* x = launch.operands[ConvProblem::x_operand].host<const T>() + first.image * p.x.image;
  const T* dy = launch.operands[ConvProblem::y_operand].host<const T>() + first.offset(p.y);
  const std::int64_t step = p.across.stride * p.x.column;
  const Interval tap_rows = taps_inside(p.down, first.row);
  for (std::int64_t kx = 0; kx < p.across.taps; ++kx) {
    const std::int64_t left = p.across.source(first.column, kx);
    const Interval seen = inside(left, p.across.stride, count, p.across.input);
    const auto add_vector = [&](std::int64_t group, int lanes) {
      for (std::int64_t ky = tap_rows.begin; ky < tap_rows.end; ++ky) {
        const std::int64_t line = p.down.source(first.row, ky) * p.x.row + left * p.x.column;
        const auto add_term = [&](std::int64_t at, Floats& total) {
          total = product::multiply_add<1>(load(x + (line + at * step + group), lanes),
                                           load(dy + at * p.y.column + group, lanes), total);
        };
        std::array<Floats, together> totals{};
        std::int64_t at = seen.begin;
        for (; at + together <= seen.end; at += together) {
          product::for_each_constant<together>([&](auto i) { add_term(at + int{i}, totals[i]); });
        }
        for (; at < seen.end; ++at) add_term(at, totals[0]);
        float* to = sums + (ky * p.across.taps + kx) * p.groups + group;
        store(to, load(to, lanes) + ((totals[0] + totals[1]) + (totals[2] + totals[3])), lanes);
      }
    };
    std::int64_t group = 0;
    for (; group + lane_count <= p.groups; group += lane_count) add_vector(group, lane_count);
    if (group < p.groups) add_vector(group, static_cast<int>(p.groups - group));
  }
}

}  // namespace tensorkit::cpu::conv
