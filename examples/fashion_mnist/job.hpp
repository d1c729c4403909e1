#pragma once

#include <cstdint>

#include "../common/backends.hpp"
#include "dataset.hpp"

struct Job {
  Dataset training;
  Dataset test;
  int epochs = 5;
  int batch = 128;
  std::uint64_t seed = 1;
  bool eager = false;
};

void train_on(OnCpu, const Job& job);
void train_on(OnCuda, const Job& job);
void train_on(OnVulkan, const Job& job);
