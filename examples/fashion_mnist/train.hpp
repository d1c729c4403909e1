#pragma once

// The training loop. All that changes from step to step lives on the device, so one recorded step
// serves the whole run, and the host reads nothing until an epoch ends.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include <tensorkit/tensorkit.hpp>

#include "job.hpp"
#include "network.hpp"

/// The training set on the device, dealt out in shuffled batches of one size.
template <tk::Device D>
class Batches {
 public:
  Batches(const D& device, const Dataset& data, std::int64_t size)
      : data_(data),
        pixels_(tk::tensor(device, data.pixels, {data.labels.size(), pixel_count})),
        rows_(tk::empty<std::int32_t>(device, {(std::ssize(data.labels) + size - 1) / size, size})),
        labels_(tk::empty<std::int32_t>(device, rows_.shape())),
        position_(tk::zeros<std::int32_t>(device, {1})) {}

  std::int64_t count() const { return rows_.shape()[0]; }

  /// Starts an epoch. A short last batch is filled up with images that the loss ignores.
  void shuffle(std::mt19937_64& random) const {
    std::vector<std::int32_t> rows(data_.labels.size());
    std::iota(rows.begin(), rows.end(), 0);
    std::shuffle(rows.begin(), rows.end(), random);
    std::vector<std::int32_t> labels(labels_.size(), tk::ignore_label);
    std::ranges::transform(rows, labels.begin(), [&](std::int32_t i) { return data_.labels[i]; });
    rows.resize(labels.size());
    rows_.copy_from(rows);
    labels_.copy_from(labels);
    position_.assign(0);
  }

  /// The pixels and labels of the next batch.
  auto next() const {
    std::pair batch{tk::get_rows(pixels_, tk::get_rows(rows_, position_).reshape({-1})),
                    tk::get_rows(labels_, position_).reshape({-1})};
    position_ += 1;
    return batch;
  }

 private:
  const Dataset& data_;
  tk::Tensor<std::uint8_t, D> pixels_;
  tk::Tensor<std::int32_t, D> rows_, labels_, position_;
};

template <tk::Device D>
void train(const D& device, const Job& job) {
  using Tensor = tk::Tensor<float, D>;
  constexpr double first_lr = 2e-3;  // falls linearly to 0

  const Network<D> network(tk::Rng(device, job.seed));
  const Batches<D> batches(device, job.training, job.batch);
  const auto test_pixels = tk::tensor(device, job.test.pixels).reshape({-1, pixel_count});
  const auto test_labels = tk::tensor(device, job.test.labels);

  const std::vector<Tensor> parameters = network.parameters();
  std::vector<Tensor> means;
  std::vector<Tensor> variances;
  for (const Tensor& parameter : parameters) {
    means.push_back(tk::zeros(device, parameter.shape()));
    variances.push_back(tk::zeros(device, parameter.shape()));
  }
  const auto steps_done = tk::zeros<std::int32_t>(device, {});
  const Tensor loss_sum = tk::zeros(device, {});

  const auto step = [&] {
    const Tensor lr = first_lr * (1 - tk::cast<float>(steps_done) / (job.epochs * batches.count()));
    steps_done += 1;
    const auto [pixels, labels] = batches.next();
    const auto [loss, gradients] = network.gradients(pixels, labels);
    tk::adamw_step(parameters, gradients, means, variances, {}, lr, steps_done);
    loss_sum += loss;
  };
  const tk::Graph graph = job.eager ? tk::Graph() : tk::record(device, step);

  std::printf("Training on %s, with %zu images\n", device.name().c_str(),
              job.training.labels.size());
  std::fflush(stdout);
  std::mt19937_64 random(job.seed);
  for (int epoch = 1; epoch <= job.epochs; ++epoch) {
    const auto start = std::chrono::steady_clock::now();
    batches.shuffle(random);
    loss_sum.assign(0);
    for (std::int64_t i = 0; i < batches.count(); ++i) job.eager ? step() : graph.run();
    const double loss = loss_sum.item() / static_cast<double>(batches.count());  // waits
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

    const auto right = tk::count_equal(network.classify(test_pixels), test_labels).item();
    std::printf("epoch %d/%d  loss %.4f  test accuracy %.2f%%  %.4f s\n", epoch, job.epochs, loss,
                100.0 * right / test_labels.size(), time.count());
    std::fflush(stdout);
  }
}
