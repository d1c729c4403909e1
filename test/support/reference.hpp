#pragma once

#include <cmath>
#include <cstdint>
#include <functional>

#include "support/array.hpp"

// Reductions and row ops as their definitions read, in double precision.

namespace tensorkit::test::reference {

inline double maximum(double a, double b) { return a > b || std::isnan(a) ? a : b; }
inline double minimum(double a, double b) { return a < b || std::isnan(a) ? a : b; }
inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// Folds `axis` away.
inline Array fold(const Array& x, int axis, double start,
                  const std::function<double(double, double)>& join) {
  const int rank = x.shape.rank();
  if (axis < 0) axis += rank;
  Shape kept = x.shape.axes(0, axis);
  for (const std::int64_t extent : x.shape.axes(axis + 1, rank)) kept.push_back(extent);
  const std::int64_t inner = x.shape.axes(axis + 1, rank).count();
  Array result(kept, start);
  for (std::int64_t i = 0; i < x.size(); ++i) {
    double& slot = result[i / (inner * x.shape[axis]) * inner + i % inner];
    slot = join(slot, x[i]);
  }
  return result;
}

inline Array sum(const Array& x, int axis) { return fold(x, axis, 0, std::plus()); }
inline Array amax(const Array& x, int axis) { return fold(x, axis, -inf, maximum); }
inline Array amin(const Array& x, int axis) { return fold(x, axis, inf, minimum); }
inline Array mean(const Array& x, int axis) {
  return each(sum(x, axis), single(static_cast<double>(x.shape[axis])), std::divides());
}

inline Array sum(const Array& x) { return sum(list(x.values), 0); }
inline Array amax(const Array& x) { return amax(list(x.values), 0); }
inline Array amin(const Array& x) { return amin(list(x.values), 0); }
inline Array mean(const Array& x) { return mean(list(x.values), 0); }

inline Array argmax(const Array& x) {
  return generate(x.shape.axes(0, x.shape.rank() - 1), [&](std::int64_t row) {
    const std::int64_t start = row * x.width();
    std::int64_t best = 0;
    for (std::int64_t j = 1; j < x.width() && !std::isnan(x[start + best]); ++j) {
      if (std::isnan(x[start + j]) || x[start + j] > x[start + best]) best = j;
    }
    return static_cast<double>(best);
  });
}

inline Array product(const Array& a, const Array& b) { return each(a, b, std::multiplies()); }

/// One value a row.
inline Array inverse_rms(const Array& x, double eps) {
  return each(mean(product(x, x), -1), [=](double square) { return 1 / std::sqrt(square + eps); });
}

inline Array rms_norm(const Array& x, double eps) {
  const Array r = inverse_rms(x, eps);
  return generate(x.shape, [&](std::int64_t i) { return x[i] * r[i / x.width()]; });
}

inline Array rms_norm_back(const Array& dy, const Array& x, double eps) {
  const Array r = inverse_rms(x, eps);
  const Array along = mean(product(x, dy), -1);
  return generate(x.shape, [&](std::int64_t i) {
    const std::int64_t row = i / x.width();
    return r[row] * (dy[i] - x[i] * r[row] * r[row] * along[row]);
  });
}

inline Array rms_norm_weight_gradient(const Array& dy, const Array& x, double eps) {
  return sum(Array({x.rows(), x.width()}, product(dy, rms_norm(x, eps)).values), 0);
}

struct Loss {
  Array value;
  Array gradient;
};

/// With dense labels, averaged over `counted` rows.
inline Loss cross_entropy(const Array& logits, const Array& labels, double counted) {
  const Array top = amax(logits, -1);
  const Array mass = sum(labels, -1);
  const std::int64_t width = logits.width();
  const Array shifted =
      generate(logits.shape, [&](std::int64_t i) { return logits[i] - top[i / width]; });
  const Array partition = sum(each(shifted, [](double z) { return std::exp(z); }), -1);
  Loss loss{single(0), Array(logits.shape)};
  for (std::int64_t i = 0; i < logits.size() && counted > 0; ++i) {
    const double log_p = shifted[i] - std::log(partition[i / width]);
    if (labels[i] != 0) loss.value[0] -= labels[i] * log_p / counted;
    loss.gradient[i] = (std::exp(log_p) * mass[i / width] - labels[i]) / counted;
  }
  return loss;
}

/// With one class a row, or a negative number for a row that is ignored.
inline Loss cross_entropy(const Array& logits, const Array& classes) {
  Array labels(logits.shape);
  double counted = 0;
  for (std::int64_t row = 0; row < classes.size(); ++row) {
    if (classes[row] < 0) continue;
    labels[row * logits.width() + static_cast<std::int64_t>(classes[row])] = 1;
    ++counted;
  }
  return cross_entropy(logits, labels, counted);
}

}  // namespace tensorkit::test::reference
