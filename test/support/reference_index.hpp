#pragma once

#include <cstdint>

#include "support/array.hpp"

// The ops that move elements about, as their definitions read.

namespace tensorkit::test::reference {

inline Shape joined(Shape first, const Shape& second) {
  for (const std::int64_t extent : second) first.push_back(extent);
  return first;
}

inline Array get_rows(const Array& table, const Array& indices, int batch_rank = 0) {
  const Shape row = table.shape.axes(batch_rank + 1, table.shape.rank());
  const std::int64_t width = row.count();
  const std::int64_t count = indices.shape.axes(batch_rank, indices.shape.rank()).count();
  return generate(joined(indices.shape, row), [&](std::int64_t i) {
    const std::int64_t k = i / width;
    const auto index = static_cast<std::int64_t>(indices[k]);
    return table[(k / count * table.shape[batch_rank] + index) * width + i % width];
  });
}

inline Array get_rows_back(const Array& dy, const Array& indices, std::int64_t rows) {
  const Shape row = dy.shape.axes(indices.shape.rank(), dy.shape.rank());
  const std::int64_t width = row.count();
  Array sums(joined({rows}, row));
  for (std::int64_t i = 0; i < dy.size(); ++i) {
    sums[static_cast<std::int64_t>(indices[i / width]) * width + i % width] += dy[i];
  }
  return sums;
}

/// The position in `tile` that position `index` of `whole` copies.
inline std::int64_t tile_index(const Array& tile, const Array& whole, std::int64_t index) {
  Dims position = whole.position_of(index);
  for (int axis = -tile.shape.rank(); axis < 0; ++axis) position[axis] %= tile.shape[axis];
  return tile.index_of(position);
}

inline Array repeat(const Array& x, const Shape& shape) {
  Array whole(shape);
  for (std::int64_t i = 0; i < whole.size(); ++i) whole[i] = x[tile_index(x, whole, i)];
  return whole;
}

inline Array repeat_back(const Array& dy, const Shape& shape) {
  Array tile(shape);
  for (std::int64_t i = 0; i < dy.size(); ++i) tile[tile_index(tile, dy, i)] += dy[i];
  return tile;
}

inline Array concat(const Array& a, const Array& b, int axis) {
  Shape shape = a.shape;
  shape[axis] += b.shape[axis];
  Array result(shape);
  for (std::int64_t i = 0; i < result.size(); ++i) {
    Dims position = result.position_of(i);
    const bool first = position[axis] < a.shape[axis];
    if (!first) position[axis] -= a.shape[axis];
    result[i] = (first ? a : b).at(position);
  }
  return result;
}

}  // namespace tensorkit::test::reference
