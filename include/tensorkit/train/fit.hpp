#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "tensorkit/train/dataset.hpp"
#include "tensorkit/train/metrics.hpp"
#include "tensorkit/train/optimizer.hpp"
#include "tensorkit/train/schedule.hpp"

// The epoch loop. A model is a function from a batch's samples and labels to its loss, as a Var or
// an Outcome. The host reads nothing until a pass ends.

namespace tensorkit {

template <class Fn, class X, class Y, class D>
concept Model = std::invocable<Fn&, const Tensor<X, D>&, const Tensor<Y, D>&>;

struct BatchOptions {
  std::int64_t size = 32;       ///< The last batch may be shorter.
  std::int64_t accumulate = 1;  ///< Batches in one step. The last step may have fewer.
  LossKind loss = LossKind::mean;
  /// Called after each batch and its backward pass, with the number of samples done in this pass.
  std::function<void(std::int64_t)> on_batch{};
};

struct EpochMetrics {
  Metrics training;
  Metrics validation;
};

struct FitOptions {
  std::int64_t epochs = 1;
  BatchOptions batch{};
  double validation = 0;  ///< The share of the samples that is held out.
  bool shuffle = true;
  Schedule schedule{};  ///< With no `steps`, it spans the whole run.
  std::function<void(const EpochMetrics&)> on_epoch{};
};

namespace detail {

/// Runs a model on the batches of some positions of a data set, and keeps their tallies.
template <Element X, Element Y, Device D>
class Pass {
 public:
  Pass(const Dataset<X, Y, D>& data, Interval positions, const BatchOptions& options)
      : data_(data), positions_(positions), options_(options), next_(positions.begin) {
    if (options.size < 1 || options.accumulate < 1) {
      fail("epoch: the batch size ", options.size, " and accumulate ", options.accumulate,
           " must be 1 or more");
    }
    if (positions.begin < 0 || positions.size() < 0 || positions.end > data.size()) {
      fail("epoch: samples [", positions.begin, ", ", positions.end, ") are not among the ",
           data.size(), " of the data set");
    }
    tallies_ = full(data.device(), {ceil_div(positions.size(), options.size), Tally::fields},
                    Metrics::unknown);
  }

  std::int64_t samples_left() const { return positions_.end - next_; }

  /// Runs the next batch, and calls `use(outcome, samples)`.
  template <class Fn, class Use>
  void run_batch(Fn& model, Use use) {
    const std::int64_t number = (next_ - positions_.begin) / options_.size;
    const std::int64_t samples = (std::min)(options_.size, samples_left());
    const auto batch = data_.batch(next_, next_ + samples);
    const Outcome<D> outcome{model(batch.samples, batch.labels)};
    require_single("epoch", "the loss", outcome.loss.shape());
    const auto field = [&](int at) {
      return tallies_.slice(0, number, number + 1).slice(1, at, at + 1);
    };
    field(0).assign(outcome.loss.value().reshape({}));
    outcome.count.defined() ? field(1).assign(cast<float>(outcome.count))
                            : field(1).assign(samples);
    if (outcome.correct.defined()) field(2).assign(cast<float>(outcome.correct));
    use(outcome, samples);
    next_ += samples;
    if (options_.on_batch) options_.on_batch(next_ - positions_.begin);
  }

  Metrics finish() const {
    std::vector<Tally> tallies(static_cast<std::size_t>(tallies_.shape()[0]));
    download("epoch", Bytes(tallies_.view()), tallies.data());
    return summarise(tallies, positions_.size(), options_.loss);
  }

