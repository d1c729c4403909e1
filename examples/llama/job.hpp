#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

/// The command line.
struct Job {
  static constexpr std::int64_t all_layers = INT64_MAX;
  static constexpr std::int64_t layers_that_fit = -1;

  std::filesystem::path model{};
  std::filesystem::path tokens{};
  std::filesystem::path text{};
  std::filesystem::path out{};
  std::filesystem::path log{};
  std::string device = "auto";
  std::string precision = "f32";
  std::string decay = "constant";
  std::int64_t batch = 8;
  std::int64_t seq = 128;
  std::int64_t steps = 600;
  std::int64_t accumulate = 1;
  std::int64_t warmup = 0;
  std::int64_t lora = 0;
  std::int64_t save_every = 0;
  std::int64_t gpu_layers = all_layers;
  std::uint64_t gpu_memory = 0;  ///< In bytes; 0 if not given.
  std::uint32_t seed = 1;
  double lr = 2e-3;
  double weight_decay = 0.01;
  double clip = 1;
  bool no_shuffle = false;
  bool recompute = false;
  bool resume = false;
  bool profile = false;
  bool no_nccl = false;
};

/// Trains, and returns the program's exit status.
int run(const Job& job);
