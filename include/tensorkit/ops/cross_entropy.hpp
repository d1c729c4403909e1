#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <string_view>
#include <utility>

#include "tensorkit/core/fault.hpp"
#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/primitives.hpp"
#include "tensorkit/ops/reduce.hpp"
#include "tensorkit/ops/row.hpp"

namespace tensorkit {

/// The class label of a row that takes no part in the loss.
inline constexpr std::int32_t ignore_label = -100;

namespace detail {

/// A row's share of the loss, and the gradient of the loss for its logits.
struct LossTerms {
  Value loss;
  Value gradient;
};

/// `rows` counts the labels that are not ignored.
constexpr LossTerms loss_terms(Value x, Value label, Value column, Value classes, Value rows) {
  const Value top = row_max(x);
  const Value picked = row_sum(where(column == label, x, 0));
  const Value exponential = exp(x - top);
  const Value partition = row_sum(exponential);
  const Value valid =
      label.builder->emit(Opcode::require, DType::i32,
                          {(cast<std::uint32_t>(label) < classes) | (label == ignore_label), label},
                          static_cast<std::uint32_t>(Fault::label));
  const Value counts = valid & (label != ignore_label);
  const Value share = 1 / cast<float>(rows);
  return {where(counts, (top - picked + log(partition)) * share, 0),
          where(counts, exponential * (share / partition) - where(column == label, share, 0), 0)};
}

/// The labels need not sum to 1. A logit of -inf is harmless where its label is 0.
constexpr LossTerms loss_terms(Value x, Value label, Value share) {
  const Value top = row_max(x);
  const Value mass = row_sum(label);
  const Value exponential = exp(x - top);
  const Value partition = row_sum(exponential);
  const Value below_top = row_sum(where(label == 0, 0, label * (top - x)));
  return {(below_top + mass * log(partition)) * share,
          exponential * (mass * share / partition) - label * share};
}

struct Loss {
  static constexpr Value apply(std::same_as<Value> auto... x) { return loss_terms(x...).loss; }
};

struct LossGradient {
  static constexpr Value apply(std::same_as<Value> auto... x) { return loss_terms(x...).gradient; }
};

struct LossAndGradient {
  static constexpr auto apply(std::same_as<Value> auto... x) {
    const LossTerms terms = loss_terms(x...);
    return std::array{terms.gradient, terms.loss};
  }
};

/// Checks the arguments, and runs a definition on `leading`, then the inputs of `loss_terms`.
template <class Definition, Element... Out, Expression X, Expression L, class... Extra>
auto run_loss(std::string_view op, View target, const X& logits, const L& labels,
              const Extra&... leading) {
  using D = DeviceOf<X>;
  require_real<ValueOf<X>>();
  require_device<D, L>();
  const Shape& shape = logits.shape();
  require_rows(op, shape);
  const Shape rows = shape.axes(0, shape.rank() - 1);
  if (shape.back() == 0 && rows.count() != 0) fail(op, ": logits ", shape, " have no classes");
  if constexpr (FloatElement<ValueOf<L>>) {
    require_own_or_f32<ValueOf<X>, L>();
    require_same_shape(op, shape, labels.shape());
    return run_rows_into<Definition, D, Out...>(op, {std::move(target)}, shape, leading..., logits,
                                                labels,
                                                real(1 / static_cast<double>(rows.count())));
  } else {
    static_assert(std::same_as<ValueOf<L>, std::int32_t>,
                  "tensorkit: class labels are int32; convert them with cast<std::int32_t>(e)");
    if (labels.shape() != rows) {
      fail(op, ": logits ", shape, " need class labels of shape ", rows, ", not ", labels.shape());
    }
    const Tensor classes = eval(labels);
    const Tensor counted =
        reduce<Reducer::sum, std::int64_t>(op, classes != ignore_label, all_axes);
    return run_rows_into<Definition, D, Out...>(
        op, {std::move(target)}, shape, leading..., logits, per_row(classes),
        positions<D>(shape, -1), scalar_for<std::uint32_t>(op, shape.back()), PerRow(counted));
  }
}

}  // namespace detail

/// The mean of -log(softmax(logits)[label]) over the rows whose label is not `ignore_label`, or 0
/// if there are none. Labels are one int32 class a row, or floats of the logits' shape.
template <Expression X, Expression L>
Tensor<float, DeviceOf<X>> cross_entropy(const X& logits, const L& labels) {
  constexpr std::string_view op = "cross_entropy";
  return detail::reduce<detail::Reducer::sum, float>(
      op, detail::run_loss<detail::Loss, float>(op, {}, logits, labels), detail::all_axes);
}

/// The gradient of `cross_entropy(logits, labels)` for the logits.
template <Expression X, Expression L>
TensorOf<X> cross_entropy_back(const X& logits, const L& labels) {
  return detail::run_loss<detail::LossGradient, ValueOf<X>>("cross_entropy_back", {}, logits,
                                                            labels);
}

/// Returns the loss, and overwrites `logits` with its gradient, in one pass over them.
template <FloatElement T, Device D, Expression L>
Tensor<float, D> cross_entropy_in_place(const Tensor<T, D>& logits, const L& labels) {
  constexpr std::string_view op = "cross_entropy_in_place";
  detail::require_writable(op, logits.view().layout);
  const TensorOf<L> stored = detail::apart_from(labels, logits);
  const Tensor<T, D> rows = detail::row_operand(logits);
  const auto [gradient, losses] =
      detail::run_loss<detail::LossAndGradient, T, float>(op, rows.view(), rows, stored);
  if (rows.view().buffer.get() != logits.view().buffer.get()) logits.assign(gradient);
  return detail::reduce<detail::Reducer::sum, float>(op, losses, detail::all_axes);
}

}  // namespace tensorkit
