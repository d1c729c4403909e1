#pragma once

#include <algorithm>
#include <cstdint>

#include "tensorkit/gpu/geometry.hpp"
#include "tensorkit/kernels/conv.hpp"

namespace tensorkit::gpu {

/// How both GPU back ends spread a convolution that `has_narrow_groups`. A thread sums one pack of
/// outputs for a few pixels, which share its loads of weights. Thread t of a group takes pack
/// `t % group_packs` of the group's, and the groups of one run of pixels are neighbours.
struct DirectConv {
  static constexpr std::int64_t group = 128;
  static constexpr std::int64_t group_packs = 8;
  static constexpr std::int64_t thread_pixels = 4;

  explicit DirectConv(const detail::ConvProblem& problem)
      : run((std::min)(problem.channels, pack_size)),
        packs(problem.groups * problem.outputs / pack_size),
        across(ceil_div(packs, group_packs)),
        groups(across * ceil_div(problem.pixels(), group / group_packs * thread_pixels)) {}

  static bool takes(const detail::ConvProblem& problem) {
    return detail::has_narrow_groups({problem.groups, problem.outputs, problem.down.taps,
                                      problem.across.taps, problem.channels});
  }

  std::int64_t run;  ///< The channels of a pack of x that each output sees.
  std::int64_t packs;
  std::int64_t across;
  std::int64_t groups;
};

}  // namespace tensorkit::gpu
