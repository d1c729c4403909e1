#pragma once

#include <chrono>
#include <cstdint>
#include <fstream>

#include "job.hpp"

struct StepResult {
  std::int64_t step = 0;
  double loss = 0;
  double lr = 0;
  double gradient_norm = 0;
  bool skipped = false;
};

/// Tells the terminal and the log of each finished step.
class Progress {
 public:
  /// Keeps the log's lines of the first `steps_done` steps, and drops the rest.
  Progress(const Job& job, std::int64_t samples_per_step, std::int64_t steps_done);

  /// Starts the next step's clock now.
  void restart_clock() { last_step_ = Clock::now(); }
  void report(const StepResult& result);

 private:
  using Clock = std::chrono::steady_clock;

  const Job& job_;
  double tokens_per_step_;
  std::ofstream log_;
  Clock::time_point last_step_ = Clock::now();
  Clock::time_point last_line_{};
  std::int64_t timed_steps_ = 0;
  double mean_seconds_ = 0;
};
