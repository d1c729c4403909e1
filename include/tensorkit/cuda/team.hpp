#pragma once

#include "tensorkit/cuda/machine.hpp"

namespace tensorkit::cuda {

inline constexpr int warp_size = 32;

/// Joins the values of a team, in a fixed order, and gives all members the result. A team is the
/// threads that are `stride` apart in an aligned run of `span`: powers of two, the first at most a
/// warp. The whole block calls this. `scratch` is shared memory for `stride` values a warp.
template <class T, class Join>
__device__ __forceinline__ T join_team(T value, T identity, Join join, int stride, int span,
                                       T* scratch) {
  const auto join_warp = [&](int within) {
#pragma unroll 1
    for (int distance = stride; distance < within; distance *= 2) {
      value = join(value, __shfl_xor_sync(0xFFFFFFFFU, value, distance));
    }
  };
  join_warp(::min(span, warp_size));
  if (span <= warp_size) return value;

  const int thread = static_cast<int>(threadIdx.x);
  const int lane = thread % warp_size;
  __syncthreads();  // An earlier call may still be reading.
  if (lane < stride) scratch[thread / warp_size * stride + lane] = value;
  __syncthreads();
  const T* const partials = scratch + (thread & -span) / warp_size * stride;
  value = identity;
#pragma unroll 1
  for (int at = lane; at < span / warp_size * stride; at += warp_size) {
    value = join(value, partials[at]);
  }
  join_warp(warp_size);
  return value;
}

}  // namespace tensorkit::cuda
