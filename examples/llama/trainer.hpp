#pragma once

// The line between the code that is compiled for each device and precision, and the rest.

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tensorkit/train/optimizer.hpp>

#include "config.hpp"
#include "job.hpp"

/// Fills a tensor with the stored weights of its name. Empty for a model that starts from scratch.
using WeightReader = std::function<void(const tk::StateTensor&)>;

/// Trained f32 weights under their Hugging Face name.
struct TrainedWeight {
  tk::StateTensor value;
  tk::StateTensor gradient;
};

/// A step's results, on their way from the device.
struct PendingStep {
  std::vector<tk::Readback<float>> losses;  ///< Of its batches.
  tk::PendingReport report;
};

/// A model and its optimizer on a device.
class Trainer {
 public:
  virtual ~Trainer() = default;

  /// Queues a step. For each of its batches, `tokens` has all inputs and then all labels.
  virtual PendingStep step(std::span<const std::int32_t> tokens, double lr_factor) = 0;
  /// The logits of the token that follows `context`, which has 1 to `Job::seq` tokens.
  virtual std::vector<float> predict(std::span<const std::int32_t> context) const = 0;

  virtual const std::vector<TrainedWeight>& weights() const = 0;
  virtual std::vector<tk::StateTensor> state() const = 0;
  virtual const tk::DeviceHandle& device() const = 0;
};

struct Blueprint {
  const Job& job;
  const Config& config;
  WeightReader read;
};

/// On the device and in the precision that the job names.
std::unique_ptr<Trainer> make_trainer(const Blueprint& blueprint);

// Each back end is compiled in a file of its own, since only CUDA's needs nvcc. For the device
// "auto", those of the GPUs return null if there is none.
std::unique_ptr<Trainer> make_cpu_trainer(const Blueprint& blueprint);
std::unique_ptr<Trainer> make_cuda_trainer(const Blueprint& blueprint);
std::unique_ptr<Trainer> make_vulkan_trainer(const Blueprint& blueprint);
