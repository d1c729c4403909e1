#pragma once

#include <array>
#include <limits>
#include <string_view>
#include <utility>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/primitives.hpp"
#include "tensorkit/ops/attention_launch.hpp"
#include "tensorkit/ops/checks.hpp"
#include "tensorkit/ops/dispatch.hpp"
#include "tensorkit/ops/reduce.hpp"

// Attention that never stores its scores. q is [B, Tq, H, D]; k and v are [B, Tk, G, D], and query
// head h uses key head h / (H / G). A mask has q's element type or is f32, broadcasts to
// [B, H, Tq, Tk] and is added to the scaled scores; -65504 or less hides a key. A query that sees
// no key gives zeros.

namespace tensorkit {

/// What the backward pass needs of the forward pass.
template <FloatElement T, Device D>
struct AttentionResult {
  Tensor<T, D> output;
  Tensor<float, D> log_sum_exp;  ///< Of each row of scores: [B, H, Tq].
};

template <FloatElement T, Device D>
struct AttentionGradients {
  Tensor<T, D> dq;
  Tensor<T, D> dk;
  Tensor<T, D> dv;
};

namespace detail {

template <Expression Q>
using AttentionResultOf = AttentionResult<ValueOf<Q>, DeviceOf<Q>>;

template <Expression Q>
using AttentionGradientsOf = AttentionGradients<ValueOf<Q>, DeviceOf<Q>>;

/// A mask of this or less hides its key, as f16's lowest and -1e9 are meant to. Were it added to
/// every key of a row, the f32 log-sum-exp could not hold the row's sum beside it, and gradients
/// would be wrong.
inline constexpr float hiding_mask = -65504;

/// `mask` with -inf wherever it hides a key. What is broadcast stays so.
template <FloatElement T, Device D>
Tensor<T, D> normalized_mask(const Tensor<T, D>& mask) {
  Tensor<T, D> stored = mask;
  for (int axis = 0; axis < mask.rank(); ++axis) {
    if (mask.strides()[axis] == 0 && mask.shape()[axis] > 1) stored = stored.slice(axis, 0, 1);
  }
  return eval(where(stored <= hiding_mask, -std::numeric_limits<float>::infinity(), stored))
      .broadcast_to(mask.shape());
}

/// Takes one mask or none.
template <Expression Q, Expression K, Expression V, Expression... Mask>
AttentionCall attention_call(std::string_view op, const AttentionOptions& options, const Q& q,
                             const K& k, const V& v, const Mask&... mask) {
  using T = ValueOf<Q>;
  using D = DeviceOf<Q>;
  require_real<T>();
  require_element<T, K>();
  require_element<T, V>();
  require_own_or_f32<T, Mask...>();
  require_device<D, K>();
  require_device<D, V>();
  (require_device<D, Mask>(), ...);
  return {op,
          attention_copies<T, D>,
          eval(q).view(),
          eval(k).view(),
          eval(v).view(),
          {&normalized_mask(eval(mask)).view()...},
          options};
}

template <Expression Q>
AttentionResultOf<Q> attend(const AttentionCall& call) {
  using D = DeviceOf<Q>;
  Tensor<float, D> log_sum_exp(call.new_rows());
  if (!call.has_scores()) log_sum_exp.assign(-std::numeric_limits<float>::infinity());
  TensorOf<Q> output(call.forward(kernel_of<D, AttentionKernel<ValueOf<Q>>>, log_sum_exp.view()));
  return {std::move(output), std::move(log_sum_exp)};
}

template <Expression Dy, FloatElement T, Device D>
AttentionGradients<T, D> attend_back(const AttentionCall& call, const Dy& gradient,
                                     const AttentionResult<T, D>& saved,
                                     const std::array<View, 3>& targets = {}) {
  require_device<D, Dy>();
  require_element<T, Dy>();
  const Tensor<T, D> dy = gradient;
  call.check_saved(dy.view(), saved.output.view(), saved.log_sum_exp.view());
  const Tensor<float, D> delta =
      sum(cast<float>(dy.transpose(1, 2)) * cast<float>(saved.output.transpose(1, 2)), -1);
  auto [dq, dk, dv] = call.backward(kernel_of<D, AttentionBackKernel<T>>, dy.view(),
                                    saved.log_sum_exp.contiguous().view(), delta.view(), targets);
  return {Tensor<T, D>(std::move(dq)), Tensor<T, D>(std::move(dk)), Tensor<T, D>(std::move(dv))};
}

}  // namespace detail

/// The output of `attention`, with what `attention_back` needs.
template <Expression Q, Expression K, Expression V>
detail::AttentionResultOf<Q> attention_forward(const Q& q, const K& k, const V& v,
                                               const AttentionOptions& options = {}) {
  return detail::attend<Q>(detail::attention_call("attention", options, q, k, v));
}

template <Expression Q, Expression K, Expression V, Expression Mask>
detail::AttentionResultOf<Q> attention_forward(const Q& q, const K& k, const V& v, const Mask& mask,
                                               const AttentionOptions& options = {}) {
  return detail::attend<Q>(detail::attention_call("attention", options, q, k, v, mask));
}

/// softmax(scale * q · kᵀ) · v for each head, in q's shape.
template <Expression Q, Expression K, Expression V>
TensorOf<Q> attention(const Q& q, const K& k, const V& v, const AttentionOptions& options = {}) {
  return attention_forward(q, k, v, options).output;
}

/// softmax(scale * q · kᵀ + mask) · v.
template <Expression Q, Expression K, Expression V, Expression Mask>
TensorOf<Q> attention(const Q& q, const K& k, const V& v, const Mask& mask,
                      const AttentionOptions& options = {}) {
  return attention_forward(q, k, v, mask, options).output;
}

/// The gradients of `attention`, given `dy`, the gradient of its output, and what
/// `attention_forward` returned for the same arguments.
template <Expression Dy, Expression Q, Expression K, Expression V>
detail::AttentionGradientsOf<Q> attention_back(const Dy& dy, const Q& q, const K& k, const V& v,
                                               const detail::AttentionResultOf<Q>& saved,
                                               const AttentionOptions& options = {}) {
  return detail::attend_back(detail::attention_call("attention_back", options, q, k, v), dy, saved);
}

template <Expression Dy, Expression Q, Expression K, Expression V, Expression Mask>
detail::AttentionGradientsOf<Q> attention_back(const Dy& dy, const Q& q, const K& k, const V& v,
                                               const Mask& mask,
                                               const detail::AttentionResultOf<Q>& saved,
                                               const AttentionOptions& options = {}) {
  return detail::attend_back(detail::attention_call("attention_back", options, q, k, v, mask), dy,
                             saved);
}

/// The same from the inputs alone: it runs the forward pass again.
template <Expression Dy, Expression Q, Expression K, Expression V>
detail::AttentionGradientsOf<Q> attention_back(const Dy& dy, const Q& q, const K& k, const V& v,
                                               const AttentionOptions& options = {}) {
  const auto call = detail::attention_call("attention_back", options, q, k, v);
  return detail::attend_back(call, dy, detail::attend<Q>(call));
}

template <Expression Dy, Expression Q, Expression K, Expression V, Expression Mask>
detail::AttentionGradientsOf<Q> attention_back(const Dy& dy, const Q& q, const K& k, const V& v,
                                               const Mask& mask,
                                               const AttentionOptions& options = {}) {
  const auto call = detail::attention_call("attention_back", options, q, k, v, mask);
  return detail::attend_back(call, dy, detail::attend<Q>(call));
}

}  // namespace tensorkit
