// What check_dlpack.py loads: tensorkit's side of an exchange, on the CPU or, under nvcc, on CUDA.

#include <exception>
#include <iostream>

#include "tensorkit/interop/dlpack.hpp"
#include "tensorkit/tensorkit.hpp"

#ifdef __CUDACC__
#include "tensorkit/cuda.hpp"
using Device = tensorkit::Cuda;
#else
using Device = tensorkit::Cpu;
#endif

/// Doubles a matrix of floats in place, and returns a view of its transpose, or null.
extern "C" DLManagedTensor* double_and_transpose(DLManagedTensor* matrix) try {
  const Device device;
  const auto x = tensorkit::from_dlpack<float>(device, matrix);
  x *= 2;
  device.sync();
  return tensorkit::to_dlpack(x.transpose(0, 1));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return nullptr;
}
