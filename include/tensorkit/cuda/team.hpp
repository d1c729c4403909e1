#pragma once

#include <type_traits>

#include "tensorkit/cuda/machine.hpp"

namespace tensorkit::cuda {

inline constexpr int warp_size = 32;

/// Joins the lanes that are present, pairs first.
template <class T, class Join>
TENSORKIT_DEVICE T join_lanes(const Pack<T>& values, const Mask& present, T identity, Join join) {
  const auto term = make_pack([&](int lane) { return present[lane] ? values[lane] : identity; });
  return join(join(term[0], term[1]), join(term[2], term[3]));
}

/// The value of the lane whose number differs by `distance`. A Join of structs overloads this.
template <class T, class Join>
  requires std::is_arithmetic_v<T>
TENSORKIT_DEVICE T from_partner(T own, int distance, Join /*join*/) {
  return __shfl_xor_sync(0xFFFFFFFFU, own, distance);
}

/// Joins the values of a team, in a fixed order, and gives all members the result. A team is the
/// threads that are `stride` apart in an aligned run of `span`: powers of two, the first at most a
/// warp. The whole block calls this. `scratch` is shared memory for `stride` values a warp.
template <class T, class Join>
TENSORKIT_DEVICE T join_team(T value, Join join, int stride, int span, T* scratch) {
  const auto join_warp = [&](int within) {
#pragma unroll
    for (int distance = 1; distance < warp_size; distance *= 2) {
      if (distance >= within) break;
      if (distance >= stride) value = join(value, from_partner(value, distance, join));
    }
  };
  join_warp(span);
  if (span <= warp_size) return value;

  const int warp = static_cast<int>(threadIdx.x / warp_size);
  const int lane = static_cast<int>(threadIdx.x % warp_size);
  const int warps = static_cast<int>(static_cast<unsigned>(span) / warp_size);
  __syncthreads();  // An earlier call may still be reading.
  if (lane < stride) scratch[warp * stride + lane] = value;
  __syncthreads();
  const T* const partials = scratch + (warp & -warps) * stride;
  const int count = warps * stride;
  value = partials[lane & (count - 1)];
#pragma unroll 1
  for (int at = lane + warp_size; at < count; at += warp_size) value = join(value, partials[at]);
  join_warp(count);
  return value;
}

}  // namespace tensorkit::cuda
