#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <string_view>

#include "tensorkit/core/launch.hpp"
#include "tensorkit/core/layout.hpp"

// Reshaping the space that a launch's operands share, so that kernels meet few, long axes.

namespace tensorkit::detail {

TENSORKIT_OUTLINE inline void broadcast_all(std::string_view op, std::span<Operand> operands,
                                            const Shape& shape) {
  for (Operand& operand : operands) {
    if (operand.layout.shape != shape) operand.layout = broadcast(op, operand.layout, shape);
  }
}

/// The axis numbers [first, last).
inline Dims axis_range(int first, int last) {
  Dims axes;
  for (int axis = first; axis < last; ++axis) axes.push_back(axis);
  return axes;
}

/// `axes` in the order in which `layout` has them in memory, slowest first.
TENSORKIT_OUTLINE inline Dims in_memory_order(Dims axes, const Layout& layout) {
  const auto pace = [&layout](std::int64_t axis) {
    // Subtracting 1 ranks a broadcast axis as the slowest.
    return static_cast<std::uint64_t>(std::abs(layout.strides[axis])) - 1;
  };
  for (int next = 1; next < axes.rank(); ++next) {
    for (int at = next; at > 0 && pace(axes[at - 1]) < pace(axes[at]); --at) {
      std::swap(axes[at - 1], axes[at]);
    }
  }
  return axes;
}

/// Whether axis `slow` carries on where axis `fast` ends, in every operand.
inline bool is_one_run(std::span<const Operand> operands, std::int64_t slow, std::int64_t fast) {
  for (const Operand& operand : operands) {
    const Layout& layout = operand.layout;
    if (layout.strides[slow] != layout.strides[fast] * layout.shape[fast]) return false;
  }
  return true;
}

/// If an operand is strided along the last axis, makes the axis along which it is contiguous the
/// last but one. Kernels take those two in tiles.
inline void bring_runs_crosswise(std::span<Operand> operands) {
  for (const Operand& lead : operands) {
    const Strides& strides = lead.layout.strides;
    const auto along = std::find(strides.begin(), strides.end(), 1) - strides.begin();
    if (lead.buffer == nullptr || strides.back() <= 1 || along == strides.rank()) continue;
    for (Operand& operand : operands) {
      std::swap(operand.layout.shape[along], operand.layout.shape[-2]);
      std::swap(operand.layout.strides[along], operand.layout.strides[-2]);
    }
    return;
  }
}

/// Builds a new space from the axes of an old one. Within a group of axes it drops those of extent
/// 1, and merges neighbours that are one run in every operand.
class SpaceBuilder {
 public:
  explicit SpaceBuilder(std::span<Operand> operands) : operands_(operands) {}

  /// Appends a group, as at least `least` axes (0 or 1). Returns how many it became.
  TENSORKIT_OUTLINE int append(const Dims& axes, int least = 0) {
    const Shape& old = operands_.front().layout.shape;
    const int start = shape_.rank();
    for (const std::int64_t axis : axes) {
      if (old[axis] == 1) continue;
      if (shape_.rank() > start && is_one_run(operands_, sources_.back(), axis)) {
        shape_.back() *= old[axis];
        sources_.back() = axis;
      } else {
        shape_.push_back(old[axis]);
        sources_.push_back(axis);
      }
    }
    if (shape_.rank() - start < least) {
      shape_.push_back(1);
      sources_.push_back(none);
    }
    return shape_.rank() - start;
  }

  /// Rewrites the operands' layouts.
  TENSORKIT_OUTLINE void finish() const {
    for (Operand& operand : operands_) {
      Strides strides = shape_;
      for (int axis = 0; axis < shape_.rank(); ++axis) {
        strides[axis] = sources_[axis] == none ? 0 : operand.layout.strides[sources_[axis]];
      }
      operand.layout.shape = shape_;
      operand.layout.strides = strides;
    }
  }

 private:
  static constexpr std::int64_t none = -1;

  std::span<Operand> operands_;
  Shape shape_;
  Dims sources_;  // for each new axis, the old one whose stride it has
};

}  // namespace tensorkit::detail
