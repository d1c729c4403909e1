#include <tensorkit/cuda.hpp>

#include "recorded_trainer.hpp"

std::unique_ptr<Trainer> make_cuda_trainer(const Blueprint& blueprint) {
  if (blueprint.job.device == "auto" && tk::Cuda::count() == 0) return nullptr;
  // The step's kernels follow one another faster in one chain than across branches.
  return make_trainer_on(tk::Cuda{}, blueprint, {.overlap = false});
}
