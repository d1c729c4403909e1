#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "support/backend.hpp"
#include "support/reference.hpp"
#include "support/sizes.hpp"

namespace reduce_test {

using namespace tensorkit::test;
using std::int32_t;
using std::int64_t;

TENSORKIT_TEST_SUITE(Reduce);

/// The values have one sign, so that no sum cancels and a single lost element shows.
template <class T>
void check_sums(const Shape& shape, ViewKind kind = ViewKind::fresh) {
  TENSORKIT_TRACE(tk::dtype_of<T>, shape, " ", kind);
  const Array values = uniform<T>(shape, 1, 0.5, tk::IntegerElement<T> ? 256 : 1.5);
  const auto x = upload<T>(values, kind);
  const GuardedAllocations guards;
  expect_close(tk::sum(x), reference::sum(values));
  for (int axis = 0; axis < shape.rank(); ++axis) {
    TENSORKIT_TRACE("axis ", axis);
    expect_close(tk::sum(x, axis), reference::sum(values, axis));
  }
}

template <class T>
void check_argmax(const Array& values, ViewKind kind = ViewKind::fresh) {
  TENSORKIT_TRACE(tk::dtype_of<T>, values.shape, " ", kind);
  const GuardedAllocations guards;
  expect_equal(tk::argmax(upload<T>(values, kind)), reference::argmax(values));
}

template <class T>
void check_extremes(const Array& values, ViewKind kind = ViewKind::fresh) {
  TENSORKIT_TRACE(tk::dtype_of<T>, values.shape, " ", kind);
  const auto x = upload<T>(values, kind);
  const GuardedAllocations guards;
  expect_equal(tk::amax(x), reference::amax(values));
  expect_equal(tk::amin(x), reference::amin(values));
  for (int axis = 0; axis < values.shape.rank(); ++axis) {
    expect_equal(tk::amax(x, axis), reference::amax(values, axis));
    expect_equal(tk::amin(x, axis), reference::amin(values, axis));
  }
}

TYPED_TEST(Reduce, SumsOfEveryLength) {
  for (const int64_t length : sweep_lengths()) {
    check_sums<float>({3, length});
    check_sums<float>({length, 8});
  }
}

TYPED_TEST(Reduce, SumsOfEveryView) {
  for (const ViewKind kind : sweep_views()) {
    check_sums<float>({5, 37, 130}, kind);
    check_sums<f16>({33, 70}, kind);
  }
}

TYPED_TEST(Reduce, SumsOfEveryType) {
  for (const Shape& shape : {Shape{7}, Shape{130, 261}, Shape{3, 30000}}) {
    check_sums<bf16>(shape);
    check_sums<int32_t>(shape);
    check_sums<int64_t>(shape);
    check_sums<std::uint8_t>(shape, ViewKind::offset_1);
  }
}

TYPED_TEST(Reduce, SumsOfRankZeroAndSix) {
  check_sums<float>({});
  check_sums<float>({1, 1, 1});
  check_sums<float>({2, 3, 4, 3, 2, 5}, ViewKind::transposed);
  check_sums<float>({2, 3, 4, 3, 2, 5}, ViewKind::padded);
}

TYPED_TEST(Reduce, SumsInSeveralPasses) {
  check_sums<float>({300001});
  check_sums<float>({2, 3, 50001}, ViewKind::padded);
  check_sums<float>({600, 700}, ViewKind::padded);
}

TYPED_TEST(Reduce, ManyPositionsOnEachAxis) {
  for (const Shape& shape : {Shape{many, 2, 3}, Shape{2, many, 3}, Shape{3, 2, many}}) {
    check_sums<float>(shape);
    check_argmax<float>(uniform(shape, 1));
  }
}

TYPED_TEST(Reduce, SumAssumesNoSubgroupWidth) {
  for (const auto& [count, total] :
       {std::pair{7, 28}, {9, 45}, {33, 561}, {65, 2145}, {1025, 525825}}) {
    const Array values = generate({count}, [](int64_t i) { return i + 1; });
    expect_equal(tk::sum(upload(values)), single(total));
  }
}

TYPED_TEST(Reduce, HalvesAreAddedInF32) {
  const auto ones = upload<bf16>(Array({1000}, 1));
  expect_equal(tk::sum(ones), single(1000));
  expect_equal(tk::sum(ones, 0), single(1000));
  expect_equal(tk::sum(upload<f16>(Array({4}, 60000))), single(240000));
  expect_equal(tk::mean(upload<f16>(Array({4}, 60000)), 0), single(60000));
}

TYPED_TEST(Reduce, ErrorGrowsNoFasterThanInPairwiseSummation) {
  // Added in sequence, this sum would stall at 2^21.
  const int64_t count = (int64_t{1} << 25) + 4;
  const double tenth = 0.1F;
  const auto x = tk::full(device(), {count}, tenth);
  const Array total = single(tenth * static_cast<double>(count));
  expect_close(tk::sum(x), total);
  expect_close(tk::sum(x.reshape({-1, 4}), 0), Array({4}, total[0] / 4));
  expect_close(tk::sum(x.reshape({-1, 4}).slice(1, 0, 3)), single(total[0] * 0.75));
}

TYPED_TEST(Reduce, IntegerSumsAreExactBeyond32Bits) {
  const int32_t lowest = std::numeric_limits<int32_t>::lowest();
  EXPECT_EQ(tk::sum(upload<int32_t>(Array({5001}, lowest + 1))).item(), int64_t{lowest + 1} * 5001);
  EXPECT_EQ(tk::sum(upload<std::uint32_t>(Array({5001}, 4294967295))).item(), 4294967295 * 5001);
  const int64_t odd = (int64_t{1} << 60) + 1;
  EXPECT_EQ(tk::sum(tk::tensor(device(), {odd, odd, int64_t{-1}})).item(), 2 * odd - 1);
}

TYPED_TEST(Reduce, SumsCarryInfinityAndNaN) {
  const Array values({3, 3}, {1, inf, 2, inf, -inf, 1, 1, 2, not_a_number});
  expect_equal(tk::sum(upload(values), 1), list({inf, not_a_number, not_a_number}));
  expect_equal(tk::sum(upload(values), 0), list({inf, not_a_number, not_a_number}));
}

TYPED_TEST(Reduce, Means) {
  const Array values = uniform({70, 3001}, 1, 0, 100);
  const auto x = upload(values);
  expect_close(tk::mean(x), reference::mean(values));
  expect_close(tk::mean(x, 0), reference::mean(values, 0));
  expect_close(tk::mean(x, -1), reference::mean(values, -1));
  expect_close(tk::mean(upload<int32_t>(Array({2, 2}, {1, 2, 3, 8})), 1), list({1.5, 5.5}));
}

TYPED_TEST(Reduce, AnExpressionIsNeverStored) {
  const Array a = uniform({300, 257}, 1);
  const Array b = uniform({257}, 2);
  const Array squares = each(a, b, [](double p, double q) { return (p - q) * (p - q) + 1; });
  const auto x = upload(a, ViewKind::offset_1);
  const auto y = upload(b);
  const auto e = (x - y) * (x - y) + 1;
  EXPECT_LT(work_of([&] { tk::sum(e); }).bytes, a.values.size() / 8);
  expect_close(tk::sum(e), reference::sum(squares));
  expect_close(tk::sum(e, 0), reference::sum(squares, 0));
  expect_close(tk::sum(e, 1), reference::sum(squares, 1));
}

TYPED_TEST(Reduce, BroadcastViews) {
  const auto x = upload(Array({2, 1}, {1, 2})).broadcast_to({3, 2, 1001});
  expect_equal(tk::sum(x), single(9009));
  expect_equal(tk::sum(x, 1), Array({3, 1001}, 3));
  expect_equal(tk::sum(x, 2), Array({3, 2}, {1001, 2002, 1001, 2002, 1001, 2002}));
  expect_equal(tk::argmax(x), Array({3, 2}));
}

TYPED_TEST(Reduce, ExtremesOfEveryLengthAndView) {
  // One sign at a time, so that a padding of zeros would win.
  for (const int64_t length : sweep_lengths()) {
    check_extremes<float>(length % 2 == 0 ? uniform({3, length}, 1, 1, 2)
                                          : uniform({3, length}, 1, -2, -1));
  }
  for (const ViewKind kind : sweep_views())
    check_extremes<float>(uniform({33, 70}, 1, -2, -1), kind);
}

TYPED_TEST(Reduce, ExtremesOfOtherTypes) {
  check_extremes<bf16>(uniform<bf16>({5, 20001}, 1, -9, -1));
  check_extremes<int32_t>(uniform<int32_t>({5, 20001}, 1, -2e9, -1e9));
  check_extremes<std::uint32_t>(uniform<std::uint32_t>({5, 301}, 1, 1e9, 4e9));
  check_extremes<int64_t>(uniform<int64_t>({5, 301}, 1, -1e15, 1e15));
}

TYPED_TEST(Reduce, ExtremesPassNaNOn) {
  Array values = uniform({4, 30001}, 1);
  values.at({0, 0}) = values.at({1, 12345}) = values.at({2, 30000}) = not_a_number;
  check_extremes<float>(values);
  check_extremes<float>(Array({2, 2}, {-inf, -inf, inf, inf}));
}

TYPED_TEST(Reduce, ArgmaxOfEveryLengthAndView) {
  for (const int64_t length : sweep_lengths()) {
    Array values = uniform({5, length}, 1, -2, -1);
    values.at({0, 0}) = values.at({1, length - 1}) = -0.5;
    check_argmax<float>(values);
  }
  for (const ViewKind kind : sweep_views()) {
    check_argmax<float>(uniform({3, 11, 70}, 1), kind);
    check_argmax<bf16>(uniform<bf16>({3, 2000}, 1), kind);
  }
  check_argmax<float>(uniform({151936}, 1));
  // Down columns, in pieces, with many ties.
  check_argmax<float>(uniform<int32_t>({7, 5000}, 1, -300, 0), ViewKind::transposed);
  check_argmax<float>(Array({6, 5000}, -inf), ViewKind::transposed);
}

TYPED_TEST(Reduce, ArgmaxOfIntegers) {
  check_argmax<int32_t>(uniform<int32_t>({9, 301}, 1, -20, 0));
  check_argmax<int32_t>(Array({3}, std::numeric_limits<int32_t>::lowest()));
  check_argmax<std::uint32_t>(uniform<std::uint32_t>({9, 301}, 1, 0, 4e9));
  check_argmax<int64_t>(uniform<int64_t>({9, 301}, 1, -1e15, 1e15));
}

TYPED_TEST(Reduce, ArgmaxTakesTheFirstMaximum) {
  expect_equal(tk::argmax(upload(list({0, 5, 5, 0}))), single(1));
  expect_equal(tk::argmax(upload(list({-1, -0.0, 0}))), single(1));
  Array values({2049});
  values[1] = values[32] = values[1024] = values[2048] = 5;
  expect_equal(tk::argmax(upload(values)), single(1));
  Array wide({200000});
  wide[70001] = wide[70002] = wide[131072] = wide[199999] = 5;
  expect_equal(tk::argmax(upload(wide)), single(70001));
}

TYPED_TEST(Reduce, ArgmaxHasNoStartValueAndTakesTheFirstNaN) {
  expect_equal(tk::argmax(upload(list({-4, -2, -9}))), single(1));
  expect_equal(tk::argmax(upload(list({-inf, -inf, -inf}))), single(0));
  expect_equal(tk::argmax(upload(list({1, not_a_number, 9, not_a_number}))), single(1));
  Array wide({200000}, inf);
  wide[150001] = -not_a_number;
  wide[150002] = wide[199999] = not_a_number;
  expect_equal(tk::argmax(upload(wide)), single(150001));
}

int64_t count_equal(const Array& a, const Array& b, ViewKind kind = ViewKind::fresh) {
  return tk::count_equal(upload<int32_t>(a, kind), upload<int32_t>(b)).item();
}

TYPED_TEST(Reduce, CountEqual) {
  EXPECT_EQ(count_equal(list({7}), list({7})), 1);
  EXPECT_EQ(count_equal(list({1, 2, 3}), list({1, 0, 3})), 2);
  EXPECT_EQ(count_equal(Array({0}), Array({0})), 0);
  for (const Shape& shape : {Shape{2, 3, 4}, Shape{301, 333}}) {
    const Array a = uniform<int32_t>(shape, 1, 0, 3);
    const Array b = uniform<int32_t>(shape, 2, 0, 3);
    const auto expected = static_cast<int64_t>(reference::sum(each(a, b, std::equal_to()))[0]);
    for (const ViewKind kind : sweep_views()) EXPECT_EQ(count_equal(a, b, kind), expected);
  }
}

TYPED_TEST(Reduce, EmptyTensors) {
  const auto x = upload(Array({3, 0}));
  const GuardedAllocations guards;
  expect_equal(tk::sum(x), single(0));
  expect_equal(tk::sum(x, 1), Array({3}));
  expect_equal(tk::sum(x, 0), Array({0}));
  expect_equal(tk::mean(x), single(not_a_number));
  expect_equal(tk::argmax(x.transpose(0, 1)), Array({0}));
  expect_error({"amax", "[3, 0]"}, [&] { tk::amax(x); });
  expect_error({"argmax", "[3, 0]"}, [&] { tk::argmax(x); });
}

TYPED_TEST(Reduce, ErrorsNameTheOpAndTheShapes) {
  const auto x = upload(Array({2, 3}));
  expect_error({"sum", "axis 2", "[2, 3]"}, [&] { tk::sum(x, 2); });
  expect_error({"mean", "axis -3", "[2, 3]"}, [&] { tk::mean(x, -3); });
  expect_error({"argmax", "[]"}, [] { tk::argmax(upload(single(1))); });
  expect_error({"argmax", "limit of 2^31"},
               [] { tk::argmax(upload(single(1)).broadcast_to({int64_t{1} << 32})); });
  expect_error({"count_equal", "[2]", "[3]"}, [] { count_equal(Array({2}), Array({3})); });
}

}  // namespace reduce_test
