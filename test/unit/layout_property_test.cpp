#include <cstdint>
#include <numeric>
#include <set>

#include "support/property.hpp"

namespace {

using namespace tensorkit::test;
using tensorkit::Shape;
using tensorkit::detail::Layout;

/// Any shape with `count` elements.
Shape draw_factors(std::int64_t count) {
  Shape shape;
  for (int axis = draw(1, tensorkit::max_rank + 1); axis > 1; --axis) {
    shape.push_back(std::gcd(count, draw<std::int64_t>(1, 25)));
    count /= shape.back();
  }
  shape.push_back(count);
  return shape;
}

TEST(LayoutProperty, ReshapeIsAViewExactlyWhenStridesCanExpressIt) {
  check_property(3000, [] {
    const Layout from = draw_layout(draw_shape(0, 200));
    const std::int64_t count = from.shape.count();
    // The only candidate: its strides are the first step along each axis.
    Layout candidate = Layout::contiguous(draw_factors(count), from.offset);
    for (std::int64_t& stride : candidate.strides)
      stride = from.offset_of(stride % count) - from.offset;
    const auto walks_the_same = [&](const Layout& to) {
      for (std::int64_t i = 0; i < count; ++i) {
        if (to.offset_of(i) != from.offset_of(i)) return false;
      }
      return true;
    };
    const auto view = reshaped(from, candidate.shape);
    RC_ASSERT(view.has_value() == walks_the_same(candidate));
    RC_ASSERT(walks_the_same(view.value_or(from)));
  });
}

TEST(LayoutProperty, NoRepeatIsMissedAndTheSpanIsTight) {
  check_property(3000, [] {
    Layout layout = Layout::contiguous(draw_shape(1, 50));
    for (std::int64_t& stride : layout.strides) stride = draw(-12, 13);
    std::set<std::int64_t> offsets;
    for (std::int64_t i = 0; i < layout.shape.count(); ++i) offsets.insert(layout.offset_of(i));
    RC_ASSERT(std::ssize(offsets) == layout.shape.count() || may_repeat_elements(layout));
    RC_ASSERT(layout.span().begin == *offsets.begin());
    RC_ASSERT(layout.span().end == *offsets.rbegin() + 1);
  });
}

}  // namespace