 private:
  const Dataset<X, Y, D>& data_;
  Interval positions_;
  const BatchOptions& options_;
  std::int64_t next_;
  Tensor<float, D> tallies_;
};

/// `before_step()` is called ahead of each step.
template <Element X, Element Y, Device D, class Options, class Fn, class BeforeStep>
Metrics train_pass(const Dataset<X, Y, D>& data, std::int64_t end, Optimizer<Options>& optimizer,
                   Fn& model, const BatchOptions& options, BeforeStep before_step) {
  Pass pass(data, {0, end}, options);
  const int ranks = optimizer.rank_count();
  while (pass.samples_left() > 0) {
    const std::int64_t batches =
        (std::min)(options.accumulate, ceil_div(pass.samples_left(), options.size));
    const auto in_step =
        static_cast<double>((std::min)(pass.samples_left(), batches * options.size));
    const auto backward = [&](const Outcome<D>& outcome, std::int64_t samples) {
      if (options.loss == LossKind::sum) {  // The optimizer takes the mean, so this undoes that.
        optimizer.backward(outcome.loss * (batches * ranks), 1 / static_cast<double>(batches));
      } else if (outcome.count.defined()) {
        optimizer.backward(outcome.loss, outcome.count);
      } else {  // No rank knows how many samples the others have in this step.
        optimizer.backward(outcome.loss, static_cast<double>(samples) / (ranks > 1 ? 1 : in_step));
      }
    };
    before_step();
    optimizer.step([&] {
      for (std::int64_t batch = 0; batch < batches; ++batch) pass.run_batch(model, backward);
    });
  }
  return pass.finish();
}

}  // namespace detail

/// Runs the model on the positions from `begin` on, with no gradients.
template <Element X, Element Y, Device D, Model<X, Y, D> Fn>
Metrics evaluate(const Dataset<X, Y, D>& data, Fn&& model, const BatchOptions& options = {},
                 std::int64_t begin = 0) {
  const NoGradients no_gradients;
  detail::Pass pass(data, {begin, data.size()}, options);
  while (pass.samples_left() > 0) pass.run_batch(model, [](const auto&, std::int64_t) {});
  return pass.finish();
}

/// Trains on the positions before `split`, by default all, and then evaluates on the rest.
template <Element X, Element Y, Device D, class Options, Model<X, Y, D> Fn>
EpochMetrics epoch(const Dataset<X, Y, D>& data, detail::Optimizer<Options>& optimizer, Fn&& model,
                   const BatchOptions& options = {}, std::optional<std::int64_t> split = {}) {
  const std::int64_t end = split.value_or(data.size());
  return {detail::train_pass(data, end, optimizer, model, options, [] {}),
          evaluate(data, model, options, end)};
}

/// Holds out a validation set, chosen at random if it shuffles, and runs epochs on the rest,
/// shuffling that before each.
template <Element X, Element Y, Device D, class Options, Model<X, Y, D> Fn>
std::vector<EpochMetrics> fit(Dataset<X, Y, D>& data, detail::Optimizer<Options>& optimizer,
                              Fn&& model, const FitOptions& options = {}) {
  if (!(options.validation >= 0 && options.validation < 1)) {
    detail::fail("fit: validation is ", options.validation, ", but must be in [0, 1)");
  }
  const std::int64_t shards = data.size() / data.shard();
  const std::int64_t split =
      data.size() - data.shard() * std::llround(options.validation * static_cast<double>(shards));
  if (options.shuffle && split < data.size()) data.shuffle();

  Schedule schedule = options.schedule;
  if (schedule.steps == 0) {
    const std::int64_t per_step =
        (std::max<std::int64_t>)(options.batch.size * options.batch.accumulate, 1);
    schedule.steps = options.epochs * detail::ceil_div(split, per_step);
  }
  std::int64_t step = 0;
  const auto follow_schedule = [&] {
    if (schedule.warmup > 0 || schedule.decay != Decay::constant) {
      optimizer.set_lr_factor(schedule.factor(++step));
    }
  };

  std::vector<EpochMetrics> history;
  while (std::ssize(history) < options.epochs) {
    if (options.shuffle) data.shuffle(split);
    history.push_back(
        {detail::train_pass(data, split, optimizer, model, options.batch, follow_schedule),
         evaluate(data, model, options.batch, split)});
    if (options.on_epoch) options.on_epoch(history.back());
  }
  return history;
}

}  // namespace tensorkit
