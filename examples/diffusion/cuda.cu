#include <tensorkit/cuda.hpp>
#include <tensorkit/devices.hpp>

#include "recorded_run.hpp"

int gpu_count(OnCuda /*unused*/) { return tk::gpu_count<tk::Cuda>(); }

Outcome run_on(OnCuda /*unused*/, const Blueprint& blueprint) {
  // The networks are chains of kernels that each fill the GPU, so branches would gain nothing.
  return run_recorded(tk::Cuda{}, blueprint, {.overlap = false});
}
