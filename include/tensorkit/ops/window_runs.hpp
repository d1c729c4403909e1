#pragma once

#include <algorithm>
#include <cstdint>

#include "tensorkit/core/function_ref.hpp"
#include "tensorkit/core/layout.hpp"
#include "tensorkit/ops/channel_order.hpp"

// Sliding windows as strided views. An axis is cut into runs, within which padding clips every
// window alike. A run down and a run across make a box: one launch, which tests no bounds.

namespace tensorkit::detail {

/// Element j of step i of a run is at `start + i * step + j * inner`.
struct Progression {
  std::int64_t start = 0;
  std::int64_t step = 0;
  std::int64_t inner = 0;
};

/// `steps` by `inner` elements. Along `inner` either the target stands still and gathers several
/// taps, or the source does and is repeated.
struct WindowRun {
  std::int64_t steps = 0;
  std::int64_t inner = 0;
  Progression target;
  Progression source;
  Progression place;  ///< Within the whole window.

  std::int64_t taps() const { return target.inner == 0 ? inner : 1; }
};

/// How windows slide along one axis of an image.
TENSORKIT_ON_DEMAND
struct WindowAxis {
  using Visit = FunctionRef<void(const WindowRun&)>;

  std::int64_t pixels;
  std::int64_t size;
  std::int64_t stride;
  std::int64_t padding;

  std::int64_t windows() const { return (pixels + 2 * padding - size + stride) / stride; }
  /// The pixels from this one on are in no window.
  std::int64_t reach() const {
    return (std::min)(pixels, (windows() - 1) * stride - padding + size);
  }

  /// Runs whose targets are windows, and whose sources are their pixels.
  void gather(Visit visit) const {
    const auto places = [this](std::int64_t window) {
      const std::int64_t first = window * stride - padding;
      return Interval{(std::max)(first, std::int64_t{0}) - first, (std::min)(size, pixels - first)};
    };
    for_runs(windows(), places, [&](std::int64_t window, std::int64_t steps, Interval inside) {
      const std::int64_t pixel = window * stride - padding + inside.begin;
      visit({steps, inside.size(), {window, 1, 0}, {pixel, stride, 1}, {inside.begin, 0, 1}});
    });
  }

  /// Runs whose targets are pixels, and whose sources are the windows that they are in.
  void scatter(Visit visit) const {
    if (size <= stride) {
      return gather([&](const WindowRun& run) {
        visit({run.steps, run.inner, run.source, run.target, run.place});
      });
    }
    // Pixels that are a stride apart have the same places in neighbouring windows.
    for (std::int64_t phase = 0; phase < (std::min)(stride, reach()); ++phase) {
      const auto covering = [&](std::int64_t step) {  // Counted from window `step`.
        const std::int64_t padded = phase + step * stride + padding;
        return Interval{(padded < size ? 0 : (padded - size) / stride + 1) - step,
                        (std::min)(windows(), padded / stride + 1) - step};
      };
      for_runs(ceil_div(reach() - phase, stride), covering,
               [&](std::int64_t step, std::int64_t steps, Interval among) {
                 visit({steps,
                        among.size(),
                        {phase + step * stride, stride, 0},
                        {step + among.begin, 1, 1},
                        {phase + padding - among.begin * stride, 0, -stride}});
               });
    }
  }

 private:
  /// Calls `visit(first, count, range)` for each stretch of [0, end) with one `range_of`.
  static void for_runs(std::int64_t end, FunctionRef<Interval(std::int64_t)> range_of,
                       FunctionRef<void(std::int64_t, std::int64_t, Interval)> visit) {
    for (std::int64_t first = 0, next = 0; first < end; first = next) {
      const Interval range = range_of(first);
      const auto is_same = [&](Interval other) {
        return other.begin == range.begin && other.end == range.end;
      };
      while (next < end && is_same(range_of(next))) ++next;
      visit(first, next - first, range);
    }
  }
};

/// The axes of a box's views.
struct BoxAxes {
  static constexpr int images = 0;
  static constexpr int channels = 1;
  static constexpr int rows = 2;
  static constexpr int inner_rows = 3;
  static constexpr int columns = 4;
  static constexpr int inner_columns = 5;
};

TENSORKIT_ON_DEMAND
struct WindowBox : BoxAxes {
  WindowRun down;
  WindowRun across;

  std::int64_t taps() const { return down.taps() * across.taps(); }

  /// One side's elements, of a layout that is (N, C, H, W).
  Layout view(const Layout& image, Progression WindowRun::* side) const {
    Layout box{image.shape.axes(0, 2), image.strides.axes(0, 2), image.offset};
    for (int axis = 2; const WindowRun* run : {&down, &across}) {
      const std::int64_t stride = image.strides[axis++];
      box.offset += (run->*side).start * stride;
      box.push_axis(run->steps, (run->*side).step * stride);
      box.push_axis(run->inner, (run->*side).inner * stride);
    }
    return box;
  }

  /// The part of such a view that one tap takes.
  Layout at_tap(Layout box, std::int64_t tap) const {
    box.offset += tap / across.taps() * box.strides[inner_rows] +
                  tap % across.taps() * box.strides[inner_columns];
    box.shape[inner_rows] /= down.taps();
    box.shape[inner_columns] /= across.taps();
    return box;
  }

  /// The order in which a map takes the axes: the target's, unless that would make short rows. Then
  /// the axes that repeat a source go outside those that step through it.
  Dims map_axes(ChannelOrder order, std::int64_t channel_count) const {
    if (order == ChannelOrder::last) {
      return channel_count < 128 ? Dims{images, rows, inner_rows, inner_columns, columns, channels}
                                 : Dims{images, rows, inner_rows, columns, inner_columns, channels};
    }
    return across.inner < across.steps
               ? Dims{images, channels, inner_rows, inner_columns, rows, columns}
               : Dims{images, channels, rows, inner_rows, columns, inner_columns};
  }
};

}  // namespace tensorkit::detail
