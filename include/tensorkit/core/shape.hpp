#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>
#include <type_traits>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/error.hpp"

namespace tensorkit {

inline constexpr int max_rank = 6;

/// One integer an axis, stored inline. Built from any integer types: `{2, n, list.size()}`.
class Dims {
 public:
  using value_type = std::int64_t;
  using iterator = std::int64_t*;
  using const_iterator = const std::int64_t*;

  constexpr Dims() = default;

  template <std::integral... Values>
    requires(sizeof...(Values) > 0)
  constexpr Dims(Values... values) {
    (push_back(static_cast<std::int64_t>(values)), ...);
  }

  template <class Range>
    requires std::integral<typename Range::value_type> && (!std::same_as<Range, Dims>)
  constexpr Dims(const Range& values) {
    for (const auto value : values) push_back(static_cast<std::int64_t>(value));
  }

  constexpr int rank() const { return static_cast<int>(rank_); }
  constexpr std::size_t size() const { return rank_; }
  constexpr bool empty() const { return rank_ == 0; }

  /// Unchecked. A negative axis counts from the end.
  constexpr std::int64_t& operator[](std::integral auto axis) { return values_[slot(axis)]; }
  constexpr std::int64_t operator[](std::integral auto axis) const { return values_[slot(axis)]; }
  constexpr std::int64_t& back() { return values_[size() - 1]; }
  constexpr std::int64_t back() const { return values_[size() - 1]; }

  constexpr iterator begin() { return values_.data(); }
  constexpr iterator end() { return values_.data() + rank_; }
  constexpr const_iterator begin() const { return values_.data(); }
  constexpr const_iterator end() const { return values_.data() + rank_; }

  constexpr void push_back(std::int64_t value) {
    if (rank_ >= max_rank) too_many_axes();
    values_[rank_++] = value;
  }

  /// Keeps the first `rank` values.
  constexpr void truncate(int rank) { rank_ = static_cast<std::size_t>(rank); }

  /// The axes in [first, last).
  TENSORKIT_OUTLINE constexpr Dims axes(int first, int last) const {
    Dims part;
    for (int axis = first; axis < last; ++axis) part.push_back((*this)[axis]);
    return part;
  }

  /// The product of all values: a shape's number of elements.
  constexpr std::int64_t count() const {
    std::int64_t product = 1;
    for (const std::int64_t value : *this) product *= value;
    return product;
  }

  friend constexpr bool operator==(const Dims& a, const Dims& b) {
    if (a.rank_ != b.rank_) return false;
    for (std::size_t axis = 0; axis < a.size(); ++axis) {
      if (a.values_[axis] != b.values_[axis]) return false;
    }
    return true;
  }

  TENSORKIT_COLD friend std::string to_string(const Dims& dims) {
    std::string text;
    detail::append(text, "[");
    for (const std::int64_t value : dims) {
      if (text.size() > 1) detail::append(text, ", ");
      detail::append_number(text, value);
    }
    detail::append(text, "]");
    return text;
  }

  template <class Traits>
  friend auto& operator<<(std::basic_ostream<char, Traits>& out, const Dims& dims) {
    return out << to_string(dims);
  }

 private:
  [[noreturn]] TENSORKIT_COLD static void too_many_axes() {
    detail::fail("shape: a tensor has at most ", max_rank, " axes");
  }

  constexpr std::size_t slot(std::integral auto axis) const {
    const auto index = static_cast<std::ptrdiff_t>(axis);
    return static_cast<std::size_t>(index < 0 ? index + rank() : index);
  }

  std::array<std::int64_t, max_rank> values_{};
  std::size_t rank_ = 0;
};

using Shape = Dims;    ///< Row-major extents.
using Strides = Dims;  ///< In elements; zero and negative are allowed.

namespace detail {

template <std::integral T>
constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <std::integral T>
constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// `axis` counted from the front.
inline int checked_axis(std::string_view op, std::int64_t axis, const Shape& shape) {
  if (axis < -shape.rank() || axis >= shape.rank()) {
    fail(op, ": axis ", axis, " is out of range for shape ", shape);
  }
  return static_cast<int>(axis < 0 ? axis + shape.rank() : axis);
}

/// The number of elements of a shape that came from a user. Its size in bytes cannot overflow.
inline std::int64_t checked_count(std::string_view op, const Shape& shape) {
  std::int64_t bytes = sizeof(std::int64_t);
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail(op, ": shape ", shape, " has a negative extent");
    if (extent > 0 && __builtin_mul_overflow(bytes, extent, &bytes)) {
      fail(op, ": shape ", shape, " is above the limit of 2^60 elements");
    }
  }
  return shape.count();
}

/// Grows `shape` to what it and `other` broadcast to, by NumPy's rule.
TENSORKIT_OUTLINE inline void broadcast_with(std::string_view op, Shape& shape,
                                             const Shape& other) {
  if (other.empty() || shape == other) return;
  const bool longer = shape.rank() >= other.rank();
  const Shape& shorter = longer ? other : shape;
  Shape result = longer ? shape : other;
  for (int axis = -shorter.rank(); axis < 0; ++axis) {
    if (result[axis] == 1) {
      result[axis] = shorter[axis];
    } else if (shorter[axis] != 1 && shorter[axis] != result[axis]) {
      fail(op, ": shapes ", shape, " and ", other, " do not broadcast");
    }
  }
  checked_count(op, result);
  shape = result;
}

inline void require_same_shape(std::string_view op, const Shape& a, const Shape& b) {
  if (a != b) fail(op, ": shapes ", a, " and ", b, " differ");
}

}  // namespace detail
}  // namespace tensorkit
