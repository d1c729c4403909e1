#include <tensorkit/cuda.hpp>

#include "train.hpp"

bool has_cuda_gpu() { return tk::Cuda::count() > 0; }

void train_on_cuda(const Job& job) { train(tk::Cuda{}, job); }
