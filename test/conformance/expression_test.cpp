#include <cmath>
#include <cstdint>
#include <string_view>
#include <vector>

#include "support/backend.hpp"
#include "support/reference.hpp"
#include "support/sizes.hpp"

namespace expression_test {

using namespace tensorkit::test;

TENSORKIT_TEST_SUITE(Expression);

/// Writes a - b into a guarded view.
template <class T>
void check_difference(const Shape& a_shape, const Shape& b_shape, ViewKind a_kind = ViewKind::fresh,
                      ViewKind b_kind = ViewKind::fresh, ViewKind out_kind = ViewKind::fresh) {
  TENSORKIT_TRACE(tk::dtype_of<T>, a_shape, a_kind, " - ", b_shape, b_kind, " into ", out_kind);
  const Array a = uniform<T>(a_shape, 1, 100, 200);
  const Array b = uniform<T>(b_shape, 2, 0, 100);
  const Array expected = rounded(each(a, b, std::minus()), tk::dtype_of<T>);
  const auto out = guarded<T>(Array(expected.shape), out_kind);
  out.assign(upload<T>(a, a_kind) - upload<T>(b, b_kind));
  expect_equal(out, expected);
  expect_guards_intact(out);
}

template <class... T>
void check_lengths_and_views() {
  for (const auto check : {&check_difference<T>...}) {
    for (const std::int64_t length : sweep_lengths()) {
      check({length}, {length}, ViewKind::fresh, ViewKind::fresh, ViewKind::fresh);
    }
    for (const ViewKind kind : sweep_views()) {
      for (const Shape& shape : {Shape{5, 37}, Shape{70, 68}}) {
        check(shape, shape, kind, kind, kind);
      }
    }
  }
}

TYPED_TEST(Expression, FloatsOfEveryLengthAndView) { check_lengths_and_views<float, f16, bf16>(); }

TYPED_TEST(Expression, IntegersOfEveryLengthAndView) {
  check_lengths_and_views<std::int32_t, std::int64_t, std::uint8_t>();
}

TYPED_TEST(Expression, EachOperandMayBeAnyView) {
  const Shape shape{3, 6, 44};
  for (const ViewKind kind : sweep_views()) {
    for (const auto check : {&check_difference<float>, &check_difference<f16>}) {
      check(shape, shape, kind, ViewKind::fresh, ViewKind::fresh);
      check(shape, shape, ViewKind::fresh, kind, ViewKind::fresh);
      check(shape, shape, ViewKind::fresh, ViewKind::fresh, kind);
    }
  }
}

TYPED_TEST(Expression, CrosswiseOperandsFillEveryKindOfTile) {
  for (const Shape& shape : {Shape{70, 301}, Shape{601, 18}, Shape{5, 1100}, Shape{1030, 1100}}) {
    check_difference<float>(shape, shape, ViewKind::transposed);
    check_difference<f16>(shape, shape, ViewKind::transposed, ViewKind::transposed);
  }
}

TYPED_TEST(Expression, Broadcasts) {
  check_difference<float>({}, {});
  check_difference<float>({}, {37});
  check_difference<float>({9, 37}, {37});
  check_difference<float>({9, 1}, {9, 36});
  check_difference<float>({300, 1}, {1, 301});
  check_difference<float>({1000, 3}, {3});
  check_difference<float>({2, 1, 4, 1, 3, 1}, {3, 1, 5, 1, 7});
  check_difference<bf16>({4, 1, 20}, {5, 1}, ViewKind::offset_3, ViewKind::strided);
}

TYPED_TEST(Expression, SixAxesThatDoNotMerge) {
  const Shape shape{2, 3, 4, 3, 2, 5};
  check_difference<float>(shape, shape, ViewKind::transposed, ViewKind::padded, ViewKind::strided);
}

TYPED_TEST(Expression, ManyPositionsOnEachAxis) {
  for (const Shape& shape : {Shape{many, 2, 3}, Shape{2, many, 3}, Shape{3, 2, many}}) {
    check_difference<float>(shape, shape, ViewKind::transposed, ViewKind::padded);
  }
}

TYPED_TEST(Expression, EmptyTensorsLaunchNothing) {
  check_difference<float>({0}, {0});
  check_difference<float>({3, 0, 5}, {1, 5});
  const auto none = upload(Array({4, 0}));
  EXPECT_TRUE(work_of([&] { tk::eval(none - none); }).launches.empty());
}

TYPED_TEST(Expression, IsOneLaunchWithNoTemporaries) {
  const Array a = uniform({33, 129}, 1);
  const Array b = uniform({129}, 2);
  const Array c = uniform({33, 1}, 3, -5, 5);
  const auto x = upload(a, ViewKind::transposed);
  const auto y = upload(b, ViewKind::offset_1);
  const auto z = upload(c);
  TestTensor<> result;
  const Work work = work_of([&] { result = x * y + tk::silu(z) * x - 0.5 * x; });
  EXPECT_EQ(work.launches.size(), 1U);
  EXPECT_EQ(work.bytes, a.values.size() * sizeof(float));
  expect_close(result, generate(a.shape, [&](std::int64_t i) {
                 const double gate = c[i / 129] * reference::sigmoid(c[i / 129]);
                 return a[i] * b[i % 129] + gate * a[i] - 0.5 * a[i];
               }));
}

auto built_from_locals() {
  const auto x = tk::tensor(device(), {1.0F, 2.0F, 3.0F});
  const float c = 2;
  return (x + 1) * c;
}

TYPED_TEST(Expression, OutlivesItsOperands) {
  const auto e = built_from_locals();
  const auto reuses_freed_memory = tk::zeros(device(), {3});
  expect_equal(e, list({4, 6, 8}));
}

TYPED_TEST(Expression, ReadsItsOperandsWhenEvaluated) {
  auto x = upload(list({1, 2}));
  const auto e = x + 1;
  x.copy_from({5, 6});
  x = upload(list({0, 0}));
  expect_equal(e, list({6, 7}));
}

TYPED_TEST(Expression, HalvesAreRoundedOnceUnlessCast) {
  // 257 is not a bf16, and 1.001 would become 1.
  const auto x = upload<bf16>(list({256}));
  expect_equal((x + 1) - x, list({1}));
  expect_equal(tk::cast<bf16>(x + 1) - x, list({0}));
  expect_close((x + 0.001) - x, list({0.001}), {.of_largest = 0.02});
}

TYPED_TEST(Expression, ScalarsStandOnEitherSide) {
  const auto x = upload(list({1, 2, 4}));
  expect_equal((10 - x) + 8.0 / x + x / 2U + f16(2) * x, list({19.5, 17, 18}));
}

TYPED_TEST(Expression, WhereMixesTensorsAndScalars) {
  const auto x = upload(list({-1, 0, 2, not_a_number}));
  const auto rows = upload(Array({2, 1}, {10, 20}));
  expect_equal(tk::where(x > 0, rows, -inf),
               Array({2, 4}, {-inf, -inf, 10, -inf, -inf, -inf, 20, -inf}));
  expect_equal(tk::where(x, 3, 4), list({3, 4, 3, 3}));
}

TYPED_TEST(Expression, CompoundAssignmentWritesInPlace) {
  const auto x = guarded(Array({2, 2}, {1, 2, 3, 4}), ViewKind::padded);
  const auto y = upload(list({2, 4}));
  EXPECT_EQ(work_of([&] { x += y; }).bytes, 0U);
  x *= y;
  x -= y;
  x /= y;
  expect_equal(x, Array({2, 2}, {2, 5, 4, 7}));
  expect_guards_intact(x);
}

TYPED_TEST(Expression, OverlappingAssignActsAsIfCopiedFirst) {
  const auto a = upload(list({1, 2, 3, 4}));
  a.slice(0, 1, 4).assign(a.slice(0, 0, 3));
  expect_equal(a, list({1, 1, 2, 3}));

  const Array square({2, 2}, {1, 2, 3, 4});
  const auto b = upload(square);
  b.assign(b.transpose(0, 1));
  expect_equal(b, Array({2, 2}, {1, 3, 2, 4}));

  const auto c = upload(square);
  c -= c.slice(0, 0, 1);
  expect_equal(c, Array({2, 2}, {0, 0, 2, 2}));
}

TYPED_TEST(Expression, LargeOverlappingAssignActsAsIfCopiedFirst) {
  const Array values = uniform({300, 300}, 1);
  const auto x = upload(values);
  x -= x.transpose(0, 1);
  expect_close(x, generate(values.shape, [&](std::int64_t i) {
                 return values[i] - values.at({i % 300, i / 300});
               }));
}

struct LeakyRelu {
  static constexpr std::string_view name = "leaky_relu";
  static constexpr tk::Domain domain = tk::Domain::real;
  static constexpr tk::Value apply(tk::Value x, tk::Value slope) {
    return tk::where(x > 0, x, x * slope);
  }
};

TYPED_TEST(Expression, AUsersOpIsOneDefinition) {
  const auto x = upload(list({-4, 0, 3}));
  TestTensor<> y;
  const Work work = work_of([&] { y = tk::apply<LeakyRelu>(x + 1, 0.25); });
  EXPECT_EQ(work.launches, std::vector<std::string>{"leaky_relu"});
  expect_equal(y, list({-0.75, 1, 4}));
  expect_error({"leaky_relu", "[3]", "[2]"}, [&] { tk::apply<LeakyRelu>(x, upload(Array({2}))); });
}

TYPED_TEST(Expression, TooManyTensorsAreSplitWithoutRounding) {
  const auto big = upload<bf16>(list({256, 512}));
  const auto one = upload<bf16>(list({1, 1}));
  const auto eight = one + one + one + one + one + one + one + one;
  TestTensor<bf16> y;
  // Neither 265 nor 521 is a bf16.
  const Work work = work_of([&] { y = (big + one + eight) - (big + eight); });
  EXPECT_GT(work.launches.size(), 1U);
  expect_equal(y, list({1, 1}));
}

/// Takes more than half of a Program.
struct Chain {
  static constexpr std::string_view name = "chain";
  static constexpr tk::Domain domain = tk::Domain::real;
  static constexpr tk::Value apply(tk::Value x) {
    for (int step = 0; step < 70; ++step) x = x + 1;
    return x;
  }
};

TYPED_TEST(Expression, TooManyInstructionsAreSplit) {
  const auto x = upload(list({1, 2, 3}));
  const Work work = work_of([&] { x.assign(tk::apply<Chain>(tk::apply<Chain>(x))); });
  EXPECT_EQ(work.launches.size(), 2U);
  expect_equal(x, list({141, 142, 143}));
}

TYPED_TEST(Expression, ErrorsNameTheOpAndTheShapes) {
  const auto x = upload(Array({2, 3}, 7));
  const auto y = upload(Array({4}));
  expect_error({"subtract", "[2, 3]", "[4]"}, [&] { x - y; });
  expect_error({"assign", "[4]", "[2, 3]"}, [&] { x.assign(y); });
  expect_error({"assign", "[2, 3]", "[1, 3]"}, [&] { x.slice(0, 0, 1) += x; });
  expect_error({"assign", "repeats elements"}, [&] { y.broadcast_to({2, 4}).assign(1); });
  expect_equal(x, Array({2, 3}, 7));
}

}  // namespace expression_test
