#pragma once

#include "tensorkit/cuda/machine.hpp"

namespace tensorkit::cuda {

inline constexpr int warp_size = 32;

/// Joins the lanes that are present, pairs first.
template <class T, class Join>
TENSORKIT_DEVICE T join_lanes(const Pack<T>& values, const Mask& present, T identity, Join join) {
  const auto term = make_pack([&](int lane) { return present[lane] ? values[lane] : identity; });
  return join(join(term[0], term[1]), join(term[2], term[3]));
}

/// Joins the values of a team, in a fixed order, and gives all members the result. A team is the
/// threads that are `stride` apart in an aligned run of `span`: powers of two, the first at most a
/// warp. The whole block calls this. `scratch` is shared memory for `stride` values a warp.
template <class T, class Join>
TENSORKIT_DEVICE T join_team(T value, T identity, Join join, int stride, int span, T* scratch) {
  const auto join_warp = [&](int within) {
#pragma unroll 1
    for (int distance = stride; distance < within; distance *= 2) {
      value = join(value, __shfl_xor_sync(0xFFFFFFFFU, value, distance));
    }
  };
  join_warp(::min(span, warp_size));
  if (span <= warp_size) return value;

  const int warp = static_cast<int>(threadIdx.x / warp_size);
  const int lane = static_cast<int>(threadIdx.x % warp_size);
  const int warps = static_cast<int>(static_cast<unsigned>(span) / warp_size);
  __syncthreads();  // An earlier call may still be reading.
  if (lane < stride) scratch[warp * stride + lane] = value;
  __syncthreads();
  const T* const partials = scratch + (warp & -warps) * stride;
  value = identity;
#pragma unroll 1
  for (int at = lane; at < warps * stride; at += warp_size) {
    value = join(value, partials[at]);
  }
  join_warp(warp_size);
  return value;
}

}  // namespace tensorkit::cuda
