#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <span>

#include "tensorkit/ops/cross_entropy.hpp"
#include "tensorkit/ops/reduce.hpp"
#include "tensorkit/train/reduce_gradients.hpp"
#include "tensorkit/train/row_gradients.hpp"

namespace tensorkit {

/// What a model's loss is over its batch, and so how the losses of batches combine.
enum class LossKind : std::uint8_t { mean, sum };

/// What a model reports of one batch. The counts may be left unset.
template <Device D>
struct Outcome {
  Var<float, D> loss;
  Tensor<std::int64_t, D> count{};    ///< What a mean is over, such as tokens. Unset: the samples.
  Tensor<std::int64_t, D> correct{};  ///< How many of those were predicted rightly.
};

/// The cross-entropy and the accuracy of class labels, without those that are `ignore_label`.
template <Differentiable X, Device D>
Outcome<D> classification(const X& logits, const Tensor<std::int32_t, D>& labels) {
  return {cross_entropy(logits, labels), sum(labels != ignore_label),
          count_equal(argmax(logits), labels)};
}

/// Of a pass over some samples. What cannot be known is NaN.
struct Metrics {
  static constexpr double unknown = std::numeric_limits<double>::quiet_NaN();

  std::int64_t samples = 0;
  double loss = 0;
  /// For a mean, its standard error over the batches; for a sum, the batches' standard deviation.
  double loss_uncertainty = unknown;
  double accuracy = unknown;
  double accuracy_uncertainty = unknown;  ///< Its standard error.
};

namespace detail {

/// An Outcome as it is kept on the device until the pass ends.
struct Tally {
  static constexpr int fields = 3;
  float loss;
  float count;
  float correct;  ///< NaN if it was not reported.
};

inline Metrics summarise(std::span<const Tally> batches, std::int64_t samples, LossKind kind) {
  Metrics metrics{.samples = samples};
  if (batches.empty()) return metrics;
  const auto number = static_cast<double>(batches.size());
  double count = 0;
  double correct = 0;
  double total = 0;
  double weighted = 0;
  for (const Tally& batch : batches) {
    count += batch.count;
    correct += batch.correct;
    total += batch.loss;
    weighted += static_cast<double>(batch.loss) * batch.count;
  }
  double squares = 0;
  for (const Tally& batch : batches) squares += std::pow(batch.loss - total / number, 2);
  const bool is_sum = kind == LossKind::sum;
  metrics.loss = is_sum ? total : count > 0 ? weighted / count : 0;
  if (number > 1)
    metrics.loss_uncertainty = std::sqrt(squares / (number - 1) / (is_sum ? 1 : number));
  if (count > 0) metrics.accuracy = correct / count;
  if (count > 1) {
    metrics.accuracy_uncertainty =
        std::sqrt(metrics.accuracy * (1 - metrics.accuracy) / (count - 1));
  }
  return metrics;
}

}  // namespace detail
}  // namespace tensorkit
