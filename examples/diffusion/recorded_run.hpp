#pragma once

// Records a network, which plans its memory, and replays it.

#include <chrono>
#include <cstddef>
#include <functional>

#include "unet.hpp"
#include "vae.hpp"

template <tk::FloatElement T, tk::Device D>
class RecordedRun {
 public:
  RecordedRun(const D& device, const Blueprint& blueprint, const tk::RecordOptions& options)
      : device_(device), blueprint_(blueprint), options_(options) {}

  Outcome operator()() const {
    const Weights<T, D> weights(device_, blueprint_);
    const tk::Tensor latent = nhwc(input("latent", blueprint_.latent)).clone();
    if (blueprint_.job.network == "vae") {
      const std::size_t before = device_.memory().used;
      const VaeDecoder decoder(weights);
      return measure(before, [&] { return decoder(latent); });
    }
    const tk::Tensor text = input("text", blueprint_.text);
    const tk::Tensor timestep = tk::full(device_, {}, blueprint_.job.timestep);
    const std::size_t before = device_.memory().used;
    const Unet unet(weights);
    return measure(before, [&] { return unet(latent, timestep, text); });
  }

 private:
  tk::Tensor<T, D> input(const char* name, const tk::Shape& shape) const {
    const tk::Tensor values = tk::randn<T>(device_, shape, blueprint_.job.seed + shape.rank());
    if (blueprint_.read_input) blueprint_.read_input(name, values.view());
    return values;
  }

  /// The device held `before` bytes until the weights were loaded.
  Outcome measure(std::size_t before, const std::function<tk::Tensor<T, D>()>& forward) const {
    blueprint_.check_weights();
    device_.sync();
    Outcome outcome{.device = device_.name(), .weight_bytes = device_.memory().used - before};
    tk::Tensor<float, D> result;
    const tk::Graph graph =
        tk::record(device_, [&] { result = tk::cast<float>(nchw(forward())); }, options_);
    for (int run = 0; run < blueprint_.job.runs; ++run) {
      const auto start = std::chrono::steady_clock::now();
      graph.run();
      device_.sync();
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      outcome.seconds.push_back(time.count());
    }
    outcome.working_bytes = device_.memory().peak - outcome.weight_bytes;
    outcome.launches = graph.launch_count();
    outcome.plan = graph.plan();
    outcome.shape = result.shape();
    if (blueprint_.job.runs > 0) outcome.values = result.to_vector();
    return outcome;
  }

  D device_;
  const Blueprint& blueprint_;
  tk::RecordOptions options_;
};

template <tk::Device D>
Outcome run_recorded(const D& device, const Blueprint& blueprint,
                     const tk::RecordOptions& options = {}) {
  if (blueprint.job.precision == "f16")
    return RecordedRun<tk::f16, D>(device, blueprint, options)();
  return RecordedRun<float, D>(device, blueprint, options)();
}
