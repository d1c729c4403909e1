#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

/// The command line.
struct Job {
  std::string network{};
  std::filesystem::path model{};
  std::filesystem::path input{};
  std::filesystem::path out = "diffusion-out";
  std::string device = "auto";
  std::string precision = "f32";
  std::int64_t size = 512;
  double timestep = 500;
  int runs = 1;
  std::uint32_t seed = 1;
};

/// Runs the network, prints its time and memory, and writes its files.
void run(const Job& job);
