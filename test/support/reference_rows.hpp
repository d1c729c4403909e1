#pragma once

#include <cmath>
#include <cstdint>
#include <functional>

#include "support/array.hpp"
#include "support/reference.hpp"
#include "tensorkit/ops/softmax.hpp"

// Softmax, the layer norm and their gradients, as their definitions read.

namespace tensorkit::test::reference {

/// `fn` of each element and of its row's entry in `per_row`.
inline Array by_row(const Array& x, const Array& per_row,
                    const std::function<double(double, double)>& fn) {
  return generate(x.shape, [&](std::int64_t i) { return fn(x[i], per_row[i / x.width()]); });
}

inline Array exp(const Array& x) {
  return each(x, [](double value) { return std::exp(value); });
}

inline Array log_softmax(const Array& x) {
  const auto less = [](double value, double top) { return top == -inf ? -inf : value - top; };
  const Array shifted = by_row(x, amax(x, -1), less);
  return by_row(shifted, sum(exp(shifted), -1),
                [&](double value, double partition) { return less(value, std::log(partition)); });
}

inline double alibi_slope(std::int64_t head, std::int64_t heads, double max_bias) {
  if (max_bias <= 0) return 1;
  const double whole = std::exp2(std::floor(std::log2(static_cast<double>(heads))));
  const auto h = static_cast<double>(head);
  return std::exp2(-max_bias * (h < whole ? h + 1 : h - whole + 0.5) / whole);
}

inline Array softmax(const Array& x, const Array& mask = single(0),
                     const SoftmaxOptions& options = {}) {
  const int rank = x.shape.rank();
  return exp(log_softmax(generate(x.shape, [&](std::int64_t i) {
    const Dims at = x.position_of(i);
    const std::int64_t rows_after = rank > 1 ? x.shape[-2] - 1 - at[-2] : 0;
    if (options.causal && x.width() - 1 - at[-1] < rows_after) return -inf;
    const double slope = rank > 2 ? alibi_slope(at[-3], x.shape[-3], options.max_bias) : 1;
    return options.scale * x[i] + slope * mask.at(at);
  })));
}

inline Array softmax_back(const Array& dy, const Array& y, double scale = 1) {
  return product(by_row(dy, sum(product(y, dy), -1), std::minus()), product(y, single(scale)));
}

inline Array log_softmax_back(const Array& dy, const Array& y) {
  return each(dy, by_row(exp(y), sum(dy, -1), std::multiplies()), std::minus());
}

inline Array centred(const Array& x) { return by_row(x, mean(x, -1), std::minus()); }

inline Array layer_norm(const Array& x, double eps) { return rms_norm(centred(x), eps); }

inline Array layer_norm(const Array& x, const Array& weight, const Array& bias, double eps) {
  return each(product(layer_norm(x, eps), weight), bias, std::plus());
}

inline Array layer_norm_back(const Array& dy, const Array& x, double eps) {
  return centred(rms_norm_back(dy, centred(x), eps));
}

inline Array column_sums(const Array& x) { return sum(Array({x.rows(), x.width()}, x.values), 0); }

}  // namespace tensorkit::test::reference
