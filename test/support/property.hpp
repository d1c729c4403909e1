#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/detail/TestListenerAdapter.h>

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <sstream>
#include <utility>

#include "tensorkit/core/layout.hpp"

// Seeded RapidCheck properties, and the shapes and layouts that they draw.

namespace tensorkit::test {

/// Tries `property`, which fails through RC_ASSERT, on that many cases. They are the same in every
/// run, unless --gtest_random_seed picks others.
inline void check_property(int cases, const std::function<void()>& property) {
  rc::detail::TestParams parameters;
  parameters.seed = static_cast<std::uint64_t>(GTEST_FLAG_GET(random_seed));
  parameters.maxSuccess = cases;
  rc::detail::TestListenerAdapter silent;
  const auto result = rc::detail::checkProperty(rc::detail::toProperty([&] { property(); }), {},
                                                parameters, silent, {});
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << message.str();
}

/// In [low, high), shrinking towards `low`.
template <std::integral T>
T draw(T low, std::type_identity_t<T> high) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high));
}

template <class T>
T draw_from(std::initializer_list<T> choices) {
  return choices.begin()[draw<std::size_t>(0, choices.size())];
}

/// The axis numbers of a shape, in any order.
inline Dims draw_order(int rank) {
  Dims order;
  for (int axis = 0; axis < rank; ++axis) {
    order.push_back(axis);
    std::swap(order[axis], order[axis - draw(0, axis + 1)]);
  }
  return order;
}

/// Has between 1 and `most` elements, with the long axes anywhere.
inline Shape draw_shape(int least_rank, std::int64_t most = 40000) {
  Shape shape = draw_order(draw(least_rank, max_rank + 1));
  for (const std::int64_t axis : Dims(shape)) {
    shape[axis] =
        draw<std::int64_t>(1, (std::min)(most, draw_from<std::int64_t>({3, 9, 70, most})) + 1);
    most /= shape[axis];
  }
  return shape;
}

/// A shape that broadcasts to `shape`.
inline Shape draw_broadcastable(const Shape& shape) {
  Shape result = shape.axes(draw(0, 4) == 3 ? draw(0, shape.rank() + 1) : 0, shape.rank());
  for (std::int64_t& extent : result) {
    if (draw(0, 5) == 4) extent = 1;
  }
  return result;
}

/// Repeats no element. Axes may be in any order, reversed, stepped over and padded.
inline detail::Layout draw_layout(const Shape& shape) {
  detail::Layout layout = detail::Layout::contiguous(shape);
  const Dims order = draw_order(shape.rank());
  const bool permuted = draw(0, 3) == 2;
  std::int64_t stride = draw_from({1, 1, 1, 2, 3});
  for (int at = shape.rank() - 1; at >= 0; --at) {
    const std::int64_t axis = permuted ? order[at] : at;
    layout.strides[axis] = draw(0, 8) == 7 ? -stride : stride;
    stride = stride * shape[axis] + draw_from({0, 0, 1, 4});
  }
  layout.offset = draw_from({0, 0, 1, 2, 3, 4}) - layout.span().begin;
  return layout;
}

}  // namespace tensorkit::test
