#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string_view>
#include <utility>

#include "tensorkit/core/error.hpp"
#include "tensorkit/core/shape.hpp"

namespace tensorkit::detail {

/// A half-open range of offsets.
struct Interval {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  constexpr std::int64_t size() const { return end - begin; }
  constexpr bool overlaps(const Interval& other) const {
    return (std::max)(begin, other.begin) < (std::min)(end, other.end);
  }
};

/// Where a view's elements lie in its buffer, all counted in elements.
struct Layout {
  Shape shape;
  Strides strides;
  std::int64_t offset = 0;

  static constexpr Layout contiguous(const Shape& shape, std::int64_t offset = 0) {
    Layout layout{shape, shape, offset};
    std::int64_t stride = 1;
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      layout.strides[axis] = stride;
      stride *= shape[axis];
    }
    return layout;
  }

  constexpr int rank() const { return shape.rank(); }

  constexpr bool is_contiguous() const {
    std::int64_t stride = 1;
    for (int axis = rank() - 1; axis >= 0; --axis) {
      if (shape[axis] != 1 && strides[axis] != stride) return shape.count() == 0;
      stride *= shape[axis];
    }
    return true;
  }

  /// Whether neighbours in memory lie along the last axis but one, as after a transpose.
  constexpr bool is_crosswise() const {
    return rank() > 1 && strides[-2] == 1 && strides.back() > 1 && shape[-2] > 1;
  }

  /// From the lowest offset touched to one past the highest.
  constexpr Interval span() const {
    Interval span{offset, offset + 1};
    for (int axis = 0; axis < rank(); ++axis) {
      if (shape[axis] == 0) return {offset, offset};
      const std::int64_t reach = (shape[axis] - 1) * strides[axis];
      (reach < 0 ? span.begin : span.end) += reach;
    }
    return span;
  }

  /// How many elements are stored: an axis that is broadcast counts once.
  constexpr std::int64_t stored_count() const {
    std::int64_t count = 1;
    for (int axis = 0; axis < rank(); ++axis) {
      if (strides[axis] != 0 || shape[axis] == 0) count *= shape[axis];
    }
    return count;
  }

  /// What row-major position `index` within the axes [first, last) adds to the offset.
  constexpr std::int64_t displacement(std::int64_t index, int first, int last) const {
    if (first == last) return 0;
    std::int64_t total = 0;
    for (int axis = last - 1; axis > first; --axis) {
      total += index % shape[axis] * strides[axis];
      index /= shape[axis];
    }
    return total + index * strides[first];
  }

  /// The offset of the element at row-major position `index`.
  constexpr std::int64_t offset_of(std::int64_t index) const {
    return offset + displacement(index, 0, rank());
  }

  constexpr void push_axis(std::int64_t extent, std::int64_t stride) {
    shape.push_back(extent);
    strides.push_back(stride);
  }

  /// Makes a contiguous layout of `count` elements one run.
  constexpr void flatten(std::int64_t count) {
    shape.truncate(0);
    strides.truncate(0);
    push_axis(count, 1);
  }

  /// Whether both visit the same offsets in the same order, their starts aside.
  constexpr bool same_walk(const Layout& other) const {
    if (shape != other.shape) return false;
    for (int axis = 0; axis < rank(); ++axis) {
      if (shape[axis] != 1 && strides[axis] != other.strides[axis]) return false;
    }
    return true;
  }
};

/// Whether two positions may share an element: some stride falls within the finer axes' reach.
inline bool may_repeat_elements(const Layout& layout) {
  for (int axis = 0; axis < layout.rank(); ++axis) {
    const std::int64_t stride = std::abs(layout.strides[axis]);
    std::int64_t reach = 0;
    for (int other = 0; other < layout.rank(); ++other) {
      const std::int64_t finer = std::abs(layout.strides[other]);
      if (other != axis && finer <= stride) reach += (layout.shape[other] - 1) * finer;
    }
    if (layout.shape[axis] > 1 && stride <= reach) return layout.shape.count() != 0;
  }
  return false;
}

inline Layout sliced(Layout layout, std::int64_t axis, std::int64_t begin, std::int64_t end) {
  const int at = checked_axis("slice", axis, layout.shape);
  const std::int64_t extent = layout.shape[at];
  if (begin < 0 || begin > end || end > extent) {
    fail("slice: range [", begin, ", ", end, ") does not fit axis ", axis, " of shape ",
         layout.shape);
  }
  layout.shape[at] = end - begin;
  if (begin != end) layout.offset += begin * layout.strides[at];
  return layout;
}

inline Layout transposed(Layout layout, std::int64_t a, std::int64_t b) {
  const int first = checked_axis("transpose", a, layout.shape);
  const int second = checked_axis("transpose", b, layout.shape);
  std::swap(layout.shape[first], layout.shape[second]);
  std::swap(layout.strides[first], layout.strides[second]);
  return layout;
}

inline Layout broadcast(std::string_view op, const Layout& layout, const Shape& shape) {
  bool fits = layout.rank() <= shape.rank();
  Layout result{shape, shape, layout.offset};
  for (int axis = -1; fits && axis >= -shape.rank(); --axis) {
    const bool stretched = -axis > layout.rank() || layout.shape[axis] == 1;
    fits = stretched || layout.shape[axis] == shape[axis];
    result.strides[axis] = stretched ? 0 : layout.strides[axis];
  }
  if (!fits) fail(op, ": shape ", layout.shape, " does not broadcast to ", shape);
  return result;
}

/// `shape` with its one -1, if any, worked out so that it holds the elements of `from`.
inline Shape inferred_shape(const Shape& from, const Shape& shape) {
  Shape result = shape;
  auto* const unknown = std::find(result.begin(), result.end(), -1);
  if (unknown != result.end()) {
    *unknown = 1;
    if (std::find(unknown, result.end(), -1) != result.end()) {
      fail("reshape: shape ", shape, " has more than one -1");
    }
    const std::int64_t known = checked_count("reshape", result);
    if (known == 0) fail("reshape: the -1 in ", shape, " could be any extent");
    *unknown = from.count() / known;
  }
  if (checked_count("reshape", result) != from.count()) {
    fail("reshape: cannot make shape ", from, " into ", shape);
  }
  return result;
}

/// The same elements in the same order under `shape`, if strides can express that.
inline std::optional<Layout> reshaped(const Layout& layout, const Shape& shape) {
  Layout result = Layout::contiguous(shape, layout.offset);
  if (layout.is_contiguous()) return result;
  // Walks from the last axis. `left` elements, `stride` apart, remain of the current run.
  int source = layout.rank();
  std::int64_t left = 1;
  std::int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    while (left % shape[axis] != 0) {
      --source;
      if (layout.shape[source] == 1) continue;
      if (left == 1) stride = layout.strides[source];
      if (layout.strides[source] != stride * left) return std::nullopt;
      left *= layout.shape[source];
    }
    result.strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return result;
}

}  // namespace tensorkit::detail
