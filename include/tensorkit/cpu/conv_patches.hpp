#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <type_traits>

#include "tensorkit/cpu/context.hpp"
#include "tensorkit/cpu/matmul_block.hpp"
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

  /// `count` must not reach past the end of the row.
  void advance(const ConvProblem& problem, std::int64_t count = 1) {
    column += count;
    if (column < problem.across.output) return;
    column = 0;
    if (++row < problem.down.output) return;
    row = 0;
    ++image;
  }

  std::int64_t offset(const detail::PixelStrides& strides) const {
    return image * strides.image + row * strides.row + column * strides.column;
  }

  /// The offset in x of the window's first tap, which may lie outside the image.
  std::int64_t corner(const ConvProblem& problem) const {
    return image * problem.x.image + problem.down.source(row, 0) * problem.x.row +
           problem.across.source(column, 0) * problem.x.column;
  }

  std::int64_t image;
  std::int64_t row;
  std::int64_t column;
};

constexpr bool holds(Interval range, std::int64_t i) { return range.begin <= i && i < range.end; }

/// The i in [0, count) for which `first + i * step` lies in [0, extent).
constexpr Interval inside(std::int64_t first, std::int64_t step, std::int64_t count,
                          std::int64_t extent) {
  const auto reaching = [&](std::int64_t bound) {
    if (first + (count - 1) * step < bound) return count;
    return first >= bound ? 0 : ceil_div(bound - first, step);
  };
  return {reaching(0), reaching(extent)};
}

/// The taps of one position's window that lie in the image.
constexpr Interval taps_inside(const ConvAxis& axis, std::int64_t position) {
  return inside(axis.source(position, 0), axis.dilation, axis.taps, axis.input);
}

/// The pixels of y whose whole window lies in the image.
class Interior {
 public:
  explicit Interior(const ConvProblem& problem)
      : rows_(along(problem.down)), columns_(along(problem.across)) {}

  /// How many there are in a row from this one on.
  std::int64_t count_from(const Pixel& pixel) const {
    return holds(rows_, pixel.row) && holds(columns_, pixel.column) ? columns_.end - pixel.column
                                                                    : 0;
  }

 private:
  static Interval along(const ConvAxis& axis) {
    return inside(-axis.padding, axis.stride, axis.output,
                  axis.input - (axis.taps - 1) * axis.dilation);
  }

  Interval rows_;
  Interval columns_;
};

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
        interior_(problem),
        length_(static_cast<int>(terms.size())) {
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
  /// Each row is followed by one vector of zeros.
  __attribute__((flatten, noinline)) void gather(Pixel& pixel, int count, Packed<T>* rows,
                                                 int leading) const {
    Pixel at = pixel;
    // Rows that spill into the next must be written one by one.
    const bool spills = length_ + vector_terms > leading;
    for (int row = 0, taken = 0; row < count; row += taken, at.advance(problem_, taken)) {
      const std::int64_t corner = at.corner(problem_);
      const std::int64_t interior = interior_.count_from(at);
      taken = spills ? 1 : static_cast<int>(std::clamp<std::int64_t>(interior, 1, count - row));
      Packed<T>* to = rows + row * leading;
      if (interior > 0) {
        for (const Run& run : joined_)
          to = copy(x_ + (corner + run.offset), run.length, to, taken, leading);
      } else {
        const std::int64_t top = problem_.down.source(at.row, 0);
        const std::int64_t left = problem_.across.source(at.column, 0);
        for (const Run& run : taps_) {
          const bool seen = holds({0, problem_.down.input}, top + run.down) &&
                            holds({0, problem_.across.input}, left + run.across);
          to = seen ? copy(x_ + (corner + run.offset), run.length, to, 1, leading)
                    : clear(run.length, to);
        }
      }
      for (int i = 0; i < taken; ++i) clear(1, to + i * leading);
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

  /// One run of `count` neighbouring pixels.
  Packed<T>* copy(const T* from, int length, Packed<T>* to, int count, int leading) const {
    const std::int64_t step = problem_.across.stride * problem_.x.column;
    const auto put = [=](int row, int term, int terms) {
      prefetch(from, (row + product::strip_rows) * step + term);
      store(reinterpret_cast<float*>(to + row * leading + term),
            product::Lines<T, true>{from + row * step + term, 0, 1, terms}.at(0, 0));
    };
    const int whole = length / vector_terms * vector_terms;
    for (int row = 0; row < count && whole > 0; ++row) {
      for (int term = 0; term < whole; term += vector_terms) put(row, term, vector_terms);
    }
    for (int row = 0; row < count && whole < length; ++row) put(row, whole, length - whole);
    return to + length;
  }

  static Packed<T>* clear(int length, Packed<T>* to) {
    for (int term = 0; term < length; term += vector_terms) {
      store(reinterpret_cast<float*>(to + term), Floats{});
    }
    return to + length;
  }

  const ConvProblem problem_;
  const T* x_;
  Interior interior_;
  int length_;
  std::span<const Run> taps_;    // one a tap
  std::span<const Run> joined_;  // as few as can be, for a window that lies in the image
};

}  // namespace tensorkit::cpu::conv
