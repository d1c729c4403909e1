#pragma once

// The training step. It is recorded once, optimizer included, and the host only feeds it tokens.

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <tensorkit/tensorkit.hpp>

#include "model.hpp"
#include "trainer.hpp"

template <tk::FloatElement T, tk::Device D>
class RecordedTrainer final : public Trainer {
 public:
  RecordedTrainer(const D& device, const Blueprint& blueprint, const tk::RecordOptions& options)
      : job_(blueprint.job),
        config_(blueprint.config),
        device_(device),
        weights_(blueprint),
        model_(device, weights_, config_, job_.seq),
        optimizer_(weights_.matrices, {.lr = job_.lr, .weight_decay = job_.weight_decay},
                   {.max_norm = job_.clip, .loss_scaling = {.enabled = std::same_as<T, tk::f16>}}),
        tokens_(tk::empty<std::int32_t>(device, {2 * job_.batch * job_.seq})) {
    optimizer_.add(weights_.vectors, {.lr = job_.lr, .weight_decay = 0});
    if (job_.accumulate == 1) {
      batch_ =
          tk::record(device, [this] { optimizer_.step([this] { add_gradients(); }); }, options);
      return;
    }
    batch_ = tk::record(device, [this] { add_gradients(); }, options);
    update_ = tk::record(device, [this] {
      optimizer_.step();
      optimizer_.zero_grad();
    });
  }

  PendingStep step(std::span<const std::int32_t> tokens, double lr_factor) override {
    if (std::exchange(lr_factor_, lr_factor) != lr_factor) optimizer_.set_lr_factor(lr_factor);
    std::vector<tk::Readback<float>> losses;
    for (; !tokens.empty(); tokens = tokens.subspan(tokens_.size())) {
      tokens_.copy_from(tokens.first(tokens_.size()));
      batch_.run();
      losses.push_back(loss_.read_async());
    }
    if (job_.accumulate > 1) update_.run();
    return {std::move(losses), optimizer_.report_async()};
  }

  std::vector<float> predict(std::span<const std::int32_t> context) const override {
    std::vector<std::int32_t> ids(job_.seq);  // No token sees the padding after it.
    std::ranges::copy(context, ids.begin());
    const tk::NoGradients only_forward;
    const auto logits = model_.logits(tk::tensor(device_, ids));
    const std::vector<T> last = logits.slice(0, context.size() - 1, context.size()).to_vector();
    return {last.begin(), last.end()};
  }

  const std::vector<TrainedWeight>& weights() const override { return weights_.trained; }
  std::vector<tk::StateTensor> state() const override { return optimizer_.state(); }
  const tk::DeviceHandle& device() const override { return device_; }

 private:
  void add_gradients() {
    const std::int64_t count = tokens_.size() / 2;
    const tk::Var logits = model_.logits(tokens_.slice(0, 0, count), job_.recompute);
    loss_ = optimizer_.backward_cross_entropy(logits, tokens_.slice(0, count, 2 * count));
  }

  Job job_;
  Config config_;
  D device_;
  Weights weights_;
  Llama<T, D> model_;
  tk::AdamW optimizer_;
  tk::Tensor<std::int32_t, D> tokens_;
  tk::Tensor<float, D> loss_;
  tk::Graph batch_, update_;
  double lr_factor_ = -1;  // as last set
};

template <tk::Device D>
std::unique_ptr<Trainer> make_trainer_on(const D& device, const Blueprint& blueprint,
                                         const tk::RecordOptions& options = {}) {
  const std::string& precision = blueprint.job.precision;
  if (precision == "bf16") {
    return std::make_unique<RecordedTrainer<tk::bf16, D>>(device, blueprint, options);
  }
  if (precision == "f16") {
    return std::make_unique<RecordedTrainer<tk::f16, D>>(device, blueprint, options);
  }
  return std::make_unique<RecordedTrainer<float, D>>(device, blueprint, options);
}
