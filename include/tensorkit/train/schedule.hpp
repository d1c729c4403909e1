#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "tensorkit/core/error.hpp"

namespace tensorkit {

enum class Decay : std::uint8_t { constant, linear, cosine };

/// A learning rate over time, as a factor for `set_lr_factor`. It rises in equal parts to 1 at step
/// `warmup`. From the step after, it falls so as to reach `floor` just after step `steps`.
struct Schedule {
  std::int64_t warmup = 0;
  std::int64_t steps = 0;
  Decay decay = Decay::constant;
  double floor = 0;

  /// `step` counts from 1.
  double factor(std::int64_t step) const {
    if (step < 1 || warmup < 0) {
      detail::fail("schedule: step ", step, " must be 1 or more, and warmup ", warmup,
                   " 0 or more");
    }
    if (step <= warmup) return static_cast<double>(step) / static_cast<double>(warmup);
    if (decay == Decay::constant) return 1;
    if (steps <= warmup)
      detail::fail("schedule: a decay needs more steps (", steps, ") than warmup (", warmup, ")");
    const double done = (std::min)(
        1.0, static_cast<double>(step - warmup - 1) / static_cast<double>(steps - warmup));
    const double left =
        decay == Decay::linear ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
    return floor + (1 - floor) * left;
  }
};

}  // namespace tensorkit
