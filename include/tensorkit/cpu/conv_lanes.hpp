#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include "tensorkit/cpu/conv_patches.hpp"
#include "tensorkit/cpu/lanes.hpp"
#include "tensorkit/cpu/matmul_block.hpp"
#include "tensorkit/cpu/tile.hpp"

// Depthwise and other groups that are too small to make a matrix: a vector holds several of them.
// In turn t, the channel in lane l meets the output in lane l ^ t, which is of the same group. So
// there are as many turns as a group has channels, and weights are kept as [turns, taps, lanes].

namespace tensorkit::cpu::conv {

/// A lane adds a whole window in one run, so a long one is left to the general path's blocks.
inline bool fits_lanes(const ConvProblem& problem) {
  constexpr std::int64_t most_taps = 1024;
  return problem.down.taps * problem.across.taps <= most_taps && problem.groups > 1 &&
         problem.channels == problem.outputs && problem.channels < lane_count &&
         std::has_single_bit(static_cast<std::uint64_t>(problem.channels));
}

/// Lane l of the result is lane l ^ `turn`.
TENSORKIT_INLINE Floats turned(Floats values, int turn) {
#if defined(EIGEN_VECTORIZE_AVX512)
  return _mm512_maskz_permutexvar_ps(0xFFFF, (__m512i)(lane_numbers() ^ turn), values);
#elif defined(EIGEN_VECTORIZE_AVX2)
  return _mm256_permutevar8x32_ps(values, (__m256i)(lane_numbers() ^ turn));
#else
  return each_lane<float>([&](std::size_t l) { return values[l ^ static_cast<unsigned>(turn)]; });
#endif
}

/// Calls `visit(place in w, place in [turns, taps, lanes])` for each weight.
template <std::invocable<std::int64_t, std::int64_t> Visit>
void for_each_lane_weight(const ConvProblem& problem, Visit visit) {
  const std::int64_t size = problem.channels;
  const std::int64_t lanes = problem.groups * size;
  const std::int64_t taps = problem.down.taps * problem.across.taps;
  for (std::int64_t turn = 0; turn < size; ++turn) {
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      const std::int64_t first = (lane ^ turn) * taps * size + (lane & (size - 1));
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        visit(first + tap * size, (turn * taps + tap) * lanes + lane);
      }
    }
  }
}

/// The windows of a few pixels at a time, as the address of each tap in x, or in a row of zeros.
/// A thread has one at a time.
template <FloatElement T>
class LaneWindows {
 public:
  LaneWindows(const Launch& launch, const ConvProblem& problem, Interval pixels)
      : problem_(problem),
        x_(launch.operands[ConvProblem::x_operand].host<const T>()),
        y_(launch.operands[ConvProblem::y_operand].host<T>()),
        lanes_(problem.groups * problem.channels),
        taps_(problem.down.taps * problem.across.taps),
        interior_(problem),
        next_(problem, pixels.begin),
        left_(pixels.size()),
        past_cache_(lanes_ % lane_count == 0 && launch.operands[ConvProblem::y_operand].writes() &&
                    streams_past_cache(launch.operands[ConvProblem::y_operand])) {
    thread_local std::array<Scratch, 2> scratch;
    sources_ = scratch[0].get<Sources>(taps_);
    zeros_ = scratch[1].get<T>(2 * lanes_);
    std::fill_n(zeros_, lanes_, T{});
    no_sources_.fill(zeros_);
  }

  /// Writes the pixels of y. `bias` is [lanes].
  __attribute__((flatten, noinline)) void convolve(const float* weights, const float* bias) {
    while (advance(zeros_ + lanes_)) {
      for_each_vector([&](std::int64_t lane, int count) {
        Vectors totals;
        totals.fill(load(bias + lane, count));
        const float* next_weight = weights + lane;
        for (int turn = 0; turn < problem_.channels; ++turn) {
          Vectors sums{};
          for (const Sources* tap = sources_; tap != sources_ + taps_;
               ++tap, next_weight += lanes_) {
            const Floats weight = load(next_weight, count);
            for_each_constant<together>([&](auto i) {
              sums[i] = product::multiply_add<1>(load((*tap)[i] + lane, count), weight, sums[i]);
            });
          }
          for_each_constant<together>([&](auto i) { totals[i] += turned(sums[i], turn); });
        }
        for_each_constant<together>(
            [&](auto i) { store(pixels_[i] + lane, totals[i], count, past_cache_); });
      });
    }
    if (past_cache_) finish_writes_past_cache();
  }

