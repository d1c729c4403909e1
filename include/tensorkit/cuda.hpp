#pragma once

// tensorkit::Cuda and its kernels. Compile with nvcc, and link cuBLASLt.

#ifndef __CUDACC__
#error "tensorkit: <tensorkit/cuda.hpp> holds CUDA kernels; compile this file with nvcc"
#endif

#include "tensorkit/cuda/attention.hpp"
#include "tensorkit/cuda/catalogue.hpp"
#include "tensorkit/cuda/conv.hpp"
#include "tensorkit/cuda/device.hpp"
#include "tensorkit/cuda/index.hpp"
#include "tensorkit/cuda/list.hpp"
#include "tensorkit/cuda/map.hpp"
#include "tensorkit/cuda/matmul.hpp"
#include "tensorkit/cuda/reduce.hpp"
#include "tensorkit/cuda/row.hpp"
#include "tensorkit/debug/check.hpp"
#include "tensorkit/tensorkit.hpp"
