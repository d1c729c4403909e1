#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <utility>
#include <vector>

#include "tensorkit/core/dtype.hpp"
#include "tensorkit/core/shape.hpp"
#include "tensorkit/ops/random.hpp"

// The plain host array in which references are computed, and seeded values to fill it with.

namespace tensorkit::test {

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Doubles in row-major order.
struct Array {
  Array() = default;
  explicit Array(const Shape& extents, double fill = 0)
      : shape(extents), values(static_cast<std::size_t>(extents.count()), fill) {}
  explicit Array(std::initializer_list<std::int64_t> extents) : Array(Shape(extents)) {}
  Array(const Shape& extents, std::vector<double> contents)
      : shape(extents), values(std::move(contents)) {
    if (size() != shape.count()) detail::fail("Array: ", size(), " values for shape ", shape);
  }

  std::int64_t size() const { return static_cast<std::int64_t>(values.size()); }
  /// The last extent, and the product of the others.
  std::int64_t width() const { return shape.back(); }
  std::int64_t rows() const { return shape.axes(0, shape.rank() - 1).count(); }

  /// By row-major position.
  double& operator[](std::int64_t index) { return values[static_cast<std::size_t>(index)]; }
  double operator[](std::int64_t index) const { return values[static_cast<std::size_t>(index)]; }

  /// By coordinates, which broadcast: `a.at({i, j})` on shape [1, n] or [n] ignores `i`.
  double& at(const Dims& position) { return (*this)[index_of(position)]; }
  double at(const Dims& position) const { return (*this)[index_of(position)]; }

  std::int64_t index_of(const Dims& position) const {
    std::int64_t index = 0;
    for (int axis = -shape.rank(); axis < 0; ++axis) {
      index = index * shape[axis] + (shape[axis] == 1 ? 0 : position[axis]);
    }
    return index;
  }

  Dims position_of(std::int64_t index) const {
    Dims position = shape;
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      position[axis] = index % shape[axis];
      index /= shape[axis];
    }
    return position;
  }

  Shape shape;
  std::vector<double> values;
};

/// An array of rank 1, and one of rank 0.
inline Array list(const std::vector<double>& values) { return {{values.size()}, values}; }
inline Array single(double value) { return Array(Shape{}, value); }

/// `fn` of each row-major position.
inline Array generate(const Shape& shape, const std::function<double(std::int64_t)>& fn) {
  Array result(shape);
  for (std::int64_t i = 0; i < result.size(); ++i) result[i] = fn(i);
  return result;
}

inline Array each(const Array& a, const std::function<double(double)>& fn) {
  return generate(a.shape, [&](std::int64_t i) { return fn(a[i]); });
}

/// Broadcasts.
inline Array each(const Array& a, const Array& b, const std::function<double(double, double)>& fn) {
  if (a.shape == b.shape) return generate(a.shape, [&](std::int64_t i) { return fn(a[i], b[i]); });
  Shape shape = a.shape;
  detail::broadcast_with("each", shape, b.shape);
  Array result(shape);
  for (std::int64_t i = 0; i < result.size(); ++i) {
    const Dims position = result.position_of(i);
    result[i] = fn(a.at(position), b.at(position));
  }
  return result;
}

inline double dot(const Array& a, const Array& b) {
  double total = 0;
  const Array products = each(a, b, std::multiplies());
  for (const double product : products.values) total += product;
  return total;
}

/// The nearest value that `type` holds; integers are rounded down.
inline double rounded(double value, DType type) {
  if (type == DType::f16) return f16(value);
  if (type == DType::bf16) return bf16(value);
  return type == DType::f32 ? static_cast<float>(value) : std::floor(value);
}

inline Array rounded(const Array& a, DType type) {
  return each(a, [type](double value) { return rounded(value, type); });
}

/// In [0, 1), and the same with every standard library.
inline double unit_random(std::uint64_t seed, std::int64_t index) {
  const auto bits = detail::mix_bits(detail::mix_bits(seed) + static_cast<std::uint64_t>(index));
  return static_cast<double>(bits >> 11U) * 0x1p-53;
}

/// Seeded values between `low` and `high` that `type` holds exactly. Integers stay below `high`.
inline Array uniform(DType type, const Shape& shape, std::uint64_t seed, double low = -1,
                     double high = 1) {
  return generate(shape, [=](std::int64_t i) {
    return rounded(low + (high - low) * unit_random(seed, i), type);
  });
}

template <Element T = float>
Array uniform(const Shape& shape, std::uint64_t seed, double low = -1, double high = 1) {
  return uniform(dtype_of<T>, shape, seed, low, high);
}

}  // namespace tensorkit::test
