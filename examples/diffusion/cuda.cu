#include <tensorkit/cuda.hpp>

#include "recorded_run.hpp"

std::optional<Outcome> run_on_cuda(const Blueprint& blueprint) {
  if (blueprint.job.device == "auto" && tk::Cuda::count() == 0) return std::nullopt;
  // The networks are chains of kernels that each fill the GPU, so branches would gain nothing.
  return run_on(tk::Cuda{}, blueprint, {.overlap = false});
}
