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

}  // namespace tensorkit::test::reference
