#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorkit/cuda/launch.hpp"

namespace tensorkit::cuda {

/// Up to this size a kernel copies, since handing over to a copy engine and back takes longer.
inline constexpr std::int64_t max_kernel_copy_bytes = std::int64_t{1} << 18;

/// The source may be memory that the host has just written, so it is not read from any cache.
template <class Unit>
__global__ void copy_kernel(Unit* to, const Unit* from, unsigned count) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  await_earlier_kernels();
#ifdef __NVCC__
  if (index < count) to[index] = __ldcv(from + index);
#else  // Clang, which only lints this, lacks the intrinsic.
  if (index < count) to[index] = from[index];
#endif
}

inline void Context::copy(const detail::Launch& launch) {
  const detail::Operand& source = launch.operands[0];
  const std::int64_t bytes = source.layout.shape.count() * size_of(source.type);
  const std::uint64_t from = source.address();
  const std::uint64_t to = launch.operands[1].address();
  const auto copy_as = [&]<class Unit>(Unit /*type*/) {
    if (bytes > max_kernel_copy_bytes || (from | to | bytes) % sizeof(Unit) != 0) return false;
    const auto count = static_cast<unsigned>(bytes / sizeof(Unit));
    launch_kernel(*this, launch.name, copy_kernel<Unit>,
                  {detail::ceil_div(count, 256), 256, 0, /*starts_early=*/true},
                  reinterpret_cast<Unit*>(to), reinterpret_cast<const Unit*>(from), count);
    return true;
  };
  if (copy_as(uint4{}) || copy_as(0U)) return;
  const Enqueue enqueue(*this);
  check(launch.name,
        cudaMemcpyAsync(reinterpret_cast<void*>(to), reinterpret_cast<const void*>(from),
                        static_cast<std::size_t>(bytes), cudaMemcpyDefault, enqueue.stream()));
}

}  // namespace tensorkit::cuda
