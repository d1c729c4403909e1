#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <string_view>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/kernels/attention.hpp"
#include "tensorkit/ops/evaluate.hpp"

// From views of any strides and width to the launches that kernels/attention.hpp describes.

namespace tensorkit {

struct AttentionOptions {
  /// Each query sees the keys up to its own position, the last query being level with the last key.
  bool causal = false;
  /// Multiplies the dot products, before the mask is added. By default 1 / sqrt(D).
  std::optional<double> scale = std::nullopt;
};

namespace detail {

/// The plain ops that attention needs, for one element type on one back end.
struct AttentionCopies {
  void (*copy)(const View& target, const View& source);
  void (*fill)(const View& target, float value);
};

template <FloatElement T, Device D>
inline constexpr AttentionCopies attention_copies{
    [](const View& target, const View& source) {
      Tensor<T, D>(target).assign(Tensor<T, D>(source));
    },
    [](const View& target, float value) { Tensor<T, D>(target).assign(value); }};

/// The checked arguments of one call.
class AttentionCall {
 public:
  /// `mask` may be null.
  TENSORKIT_OUTLINE AttentionCall(std::string_view op, const AttentionCopies& copies, const View& q,
                                  const View& k, const View& v, const View* mask,
                                  const AttentionOptions& options)
      : op_(op), copies_(copies), q_(q), k_(k), v_(v) {
    check_shapes();
    for (const View* input : {&k, &v}) require_same_device(op, q.context(), input->context());
    if (mask != nullptr) {
      require_same_device(op, q.context(), mask->context());
      Shape scores = row_shape();
      scores.push_back(k.shape()[1]);
      mask_ = mask->with(broadcast(op, mask->layout, scores));
    }
    const double scale =
        options.scale.value_or(1 / std::sqrt((std::max)(width(), std::int64_t{1})));
    if (!(std::abs(scale) <= (std::numeric_limits<float>::max)())) {
      fail(op, ": scale is ", scale, ", but must be finite in f32");
    }
    parameters_ = {static_cast<float>(scale), options.causal, mask != nullptr};
  }

  /// An uninitialised row operand.
  View new_rows() const { return new_view(op_, q_.context(), DType::f32, row_shape()); }
  /// Whether any query meets any key.
  bool has_scores() const { return row_shape().count() != 0 && k_.shape()[1] != 0; }

  /// Returns y. Leaves `log_sum_exp` alone unless `has_scores`.
  TENSORKIT_OUTLINE View forward(const Kernel& kernel, const View& log_sum_exp) const {
    if (!has_scores()) return zeros(q_.shape());
    const View y = new_heads(q_);
    run(kernel, {readable(q_), readable(k_), readable(v_)}, {y, log_sum_exp});
    return unpadded(y);
  }

  TENSORKIT_OUTLINE void check_saved(const View& dy, const View& y, const View& log_sum_exp) const {
    const auto check = [&](std::string_view role, const View& view, const Shape& shape) {
      require_same_device(op_, q_.context(), view.context());
      if (view.shape() == shape) return;
      fail(op_, ": ", role, " has shape ", view.shape(), ", but q of shape ", q_.shape(), " needs ",
           shape);
    };
    check("dy", dy, q_.shape());
    check("the saved output", y, q_.shape());
    check("the saved log_sum_exp", log_sum_exp, row_shape());
  }

  /// Returns dq, dk and dv, each written into its entry of `results` if that is set.
  TENSORKIT_OUTLINE std::array<View, 3> backward(const Kernel& kernel, const View& dy,
                                                 const View& log_sum_exp, const View& delta,
                                                 std::array<View, 3> results) const {
    const std::array inputs{&q_, &k_, &v_};
    std::array<View, 3> written;
    for (std::size_t i = 0; i < 3; ++i) {
      if (!results[i].buffer) results[i] = new_tensor(inputs[i]->shape());
      if (!has_scores()) copies_.fill(results[i], 0);
      written[i] = as_operand(results[i]).value_or(View());
      if (!written[i].buffer) written[i] = new_heads(results[i]);
    }
    if (!has_scores()) return results;
    run(kernel, {readable(q_), readable(k_), readable(v_), readable(dy), log_sum_exp, delta},
        {written[0], written[1], written[2]});
    for (std::size_t i = 0; i < 3; ++i) {
      if (written[i].buffer.get() == results[i].buffer.get()) continue;
      copies_.copy(results[i], written[i].with(sliced(written[i].layout, 3, 0, width())));
    }
    return results;
  }

