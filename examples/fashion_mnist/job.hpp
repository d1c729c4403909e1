#pragma once

#include <cstdint>

#include "dataset.hpp"

struct Job {
  Dataset training;
  Dataset test;
  int epochs = 5;
  int batch = 128;
  std::uint64_t seed = 1;
  bool eager = false;
};

// Each back end is compiled in a file of its own, since only CUDA's needs nvcc.
void train_on_cpu(const Job& job);
void train_on_cuda(const Job& job);
void train_on_vulkan(const Job& job);
bool has_cuda_gpu();
bool has_vulkan_gpu();
