#include <tensorkit/cuda.hpp>
#include <tensorkit/devices.hpp>

#include "train.hpp"

int gpu_count(OnCuda /*unused*/) { return tk::gpu_count<tk::Cuda>(); }

void train_on(OnCuda /*unused*/, const Job& job) { train(tk::Cuda{}, job); }
