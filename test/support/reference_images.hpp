#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <vector>

#include "support/array.hpp"
#include "support/reference_rows.hpp"

// Group norm and pooling in double precision, by their definitions.

namespace tensorkit::test::reference {

/// x with one row a group, put through `rows`.
inline Array by_group(const Array& x, std::int64_t groups,
                      const std::function<Array(const Array&)>& rows) {
  const std::int64_t count = x.shape[0] * groups;
  return {x.shape, rows(Array({count, x.size() / count}, x.values)).values};
}

/// One value a channel, to broadcast against `shape`.
inline Array per_channel(const Array& values, const Shape& shape) {
  Shape column{values.size()};
  while (column.rank() < shape.rank() - 1) column.push_back(1);
  return {column, values.values};
}

inline Array channel_sums(const Array& x) {
  Array sums({x.shape[1]});
  for (std::int64_t i = 0; i < x.size(); ++i) sums[x.position_of(i)[1]] += x[i];
  return sums;
}

inline Array group_norm(const Array& x, std::int64_t groups, double eps) {
  return by_group(x, groups, [eps](const Array& rows) { return layer_norm(rows, eps); });
}

inline Array group_norm(const Array& x, std::int64_t groups, const Array& weight, const Array& bias,
                        double eps) {
  return each(product(group_norm(x, groups, eps), per_channel(weight, x.shape)),
              per_channel(bias, x.shape), std::plus());
}

inline Array group_norm_back(const Array& dy, const Array& x, std::int64_t groups,
                             const Array& weight, double eps) {
  const Array scaled = product(dy, per_channel(weight, x.shape));
  return by_group(x, groups, [&](const Array& rows) {
    return layer_norm_back({rows.shape, scaled.values}, rows, eps);
  });
}

/// Each option is {down, across}.
struct Windows {
  Dims kernel;
  Dims stride;
  Dims padding;

  Shape pooled(Shape image) const {
    for (int axis = 0; axis < 2; ++axis) {
      image[axis + 2] = (image[axis + 2] + 2 * padding[axis] - kernel[axis]) / stride[axis] + 1;
    }
    return image;
  }

  /// The indices in x of a window's pixels, in row-major order.
  std::vector<std::int64_t> pixels(const Array& x, const Dims& window) const {
    std::vector<std::int64_t> indices;
    for (std::int64_t tap = 0; tap < kernel.count(); ++tap) {
      const std::int64_t row = window[2] * stride[0] - padding[0] + tap / kernel[1];
      const std::int64_t column = window[3] * stride[1] - padding[1] + tap % kernel[1];
      if (row < 0 || row >= x.shape[2] || column < 0 || column >= x.shape[3]) continue;
      indices.push_back(x.index_of({window[0], window[1], row, column}));
    }
    return indices;
  }
};

struct Pooled {
  Array y;
  Array dx;
};

inline Pooled max_pool(const Array& x, const Array& dy, const Windows& windows) {
  Pooled result{Array(dy.shape), Array(x.shape)};
  for (std::int64_t i = 0; i < dy.size(); ++i) {
    std::int64_t best = -1;
    for (const std::int64_t pixel : windows.pixels(x, dy.position_of(i))) {
      if (best < 0 || x[pixel] > x[best] || std::isnan(x[pixel])) best = pixel;
    }
    result.y[i] = x[best];
    result.dx[best] += dy[i];
  }
  return result;
}

inline Pooled sum_pool(const Array& x, const Array& dy, const Windows& windows, double divisor) {
  Pooled result{Array(dy.shape), Array(x.shape)};
  for (std::int64_t i = 0; i < dy.size(); ++i) {
    for (const std::int64_t pixel : windows.pixels(x, dy.position_of(i))) {
      result.y[i] += x[pixel] / divisor;
      result.dx[pixel] += dy[i] / divisor;
    }
  }
  return result;
}

}  // namespace tensorkit::test::reference
