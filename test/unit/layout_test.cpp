#include "tensorkit/core/layout.hpp"

#include <gtest/gtest.h>

#include <cstdint>

namespace {

using tensorkit::Shape;
using tensorkit::Strides;
using tensorkit::detail::Layout;

TEST(Layout, AxesOfOneAndEmptyShapesDoNotBreakContiguity) {
  EXPECT_TRUE((Layout{{2, 1, 3}, {3, 99, 1}}).is_contiguous());
  EXPECT_TRUE((Layout{{0, 3}, {1, 7}}).is_contiguous());
  EXPECT_FALSE((Layout{{2, 3}, {4, 1}}).is_contiguous());
  EXPECT_FALSE((Layout{{2, 3}, {0, 1}}).is_contiguous());
}

TEST(Layout, SpanCoversNegativeStrides) {
  const auto span = Layout{{3, 4}, {-10, 2}, 25}.span();
  EXPECT_EQ(span.begin, 5);
  EXPECT_EQ(span.end, 32);
  EXPECT_EQ((Layout{{3, 0}, {-10, 2}, 25}).span().size(), 0);
}

TEST(Layout, OffsetsPass32Bits) {
  const Layout layout = Layout::contiguous({1 << 20, 1 << 20});
  EXPECT_EQ(transposed(layout, 0, 1).offset_of(layout.shape.count() - 2),
            (std::int64_t{1} << 40) - (1 << 20) - 1);
}

TEST(Layout, FindsRepeatedElements) {
  EXPECT_TRUE(may_repeat_elements(Layout{{2, 3}, {0, 1}}));
  EXPECT_TRUE(may_repeat_elements(Layout{{4, 3}, {2, 1}}));
  EXPECT_FALSE(may_repeat_elements(Layout{{4, 3}, {1, -4}}));
  EXPECT_FALSE(may_repeat_elements(Layout{{1, 3}, {0, 1}}));
}

TEST(Layout, ReshapeSplitsAndMergesRuns) {
  const Layout padded{{2, 3, 4}, {24, 8, 1}};
  EXPECT_EQ(reshaped(padded, {6, 2, 2}).value().strides, (Strides{8, 2, 1}));
  EXPECT_FALSE(reshaped(padded, {2, 12}));
  EXPECT_EQ(reshaped(Layout{{2, 3, 4}, {0, 0, 1}}, {6, 4}).value().strides, (Strides{0, 1}));
}

TEST(Layout, ReshapeInfersOneExtent) {
  using tensorkit::detail::inferred_shape;
  EXPECT_EQ(inferred_shape({2, 3, 4}, {4, -1}), (Shape{4, 6}));
  EXPECT_EQ(inferred_shape({}, {-1}), Shape{1});
  EXPECT_THROW(inferred_shape({0, 3}, {0, -1}), tensorkit::Error);
  EXPECT_THROW(inferred_shape({2, 3}, {-2, -3}), tensorkit::Error);
}

}  // namespace