  /// Adds the pixels' terms to the gradient of the weights.
  __attribute__((flatten, noinline)) void add_to_weights(float* sums) {
    while (advance(zeros_)) {
      for_each_vector([&](std::int64_t lane, int count) {
        float* next_sum = sums + lane;
        for (int turn = 0; turn < problem_.channels; ++turn) {
          Vectors dy;
          for_each_constant<together>(
              [&](auto i) { dy[i] = turned(load(pixels_[i] + lane, count), turn); });
          for (const Sources* tap = sources_; tap != sources_ + taps_; ++tap, next_sum += lanes_) {
            std::array<Floats, 2> halves{};
            for_each_constant<together>([&](auto i) {
              halves[i % 2] =
                  product::multiply_add<1>(load((*tap)[i] + lane, count), dy[i], halves[i % 2]);
            });
            store(next_sum, load(next_sum, count) + (halves[0] + halves[1]), count);
          }
        }
      });
    }
  }

 private:
  static constexpr std::size_t together = product::strip_rows;
  using Sources = std::array<const T*, together>;
  using Vectors = std::array<Floats, together>;

  template <std::invocable<std::int64_t, int> Visit>
  void for_each_vector(Visit visit) const {
    std::int64_t lane = 0;
    for (; lane + lane_count <= lanes_; lane += lane_count) {
      prefetch_next(lane);
      visit(lane, lane_count);
    }
    if (lane < lanes_) visit(lane, static_cast<int>(lanes_ - lane));
  }

  /// Asks for one vector's share of what the next pixels are the first to touch.
  TENSORKIT_INLINE void prefetch_next(std::int64_t lane) const {
    const ConvProblem& p = problem_;
    constexpr std::int64_t pixels = together;
    constexpr std::int64_t lead = 1024;
    if (!past_cache_) {
      for (const T* pixel : pixels_) prefetch(pixel, 2 * pixels * p.y.column + lane);
    }
    const std::int64_t ahead = lead + lane * pixels;
    const std::int64_t columns = (std::min)(p.across.stride, p.across.taps);
    for (std::int64_t ky = (std::max<std::int64_t>)(p.down.taps - p.down.stride, 0);
         ky < p.down.taps; ++ky) {
      const std::int64_t first = next_.corner(p) + ky * p.down.dilation * p.x.row + ahead * columns;
      for (std::int64_t i = 0; i < pixels * columns; ++i) prefetch(x_, first + i * lane_count);
    }
  }

  /// Takes the next pixels, if there are any. Past the last, `spare` stands for those of y.
  TENSORKIT_OUTLINE bool advance(T* spare) {
    if (left_ <= 0) return false;
    if ((std::min)(left_, interior_.count_from(next_)) >= std::int64_t{together}) {
      take<together>(0, {0, problem_.down.taps}, {0, problem_.across.taps});
      return true;
    }
    std::fill_n(sources_, taps_, no_sources_);
    pixels_.fill(spare);
    for (std::size_t i = 0; i < together && left_ > 0; ++i) {
      take<1>(i, taps_inside(problem_.down, next_.row), taps_inside(problem_.across, next_.column));
    }
    return true;
  }

  /// Neighbours in a row, of whose windows the same taps lie in the image.
  template <std::size_t Count>
  __attribute__((flatten)) void take(std::size_t first, Interval rows, Interval columns) {
    const ConvProblem& p = problem_;
    const std::int64_t corner = next_.corner(p);
    const std::int64_t step = p.across.stride * p.x.column;
    for (std::int64_t ky = rows.begin; ky < rows.end; ++ky) {
      for (std::int64_t kx = columns.begin; kx < columns.end; ++kx) {
        const T* tap =
            x_ + (corner + ky * p.down.dilation * p.x.row + kx * p.across.dilation * p.x.column);
        Sources& sources = sources_[ky * p.across.taps + kx];
        for_each_constant<Count>([&](auto i) { sources[first + i] = tap + int{i} * step; });
      }
    }
    T* const pixel = y_ + next_.offset(p.y);
    for_each_constant<Count>([&](auto i) { pixels_[first + i] = pixel + int{i} * p.y.column; });
    next_.advance(p, Count);
    left_ -= Count;
  }

  const ConvProblem problem_;
  const T* x_;
  T* y_;
  std::int64_t lanes_;
  std::int64_t taps_;
  Interior interior_;
  Pixel next_;
  std::int64_t left_;
  bool past_cache_;
  Sources* sources_ = nullptr;  // one a tap
  T* zeros_ = nullptr;          // and after them as many elements to write to in vain
  Sources no_sources_{};
  std::array<T*, together> pixels_{};
};

}  // namespace tensorkit::cpu::conv
