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
  RecordedTrainer(const D& device, const Blueprint& blueprint, const tk::RecordOptions& options,
                  const Offload<T, D>& offload = {})
      : Trainer(blueprint.site),
        job_(blueprint.job),
        config_(blueprint.config),
        batch_weight_(blueprint.team.batch_weight),
        device_(device),
        weights_(blueprint),
        model_(device, weights_, config_, job_.seq, offload),
        optimizer_(weights_.matrices, {.lr = job_.lr, .weight_decay = job_.weight_decay},
                   {.max_norm = job_.clip,
                    .loss_scaling = {.enabled = std::same_as<T, tk::f16>},
                    .ranks = site().ranks.get()}),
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
    const std::size_t end = context.size();
    const std::vector<T> last = logits_of(context).slice(0, end - 1, end).to_vector();
    return {last.begin(), last.end()};
  }

  void rehearse_prediction() const override { logits_of({}); }
  void zero_grad() override { optimizer_.zero_grad(); }

  const std::vector<TrainedWeight>& weights() const override { return weights_.trained; }
  std::vector<tk::StateTensor> state() const override { return optimizer_.state(); }
  const tk::DeviceHandle& device() const override { return device_; }
  const tk::Plan& plan() const override { return batch_.plan(); }

 private:
  tk::Var<T, D> logits_of(std::span<const std::int32_t> context) const {
    std::vector<std::int32_t> ids(job_.seq);  // No token sees the padding after it.
    std::ranges::copy(context, ids.begin());
    const tk::NoGradients only_forward;
    return model_.logits(tk::tensor(device_, ids));
  }

  void add_gradients() {
    const std::int64_t count = tokens_.size() / 2;
    const tk::Var logits = model_.logits(tokens_.slice(0, 0, count), job_.recompute);
    loss_ = optimizer_.backward_cross_entropy(logits, tokens_.slice(0, count, 2 * count),
                                              batch_weight_);
  }

  Job job_;
  Config config_;
  double batch_weight_;
  D device_;
  Weights weights_;
  Llama<T, D> model_;
  tk::AdamW optimizer_;
  tk::Tensor<std::int32_t, D> tokens_;
  tk::Tensor<float, D> loss_;
  tk::Graph batch_, update_;
  double lr_factor_ = -1;  // as last set
};

/// On the CPU but for its first blocks. Defined in cpu.cpp, so that only that compiles CPU kernels.
template <tk::FloatElement T>
std::unique_ptr<Trainer> make_split_trainer(const Blueprint& blueprint,
                                            const tk::RecordOptions& options,
                                            const Offload<T, tk::Cpu>& offload);

template <tk::FloatElement T, tk::Device D>
std::unique_ptr<Trainer> make_trainer_as(const D& device, const Blueprint& blueprint,
                                         const tk::RecordOptions& options) {
  const tk::Placement& placement = blueprint.site.placement;
  if constexpr (!D::is_host) {
    if (!placement.is_all_on_gpu()) {
      return make_split_trainer<T>(blueprint, options, {device, placement.gpu_layers()});
    }
  }
  return std::make_unique<RecordedTrainer<T, D>>(device, blueprint, options);
}

template <tk::Device D>
std::unique_ptr<Trainer> make_trainer_on(const D& device, const Blueprint& blueprint,
                                         const tk::RecordOptions& options) {
  const std::string& precision = blueprint.job.precision;
  if (precision == "bf16") return make_trainer_as<tk::bf16>(device, blueprint, options);
  if (precision == "f16") return make_trainer_as<tk::f16>(device, blueprint, options);
  return make_trainer_as<float>(device, blueprint, options);
}
