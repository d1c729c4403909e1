#include <tensorkit/cuda.hpp>

#include "train.hpp"

// nvcc's copy of the CPU code must agree with the host compiler's: the linker keeps one.
bool learns_on_cuda() {
  return learns(tk::Cpu{}) && (tk::Cuda::count() == 0 || learns(tk::Cuda{}));
}
