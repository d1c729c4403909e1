#pragma once

// The line between the code that is compiled for each device and precision, and the rest.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <tensorkit/graph/plan.hpp>
#include <tensorkit/train/optimizer.hpp>
#include <tensorkit/train/placement.hpp>

#include "../common/backends.hpp"
#include "config.hpp"
#include "job.hpp"
#include "team.hpp"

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

/// Where a model is trained.
struct Site {
  std::optional<tk::DeviceHandle> gpu{};
  /// Of the blocks and one more layer: the final norm, the head and the embedding.
  tk::Placement placement{0, 0};
  std::shared_ptr<const tk::Ranks> ranks{};
};

/// A model and its optimizer on their devices.
class Trainer {
 public:
  explicit Trainer(Site site) : site_(std::move(site)) {}
  virtual ~Trainer() = default;

  /// Queues a step. For each of its batches, `tokens` has all inputs and then all labels.
  virtual PendingStep step(std::span<const std::int32_t> tokens, double lr_factor) = 0;
  /// The logits of the token that follows `context`, which has 1 to `Job::seq` tokens.
  virtual std::vector<float> predict(std::span<const std::int32_t> context) const = 0;
  /// For a dry run: takes the memory that `predict` does, and reads nothing.
  virtual void rehearse_prediction() const = 0;
  virtual void zero_grad() = 0;

  virtual const std::vector<TrainedWeight>& weights() const = 0;
  virtual std::vector<tk::StateTensor> state() const = 0;
  /// That of the head, and the plan of a batch's temporaries there.
  virtual const tk::DeviceHandle& device() const = 0;
  virtual const tk::Plan& plan() const = 0;
  const Site& site() const { return site_; }

 private:
  Site site_;
};

struct Blueprint {
  const Job& job;
  const Config& config;
  WeightReader read;
  Team team{};
  Site site{};  ///< Filled in by `make_trainer`.
};

/// On the devices and in the precision that the job names.
std::unique_ptr<Trainer> make_trainer(Blueprint blueprint);

/// This rank's GPU, and the code that is compiled for it.
struct Gpu {
  tk::DeviceHandle device;
  int count = 1;  ///< Of the GPUs that the ranks on this machine share.
  std::function<std::unique_ptr<Trainer>(const Blueprint&)> make_trainer{};
  /// Links the ranks' GPUs directly, if the back end can. All ranks must call it.
  std::function<std::shared_ptr<const tk::Ranks>()> connect{};
};

std::optional<Gpu> open_gpu(OnCuda, const Team& team);
std::optional<Gpu> open_gpu(OnVulkan, const Team& team);
inline std::optional<Gpu> open_gpu(OnCpu /*unused*/, const Team& /*team*/) { return std::nullopt; }
std::unique_ptr<Trainer> make_cpu_trainer(const Blueprint& blueprint);
