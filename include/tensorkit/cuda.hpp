#pragma once

// tensorkit::Cuda and its kernels. Compile with nvcc, and link cuBLASLt.

#ifndef __CUDACC__
#error "tensorkit: <tensorkit/cuda.hpp> holds CUDA kernels; compile this file with nvcc"
#endif

#include "tensorkit/cuda/device.hpp"
#include "tensorkit/cuda/launch.hpp"
#include "tensorkit/tensorkit.hpp"
