#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <type_traits>

#include "tensorkit/cpu/context.hpp"
#include "tensorkit/cpu/matmul_pack.hpp"
#include "tensorkit/cpu/memory.hpp"
#include "tensorkit/kernels/conv.hpp"

// Reading rows of the matrix that kernels/conv.hpp calls `patches`.

namespace tensorkit::cpu::conv {

using detail::ConvAxis;
using detail::ConvProblem;

/// The pixels of y, in order.
struct Pixel {
  Pixel(const ConvProblem& problem, std::int64_t index)
      : image(index / problem.across.output / problem.down.output),
        row(index / problem.across.output % problem.down.output),
        column(index % problem.across.output) {}

  void advance(const ConvProblem& problem) {
    if (++column < problem.across.output) return;
    column = 0;
    if (++row < problem.down.output) return;
    row = 0;
    ++image;
  }

  std::int64_t offset(const detail::PixelStrides& strides) const {
    return image * strides.image + row * strides.row + column * strides.column;
  }

  std::int64_t image;
  std::int64_t row;
  std::int64_t column;
};

/// The i in [0, count) for which `first + i * step` lies in [0, extent).
constexpr Interval inside(std::int64_t first, std::int64_t step, std::int64_t count,
                          std::int64_t extent) {
  const auto reaching = [&](std::int64_t bound) {
    return first >= bound ? 0 : (std::min)(ceil_div(bound - first, step), count);
  };
  return {reaching(0), reaching(extent)};
}

/// The positions along an axis of y whose whole window lies in the image.
constexpr Interval interior_of(const ConvAxis& axis) {
  const std::int64_t reach = (axis.taps - 1) * axis.dilation;
  const Interval all = inside(-axis.padding, axis.stride, axis.output, axis.input - reach);
  return {all.begin, (std::max)(all.begin, all.end)};
}

/// The elements in which a packed block holds terms of type T.
template <FloatElement T>
using Packed = std::conditional_t<product::terms_per_word<T> == 2, T, float>;

/// Some columns of one group's patches. A thread has one at a time.
template <FloatElement T>
class Patches {
 public:
  Patches(const ConvProblem& problem, const T* x, std::int64_t group, Interval terms)
      : problem_(problem),
        x_(x + group * problem.channels),
        interior_rows_(interior_of(problem.down)),
        interior_columns_(interior_of(problem.across)) {
    thread_local Scratch scratch;
    Run* const taps = scratch.get<Run>(2 * terms.size());
    Run* const joined = taps + terms.size();
    std::size_t tap_count = 0;
    std::size_t joined_count = 0;
    for (std::int64_t term = terms.begin; term < terms.end;) {
      const std::int64_t tap = term / problem.channels;
      const std::int64_t channel = term % problem.channels;
      const std::int64_t down = tap / problem.across.taps * problem.down.dilation;
      const std::int64_t across = tap % problem.across.taps * problem.across.dilation;
      const Run run{down, across, down * problem.x.row + across * problem.x.column + channel,
                    static_cast<int>((std::min)(problem.channels - channel, terms.end - term))};
      taps[tap_count++] = run;
      if (joined_count > 0 && joined[joined_count - 1].end() == run.offset) {
        joined[joined_count - 1].length += run.length;
      } else {
        joined[joined_count++] = run;
      }
      term += run.length;
    }
    taps_ = {taps, tap_count};
    joined_ = {joined, joined_count};
  }

  /// Writes the rows of `count` pixels, in order and `leading` apart, and moves `pixel` past them.
  /// It may write one vector of zeros after each row, and does where words hold pairs.
  __attribute__((flatten, noinline)) void gather(Pixel& pixel, int count, Packed<T>* rows,
                                                 int leading) const {
    Pixel at = pixel;
    for (int row = 0; row < count; ++row, at.advance(problem_)) {
      const std::int64_t top = problem_.down.source(at.row, 0);
      const std::int64_t left = problem_.across.source(at.column, 0);
      const std::int64_t corner =
          at.image * problem_.x.image + top * problem_.x.row + left * problem_.x.column;
      Packed<T>* to = rows + row * leading;
      if (holds(interior_rows_, at.row) && holds(interior_columns_, at.column)) {
        for (const Run& run : joined_) to = copy(x_ + (corner + run.offset), run.length, to);
      } else {
        for (const Run& run : taps_) {
          const bool seen = holds({0, problem_.down.input}, top + run.down) &&
                            holds({0, problem_.across.input}, left + run.across);
          to = seen ? copy(x_ + (corner + run.offset), run.length, to) : clear(run.length, to);
        }
      }
      if constexpr (product::terms_per_word<T> == 2) clear(1, to);
    }
    pixel = at;
  }

 private:
  static constexpr int vector_terms = product::terms_per_word<T> * lane_count;

  /// Terms that lie side by side in x. Its place counts from the window's corner.
  struct Run {
    std::int64_t down;
    std::int64_t across;
    std::int64_t offset;
    int length;

    std::int64_t end() const { return offset + length; }
  };

  static bool holds(Interval range, std::int64_t i) { return range.begin <= i && i < range.end; }

  static Packed<T>* copy(const T* from, int length, Packed<T>* to) {
    int term = 0;
    const auto put = [&](int count) {
      store(reinterpret_cast<float*>(to + term),
            product::Lines<T, true>{from + term, 0, 1, count}.at(0, 0));
    };
    for (; term + vector_terms <= length; term += vector_terms) put(vector_terms);
    if (term < length) put(length - term);
    return to + length;
  }

  static Packed<T>* clear(int length, Packed<T>* to) {
    for (int term = 0; term < length; term += vector_terms) {
      store(reinterpret_cast<float*>(to + term), Floats{});
    }
    return to + length;
  }

  const ConvProblem& problem_;
  const T* x_;
  Interval interior_rows_;
  Interval interior_columns_;
  std::span<const Run> taps_;    // one a tap
  std::span<const Run> joined_;  // as few as can be, for a window that lies in the image
};

}  // namespace tensorkit::cpu::conv
