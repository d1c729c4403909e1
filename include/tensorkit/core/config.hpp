#pragma once

/// Marks code that CUDA kernels share with the host.
#ifdef __CUDACC__
#define TENSORKIT_HOST_DEVICE __host__ __device__
#else
#define TENSORKIT_HOST_DEVICE
#endif

/// For the steps of an unrolled Program, which only stay in registers once inlined.
#define TENSORKIT_INLINE inline __attribute__((always_inline))

/// For plumbing that every op calls: one copy keeps compile time and code size down.
#define TENSORKIT_OUTLINE __attribute__((noinline))
