#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <source_location>
#include <string>
#include <string_view>

#include "support/array.hpp"
#include "support/views.hpp"

// Assertions. Each reports its caller's line, and the first element that is wrong.

/// Names the case in any failure within this scope: `TENSORKIT_TRACE(shape, " ", kind)`.
#define TENSORKIT_TRACE(...) SCOPED_TRACE(::tensorkit::detail::text(__VA_ARGS__))

namespace tensorkit::test {

using Caller = std::source_location;

TENSORKIT_OUTLINE inline void report(const Caller& caller, const std::string& message) {
  ADD_FAILURE_AT(caller.file_name(), static_cast<int>(caller.line())) << message;
}

/// The error allowed to f32 arithmetic: the sum of these terms. One rounding to the result's
/// element type is allowed on top.
struct Tolerance {
  double of_largest = 2e-6;  ///< Times the largest finite magnitude expected.
  double of_each = 0;        ///< Times the magnitude of the element itself.
  double absolute = 0;
};

/// The most that rounding to `type` moves a value of this magnitude.
inline double rounding_error(DType type, double magnitude) {
  if (type == DType::f16) return (std::max)(magnitude * 0x1p-11, 0x1p-25);
  if (type == DType::bf16) return magnitude * 0x1p-8;
  return type == DType::f32 ? magnitude * 0x1p-24 : 0;
}

/// Empty if `actual` equals `expected`, or `close` accepts it. NaN matches only NaN.
TENSORKIT_OUTLINE inline std::string difference(const Array& actual, const Array& expected,
                                                const std::function<bool(double, double)>& close) {
  if (actual.shape != expected.shape) {
    return detail::text("the shape is ", actual.shape, ", not ", expected.shape);
  }
  std::int64_t wrong = 0;
  std::int64_t first = 0;
  for (std::int64_t i = 0; i < actual.size(); ++i) {
    const double a = actual[i];
    const double e = expected[i];
    if (a == e || (std::isnan(a) && std::isnan(e)) || (std::isfinite(e) && close(a, e))) continue;
    if (wrong++ == 0) first = i;
  }
  if (wrong == 0) return {};
  return detail::text(wrong, " wrong in shape ", actual.shape, "; at ", actual.position_of(first),
                      " is ", actual[first], ", not ", expected[first]);
}

/// Empty if `actual`, which was stored as `type`, is within `tolerance`. Integers must be equal.
/// A tolerance so wide that zeros would meet it is itself a mismatch.
TENSORKIT_OUTLINE inline std::string mismatch(const Array& actual, DType type,
                                              const Array& expected,
                                              const Tolerance& tolerance = {}) {
  double largest = 0;
  for (const double value : expected.values) {
    if (std::isfinite(value)) largest = (std::max)(largest, std::abs(value));
  }
  const auto close = [&](double a, double e) {
    const double allowed =
        tolerance.of_largest * largest + tolerance.of_each * std::abs(e) + tolerance.absolute;
    return is_float(type) && (a == rounded(e, type) ||
                              std::abs(a - e) <= allowed + rounding_error(type, std::abs(e)));
  };
  if (rounded(largest, type) != 0 && close(0, largest)) return "zeros would meet this tolerance";
  return difference(actual, expected, close);
}

inline void expect_close(const Array& actual, const Array& expected,
                         const Tolerance& tolerance = {}, Caller caller = Caller::current()) {
  const std::string message = mismatch(actual, DType::f32, expected, tolerance);
  if (!message.empty()) report(caller, message);
}

TENSORKIT_OUTLINE inline void expect_close(const detail::View& actual, const Array& expected,
                                           const Tolerance& tolerance = {},
                                           Caller caller = Caller::current()) {
  const std::string message = mismatch(download(actual), actual.type, expected, tolerance);
  if (!message.empty()) report(caller, message);
}

template <Expression E>
void expect_close(const E& actual, const Array& expected, const Tolerance& tolerance = {},
                  Caller caller = Caller::current()) {
  expect_close(eval(actual).view(), expected, tolerance, caller);
}

/// The same shape and values, with no tolerance.
TENSORKIT_OUTLINE inline void expect_equal(const Array& actual, const Array& expected,
                                           Caller caller = Caller::current()) {
  const std::string message = difference(actual, expected, [](double, double) { return false; });
  if (!message.empty()) report(caller, message);
}

template <Expression E>
void expect_equal(const E& actual, const Array& expected, Caller caller = Caller::current()) {
  expect_equal(download(actual), expected, caller);
}

/// `fn` throws a tensorkit::Error whose message has all of `parts`.
TENSORKIT_OUTLINE inline void expect_error(std::initializer_list<std::string_view> parts,
                                           const std::function<void()>& fn,
                                           Caller caller = Caller::current()) {
  try {
    fn();
    report(caller, "nothing was thrown");
  } catch (const Error& error) {
    const std::string_view message = error.what();
    for (const std::string_view part : parts) {
      if (message.find(part) != std::string_view::npos) continue;
      report(caller, detail::text("\"", message, "\" lacks \"", part, "\""));
    }
  }
}

inline void expect_error(std::string_view part, const std::function<void()>& fn,
                         Caller caller = Caller::current()) {
  expect_error({part}, fn, caller);
}

/// The gradient of `loss` at `x` by central differences, to compare with `expect_close`. For a
/// backward op, `loss` is `dot(forward(x), dy)`. The step suits a forward pass in f32.
inline Array numeric_gradient(const std::function<double(const Array&)>& loss, Array x,
                              double step = 0x1p-7) {
  return generate(x.shape, [&](std::int64_t i) {
    const double centre = x[i];
    x[i] = centre + step;
    const double above = loss(x);
    x[i] = centre - step;
    const double below = loss(x);
    x[i] = centre;
    return (above - below) / (2 * step);
  });
}

}  // namespace tensorkit::test
