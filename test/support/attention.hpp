#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>

#include "support/backend.hpp"

// Attention in double precision, and the comparison of a device with it.

namespace tensorkit::test {

struct AttentionSizes {
  int batches = 1;
  int queries = 1;
  int keys = 1;
  int heads = 1;
  int key_heads = 1;
  int width = 16;

  Shape query_shape() const { return {batches, queries, heads, width}; }
  Shape key_shape() const { return {batches, keys, key_heads, width}; }
};

struct AttentionInputs {
  AttentionInputs(DType type, const AttentionSizes& sizes, const AttentionOptions& settings = {})
      : q(uniform(type, sizes.query_shape(), 1, -2, 2)),
        k(uniform(type, sizes.key_shape(), 2, -2, 2)),
        v(uniform(type, sizes.key_shape(), 3)),
        dy(uniform(type, sizes.query_shape(), 4)),
        options(settings) {}

  Array q;
  Array k;
  Array v;
  Array dy;
  std::optional<Array> mask;
  AttentionOptions options;
};

class AttentionReference {
 public:
  /// `saved` is the output that the backward pass is given, if not the exact one: with few keys,
  /// its rounding can outweigh dq and dk.
  explicit AttentionReference(const AttentionInputs& in, const std::optional<Array>& saved = {})
      : y(in.q.shape),
        log_sum_exp({in.q.shape[0], in.q.shape[2], in.q.shape[1]}),
        dq(in.q.shape),
        dk(in.k.shape),
        dv(in.v.shape) {
    for (std::int64_t row = 0; row < log_sum_exp.size(); ++row) {
      const Dims at = log_sum_exp.position_of(row);
      log_sum_exp[row] = add_row(in, saved ? *saved : y, at[0], at[1], at[2]);
    }
  }

  Array y;
  Array log_sum_exp;
  Array dq;
  Array dk;
  Array dv;

 private:
  double add_row(const AttentionInputs& in, const Array& saved, std::int64_t b, std::int64_t h,
                 std::int64_t i) {
    const std::int64_t keys = in.k.shape[1];
    const std::int64_t width = in.q.width();
    const double scale = in.options.scale.value_or(1 / std::sqrt(width));
    const std::int64_t query = in.q.index_of({b, i, h, 0});
    const auto key = [&](std::int64_t j) {
      return in.k.index_of({b, j, h / (in.q.shape[2] / in.k.shape[2]), 0});
    };
    const auto along_width = [&](const Array& left, const Array& right, std::int64_t start) {
      double total = 0;
      for (std::int64_t d = 0; d < width; ++d) total += left[query + d] * right[start + d];
      return total;
    };
    const Array scores = generate({keys}, [&](std::int64_t j) {
      if (in.options.causal && j > i + keys - in.q.shape[1]) return -inf;
      return scale * along_width(in.q, in.k, key(j)) + (in.mask ? in.mask->at({b, h, i, j}) : 0);
    });
    const double top = keys == 0 ? -inf : std::ranges::max(scores.values);
    if (top == -inf) return -inf;
    const Array weights = each(scores, [top](double score) { return std::exp(score - top); });
    const double total = dot(weights, single(1));
    for (std::int64_t j = 0; j < keys; ++j) {
      const std::int64_t start = key(j);
      for (std::int64_t d = 0; d < width; ++d) y[query + d] += weights[j] / total * in.v[start + d];
    }
    const double delta = along_width(in.dy, saved, query);
    for (std::int64_t j = 0; j < keys; ++j) {
      const std::int64_t start = key(j);
      const double p = weights[j] / total;
      const double ds = scale * p * (along_width(in.dy, in.v, start) - delta);
      for (std::int64_t d = 0; d < width; ++d) {
        dq[query + d] += ds * in.k[start + d];
        dk[start + d] += ds * in.q[query + d];
        dv[start + d] += p * in.dy[query + d];
      }
    }
    return top + std::log(total);
  }
};

/// 16-bit kernels round the probabilities and their gradients on the way.
template <FloatElement T>
Tolerance attention_tolerance() {
  return {.of_largest = 1e-5 + 2 * rounding_error(dtype_of<T>, 1)};
}

/// Runs both passes with every input in a view of this kind, and the mask stored as `M`.
template <FloatElement T, FloatElement M = T>
void expect_attention(const AttentionInputs& in, ViewKind kind = ViewKind::fresh) {
  TENSORKIT_TRACE(dtype_of<T>, " q ", in.q.shape, " k ", in.k.shape, " ", kind,
                  in.options.causal ? " causal" : "",
                  in.mask ? detail::text(" mask ", dtype_of<M>, in.mask->shape) : std::string());
  const GuardedAllocations guards;
  const auto q = upload<T>(in.q, kind);
  const auto k = upload<T>(in.k, kind);
  const auto v = upload<T>(in.v, kind);
  const auto check = [&](const auto&... mask) {
    const auto saved = attention_forward(q, k, v, mask..., in.options);
    const auto [dq, dk, dv] =
        attention_back(upload<T>(in.dy, kind), q, k, v, mask..., saved, in.options);
    const AttentionReference expected(in, download(saved.output));
    expect_close(saved.output, expected.y, attention_tolerance<T>());
    expect_close(saved.log_sum_exp, expected.log_sum_exp);
    expect_close(dq, expected.dq, attention_tolerance<T>());
    expect_close(dk, expected.dk, attention_tolerance<T>());
    expect_close(dv, expected.dv, attention_tolerance<T>());
  };
  in.mask ? check(upload<M>(*in.mask, kind)) : check();
}

}  // namespace tensorkit::test
