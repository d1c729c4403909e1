#pragma once

/// Marks code that CUDA kernels share with the host.
#ifdef __CUDACC__
#define TENSORKIT_HOST_DEVICE __host__ __device__
/// Before such a template, when some of its instances serve the host alone.
#define TENSORKIT_MAY_CALL_HOST _Pragma("nv_exec_check_disable")
#else
#define TENSORKIT_HOST_DEVICE
#define TENSORKIT_MAY_CALL_HOST
#endif

/// Whether nvcc is compiling for the GPU, as opposed to the host.
#ifdef __CUDA_ARCH__
#define TENSORKIT_DEVICE_PASS true
#else
#define TENSORKIT_DEVICE_PASS false
#endif

/// For the steps of an unrolled Program, which only stay in registers once inlined.
#define TENSORKIT_INLINE inline __attribute__((always_inline))

/// The same for what only CUDA kernels call.
#define TENSORKIT_DEVICE __device__ __forceinline__

/// For plumbing that every op calls: one copy keeps compile time and code size down.
#define TENSORKIT_OUTLINE __attribute__((noinline))

/// For code that runs rarely, and is better small and quick to compile.
#define TENSORKIT_COLD __attribute__((noinline, cold))

/// Makes a function or a class a template with no purpose but this: the standard containers and
/// algorithms that it uses are instantiated only in the programs that need it.
#define TENSORKIT_ON_DEMAND template <class = void>
