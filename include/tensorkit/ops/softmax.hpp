#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <string_view>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/primitives.hpp"
#include "tensorkit/ops/checks.hpp"
#include "tensorkit/ops/row.hpp"

namespace tensorkit {

struct SoftmaxOptions {
  double scale = 1;  ///< Multiplies x, and never the mask.
  /// Above 0, ALiBi: each head (the third axis from the end) scales the mask by its own slope.
  double max_bias = 0;
  /// Row q of Q sees the columns up to q + width - Q: the last row sees all.
  bool causal = false;
};

namespace detail {

inline constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

/// x less its row's maximum. A row that is all -inf stays so.
constexpr Value below_row_max(Value x) {
  const Value top = row_max(x);
  return x - where(top == minus_infinity, 0, top);
}

struct Softmax {
  static constexpr Value apply(Value x) {
    const Value exponential = exp(below_row_max(x));
    const Value partition = row_sum(exponential);
    return exponential * where(partition == 0, 0, 1 / partition);
  }
  /// `ahead` is the column less the row.
  static constexpr Value causal(Value x, Value ahead, Value most_ahead) {
    return apply(where(ahead <= most_ahead, x, minus_infinity));
  }
  static constexpr Value apply(Value x, Value scale, Value ahead, Value most_ahead) {
    return causal(x * scale, ahead, most_ahead);
  }
  static constexpr Value apply(Value x, Value mask, Value scale, Value ahead, Value most_ahead) {
    return causal(x * scale + mask, ahead, most_ahead);
  }
  static constexpr Value apply(Value x, Value mask, Value slope, Value scale, Value ahead,
                               Value most_ahead) {
    return apply(x, mask * slope, scale, ahead, most_ahead);
  }
};

struct SoftmaxBack {
  static constexpr Value apply(Value dy, Value y, Value scale) {
    return scale * y * (dy - row_sum(y * dy));
  }
};

struct LogSoftmax {
  static constexpr Value apply(Value x) {
    const Value shifted = below_row_max(x);
    const Value partition = row_sum(exp(shifted));
    return shifted - where(partition == 0, 0, log(partition));
  }
};

struct LogSoftmaxBack {
  static constexpr Value apply(Value dy, Value y) {
    return where(row_max(y) == minus_infinity, 0, dy - exp(y) * row_sum(dy));
  }
};

/// `whole` is the largest power of two among the heads. Those past it fall between the others.
struct AlibiSlope {
  static constexpr Value apply(Value head, Value whole, Value log_ratio) {
    const Value half_steps = where(head < whole, 2 * (head + 1), 2 * (head - whole) + 1);
    return exp(cast<float>(half_steps) * log_ratio);
  }
};

template <Device D>
PerRow<float, D> alibi_slopes(const D& device, const Shape& shape, double max_bias) {
  if (shape.rank() < 3) fail("softmax: ALiBi needs shape (..., heads, rows, width), not ", shape);
  const auto heads = positions<D>(shape, -3);
  const std::uint64_t whole = std::bit_floor(static_cast<std::uint64_t>(shape[-3]));
  const Tensor slopes = empty<float>(device, heads.shape());
  map_into<AlibiSlope, D, float>(
      "softmax", {slopes}, heads, scalar_for<std::int32_t>("softmax", whole),
      real(-std::numbers::ln2 * max_bias / (2 * static_cast<double>(whole))));
  return PerRow(slopes);
}

/// Softmax of `x`, with the inputs `bias` between it and what the options add.
template <Expression X, class... Bias>
TensorOf<X> run_softmax(const X& x, const SoftmaxOptions& options, const Bias&... bias) {
  constexpr std::string_view op = "softmax";
  require_real<ValueOf<X>>();
  const Shape& shape = x.shape();
  require_rows(op, shape);
  require_not_negative(op, "max_bias", options.max_bias);
  Layout ahead;
  std::int64_t most_ahead = 0;
  if (options.causal) {
    const std::int64_t rows = shape.rank() > 1 ? shape[-2] : 1;
    if (shape.rank() > 1) ahead.push_axis(rows, -1);
    ahead.push_axis(shape.back(), 1);
    most_ahead = shape.back() - rows;
  }
  return run_rows<Softmax, DeviceOf<X>, ValueOf<X>>(op, shape, x, bias..., real(options.scale),
                                                    Index<std::int32_t, DeviceOf<X>>(ahead),
                                                    scalar_for<std::int32_t>(op, most_ahead));
}

}  // namespace detail

/// Along the last axis. A row that is all -inf gives zeros.
template <Expression X>
TensorOf<X> softmax(const X& x) {
  detail::require_real<ValueOf<X>>();
  return detail::run_rows<detail::Softmax, DeviceOf<X>, ValueOf<X>>("softmax", x.shape(), x);
}

template <Expression X>
TensorOf<X> softmax(const X& x, const SoftmaxOptions& options) {
  if (options.max_bias > 0) detail::fail("softmax: ALiBi (max_bias) needs a mask of distances");
  return detail::run_softmax(x, options);
}

/// softmax(scale * x + mask). The mask broadcasts to x, and has x's element type or is f32.
template <Expression X, Expression M>
TensorOf<X> softmax(const X& x, const M& mask, const SoftmaxOptions& options = {}) {
  detail::require_own_or_f32<ValueOf<X>, M>();
  if (!(options.max_bias > 0)) return detail::run_softmax(x, options, mask);
  return detail::run_softmax(x, options, mask,
                             detail::alibi_slopes(x.device(), x.shape(), options.max_bias));
}

/// The gradient for x, given the result `y` of a softmax and its gradient `dy`.
template <Expression Dy, Expression Y>
TensorOf<Y> softmax_back(const Dy& dy, const Y& y, double scale = 1) {
  constexpr std::string_view op = "softmax_back";
  detail::require_gradient_of(op, dy, y);
  return detail::run_rows<detail::SoftmaxBack, DeviceOf<Y>, ValueOf<Y>>(op, y.shape(), dy, y,
                                                                        detail::real(scale));
}

/// Along the last axis. A row that is all -inf stays so.
template <Expression X>
TensorOf<X> log_softmax(const X& x) {
  detail::require_real<ValueOf<X>>();
  return detail::run_rows<detail::LogSoftmax, DeviceOf<X>, ValueOf<X>>("log_softmax", x.shape(), x);
}

/// The gradient for x, given the result `y` of `log_softmax(x)` and its gradient `dy`.
template <Expression Dy, Expression Y>
TensorOf<Y> log_softmax_back(const Dy& dy, const Y& y) {
  constexpr std::string_view op = "log_softmax_back";
  detail::require_gradient_of(op, dy, y);
  return detail::run_rows<detail::LogSoftmaxBack, DeviceOf<Y>, ValueOf<Y>>(op, y.shape(), dy, y);
}

}  // namespace tensorkit
