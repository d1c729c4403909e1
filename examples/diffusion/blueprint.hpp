#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include <tensorkit/core/view.hpp>
#include <tensorkit/graph/plan.hpp>

#include "../common/backends.hpp"
#include "config.hpp"
#include "job.hpp"

namespace tk = tensorkit;

/// Fills a contiguous tensor with the values of that name. Empty where values are to be random.
using Reader = std::function<void(const std::string& name, const tk::detail::View& target)>;

/// All that a back end needs to build a network and its inputs.
struct Blueprint {
  const Job& job;
  Config config;
  tk::Shape latent{};  ///< (N, C, H, W)
  tk::Shape text{};    ///< (N, tokens, width)
  Reader read_weight{};
  Reader read_input{};
  std::function<void()> check_weights = [] {};  ///< Called once all are read.
};

struct Outcome {
  std::string device;
  std::size_t weight_bytes = 0;
  std::size_t working_bytes = 0;  ///< The peak of the device's pool, less the weights.
  std::size_t launches = 0;
  tk::Plan plan{};
  std::vector<double> seconds{};  ///< Of each run.
  tk::Shape shape{};              ///< Of the result: (N, C, H, W).
  std::vector<float> values{};
};

Outcome run_on(OnCpu, const Blueprint& blueprint);
Outcome run_on(OnCuda, const Blueprint& blueprint);
Outcome run_on(OnVulkan, const Blueprint& blueprint);
