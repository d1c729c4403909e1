#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "job.hpp"
#include "team.hpp"

/// The training text, dealt out in steps. Sample i is tokens i * seq to i * seq + seq. Each pass
/// takes every sample once, and a batch may straddle two passes. The ranks divide each step in
/// their order.
class Samples {
 public:
  Samples(const Job& job, std::int64_t vocabulary, const Team& team = {});

  std::span<const std::int32_t> tokens() const { return tokens_; }
  std::int64_t count() const { return std::ssize(order_); }

  /// What Trainer::step takes. It depends on the job, the team and the step's number, from 1,
  /// alone.
  std::vector<std::int32_t> for_step(std::int64_t step);

 private:
  std::int64_t sample_at(std::int64_t position);

  Job job_;
  Team team_;
  std::vector<std::int32_t> tokens_;
  std::vector<std::int64_t> order_;
  std::int64_t pass_ = -1;  // to which the order belongs
};
