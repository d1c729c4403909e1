#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "tensorkit/core/launch.hpp"

namespace tensorkit::vulkan {

/// The addresses that launches have touched since the last barrier.
class Hazards {
 public:
  /// Notes the next launch, and returns whether a barrier must come before it.
  bool admit(std::span<const detail::Operand> operands) {
    const std::size_t earlier = touched_.size();
    note(operands);
    const auto own = touched_.begin() + static_cast<std::ptrdiff_t>(earlier);
    const bool waits =
        earlier > max_tracked ||
        std::find_first_of(own, touched_.end(), touched_.begin(), own, conflict) != touched_.end();
    if (waits) touched_.erase(touched_.begin(), own);
    return waits;
  }

  /// Notes work that needs no barrier.
  void note(std::span<const detail::Operand> operands) {
    for (const detail::Operand& operand : operands) {
      if (operand.buffer != nullptr) touched_.push_back({operand.addresses(), operand.writes()});
    }
  }

  /// Call after any other barrier.
  void clear() { touched_.clear(); }

 private:
  /// Past this, searching costs more than the barrier that it might save.
  static constexpr std::size_t max_tracked = 96;

  struct Touch {
    detail::Interval bytes;
    bool writes = false;
  };

  static bool conflict(const Touch& a, const Touch& b) {
    return (a.writes || b.writes) && a.bytes.overlaps(b.bytes);
  }

  std::vector<Touch> touched_;
};

}  // namespace tensorkit::vulkan
