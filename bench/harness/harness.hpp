#pragma once

#include <chrono>
#include <concepts>
#include <functional>
#include <string>

#include "harness/case.hpp"

// What a benchmark program gives the harness: a way to time each op that it has.

namespace bench {

struct Settings {
  int repeats = 7;
  int threads = 0;       ///< On the CPU.
  int batch_mb = 0;      ///< How much memory a batch of calls should touch.
  bool overlap = false;  ///< Whether tensorkit may overlap independent launches.
};

const Settings& settings();

/// How many calls, each on operands of its own, it takes to get past the caches.
int batch_size(const Case& c);

/// The number of dependent ops in the cases that measure overhead.
inline constexpr int chain_length = 1000;
inline constexpr float norm_eps = 1e-5F;

/// Runs one batch and returns the seconds that a call took. Empty if the case is not supported.
using Timer = std::function<double()>;

/// Returns true, so that it can initialise a variable.
bool implement(const std::string& op, std::function<Timer(const Case&)> prepare);

struct Target {
  bool is_gpu = false;
  std::function<std::string()> name;  ///< Not called when the cases are only listed.
};

/// Times the implemented cases that the command line selects.
int run(int argc, char** argv, const Target& target);

double host_seconds(std::invocable auto&& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace bench