 private:
  void check_shapes() const {
    const Shape& q = q_.shape();
    const Shape& k = k_.shape();
    const auto refuse = [&](const auto&... why) {
      fail(op_, ": q has shape ", q, ", k ", k, " and v ", v_.shape(), ", but ", why...);
    };
    if (q.rank() != 4 || k.rank() != 4) refuse("each must be [batch, tokens, heads, width]");
    if (k != v_.shape()) refuse("k and v must have one shape");
    if (q[0] != k[0] || q[3] != k[3]) refuse("all must have the same batch and width");
    if (k[2] == 0 ? q[2] != 0 : q[2] % k[2] != 0) {
      refuse("the query heads must be a multiple of the key heads");
    }
    if (q[3] > attention_max_width) refuse("the limit for the width is ", attention_max_width);
    if ((std::max)({q[0], q[1], q[2], k[1]}) > attention_max_extent) {
      refuse("the limit for an extent is ", attention_max_extent);
    }
  }

  Shape row_shape() const { return {q_.shape()[0], q_.shape()[2], q_.shape()[1]}; }
  std::int64_t width() const { return q_.shape()[3]; }
  std::int64_t padded_width() const {
    return round_up((std::max)(width(), std::int64_t{1}), attention_width_step);
  }

  View new_tensor(const Shape& shape) const { return new_view(op_, q_.context(), q_.type, shape); }

  View zeros(const Shape& shape) const {
    View result = new_tensor(shape);
    copies_.fill(result, 0);
    return result;
  }

  View new_heads(const View& like) const {
    return new_tensor({like.shape()[0], like.shape()[1], like.shape()[2], padded_width()});
  }

  /// `heads` as a head operand, if it can be one where it lies.
  std::optional<View> as_operand(View heads) const {
    Layout& layout = heads.layout;
    bool aligned = heads.operand().address() % attention_alignment == 0;
    for (int axis = 0; axis < 3; ++axis) {
      if (layout.shape[axis] == 1) layout.strides[axis] = 0;
      aligned = aligned && layout.strides[axis] * size_of(heads.type) % attention_alignment == 0;
    }
    const bool whole = width() == padded_width();
    if (whole && layout.strides[3] == 1 && (aligned || heads.context().is_host())) return heads;
    return std::nullopt;
  }

  View readable(const View& heads) const {
    if (const std::optional<View> operand = as_operand(heads)) return *operand;
    View copy = new_heads(heads);
    if (width() != padded_width()) copies_.fill(copy, 0);
    copies_.copy(copy.with(sliced(copy.layout, 3, 0, width())), heads);
    return copy;
  }

  View unpadded(const View& heads) const {
    if (width() == padded_width()) return heads;
    const View part = heads.with(sliced(heads.layout, 3, 0, width()));
    View result = new_tensor(part.shape());
    copies_.copy(result, part);
    return result;
  }

  void run(const Kernel& kernel, std::initializer_list<View> inputs,
           std::initializer_list<View> outputs) const {
    std::array<Operand, AttentionBackKernel<float>::dv + 2> operands;
    std::size_t count = 0;
    for (const View& input : inputs) operands[count++] = input.operand();
    for (const View& output : outputs) operands[count++] = output.operand(Access::write);
    if (mask_.buffer) operands[count++] = mask_.operand();
    submit(
        {op_, &kernel, &q_.context(), std::span(operands).first(count), {}, bytes_of(parameters_)});
  }

  std::string_view op_;
  AttentionCopies copies_;
  View q_;
  View k_;
  View v_;
  View mask_;
  AttentionParameters parameters_;
};

}  // namespace detail
}  // namespace tensorkit
