#pragma once

// The one place that includes Eigen. Under nvcc Eigen would turn its SIMD off, for the host too.
#if defined(__CUDACC__) && !defined(EIGEN_NO_CUDA)
#define EIGEN_NO_CUDA
#define TENSORKIT_SET_EIGEN_NO_CUDA
#endif

// GCC 12 warns about its own AVX-512 intrinsics once they are inlined.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <Eigen/Core>
#include <unsupported/Eigen/SpecialFunctions>
#pragma GCC diagnostic pop

#ifdef TENSORKIT_SET_EIGEN_NO_CUDA
#undef EIGEN_NO_CUDA
#undef TENSORKIT_SET_EIGEN_NO_CUDA
#endif
