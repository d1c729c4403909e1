#include <cmath>
#include <cstdint>

#include "support/backend.hpp"
#include "support/reference_rows.hpp"
#include "support/sizes.hpp"

namespace softmax_test {

using namespace tensorkit::test;
using std::int64_t;

TENSORKIT_TEST_SUITE(Softmax);

/// Small probabilities are held to their own size too.
constexpr Tolerance of_each{.of_largest = 0, .of_each = 1e-5};

template <class T>
void expect_softmax(const Shape& shape, ViewKind kind) {
  TENSORKIT_TRACE(tk::dtype_of<T>, shape, " ", kind);
  const Array x = uniform<T>(shape, 1, -6, 6);
  const Array dy = uniform<T>(shape, 2);
  const Array y = rounded(reference::softmax(x), tk::dtype_of<T>);
  const GuardedAllocations guards;
  expect_close(tk::softmax(upload<T>(x, kind)), reference::softmax(x), of_each);
  expect_close(tk::softmax_back(upload<T>(dy, kind), upload<T>(y, kind), 0.5),
               reference::softmax_back(dy, y, 0.5));
}

template <class T>
void expect_log_softmax(const Shape& shape, ViewKind kind) {
  TENSORKIT_TRACE(tk::dtype_of<T>, shape, " ", kind);
  const Array x = uniform<T>(shape, 1, -6, 6);
  const Array dy = uniform<T>(shape, 2);
  const Array y = rounded(reference::log_softmax(x), tk::dtype_of<T>);
  const GuardedAllocations guards;
  expect_close(tk::log_softmax(upload<T>(x, kind)), reference::log_softmax(x));
  expect_close(tk::log_softmax_back(upload<T>(dy, kind), upload<T>(y, kind)),
               reference::log_softmax_back(dy, y));
}

template <class T, class Mask = T>
void expect_masked(const Shape& shape, const Shape& mask_shape, const tk::SoftmaxOptions& options,
                   ViewKind kind = ViewKind::fresh) {
  TENSORKIT_TRACE(tk::dtype_of<T>, shape, " mask ", mask_shape, " ", kind);
  const Array x = uniform<T>(shape, 1, -4, 4);
  const Array mask = each(uniform<Mask>(mask_shape, 2, -4, 4),
                          [](double value) { return value < -3 ? -inf : value; });
  const GuardedAllocations guards;
  expect_close(tk::softmax(upload<T>(x, kind), upload<Mask>(mask, kind), options),
               reference::softmax(x, mask, options), of_each);
}

TYPED_TEST(Softmax, MatchesReferenceOnEveryView) {
  for (const ViewKind kind : sweep_views()) {
    expect_softmax<float>({2, 3, 68}, kind);
    expect_softmax<f16>({2, 3, 68}, kind);
    expect_softmax<bf16>({2, 3, 68}, kind);
    expect_log_softmax<float>({5, 68}, kind);
    expect_masked<float>({2, 3, 5, 20}, {5, 20}, {.scale = 0.3}, kind);
  }
  for (const ViewKind kind : {ViewKind::fresh, ViewKind::offset_1}) {
    expect_log_softmax<f16>({5, 68}, kind);
    expect_log_softmax<bf16>({5, 68}, kind);
    expect_masked<f16>({2, 3, 5, 20}, {5, 20}, {.scale = 0.3}, kind);
    expect_masked<bf16, float>({2, 3, 5, 20}, {5, 20}, {.scale = 0.3}, kind);
  }
}

TYPED_TEST(Softmax, MatchesReferenceAtEveryWidth) {
  for (const int64_t width : sweep_lengths()) expect_softmax<float>({3, width}, ViewKind::fresh);
  expect_softmax<float>({200001}, ViewKind::fresh);
  expect_softmax<float>({many, 3}, ViewKind::fresh);
  expect_log_softmax<float>({2, many}, ViewKind::fresh);
  expect_masked<float>({2, many}, {many}, {.causal = true});
}

TYPED_TEST(Softmax, MasksBroadcastAndAreNotScaled) {
  for (const Shape& mask : {Shape{2, 3, 5, 20}, {2, 1, 1, 20}, {3, 5, 1}, {}}) {
    expect_masked<float>({2, 3, 5, 20}, mask, {.scale = -0.25});
  }
}

TYPED_TEST(Softmax, CausalRowsLineUpWithTheLastColumn) {
  const auto causal = [](const Shape& shape) {
    return tk::softmax(upload(Array(shape)), {.causal = true});
  };
  expect_close(causal({2, 4}), {{2, 4}, {1. / 3, 1. / 3, 1. / 3, 0, 0.25, 0.25, 0.25, 0.25}});
  expect_close(causal({3, 2}), {{3, 2}, {0, 0, 1, 0, 0.5, 0.5}});
  expect_close(causal({2}), list({0.5, 0.5}));
  for (const Shape& shape : {Shape{2, 3, 33, 33}, {2, 5, 70}, {9, 4}}) {
    const Array x = uniform(shape, 1, -4, 4);
    const tk::SoftmaxOptions options{.scale = 0.7, .causal = true};
    expect_close(tk::softmax(upload(x), options), reference::softmax(x, single(0), options),
                 of_each);
    expect_masked<float>(shape, {shape.back()}, options);
  }
}

TYPED_TEST(Softmax, AlibiGivesEachHeadItsSlope) {
  const Array y =
      download(tk::softmax(upload(Array({6, 1, 2})), upload(list({0, 1})), {.max_bias = 8}));
  const Array slopes = generate({6}, [&](int64_t h) { return std::log(y[2 * h + 1] / y[2 * h]); });
  expect_close(slopes, list({0x1p-2, 0x1p-4, 0x1p-6, 0x1p-8, 0x1p-1, 0x1p-3}));
  for (const int64_t heads : {1, 8, 13}) {
    expect_masked<float>({2, heads, 4, 12}, {4, 12}, {.scale = 0.1, .max_bias = 8, .causal = true});
  }
}

TYPED_TEST(Softmax, AFullyMaskedRowGivesZerosAndNoGradient) {
  const TestTensor<> x = upload({{2, 2}, {-inf, -inf, 3, 3}});
  const TestTensor<> dy = upload({{2, 2}, {1, 2, 1, 0}});
  expect_close(tk::softmax(x), {{2, 2}, {0, 0, 0.5, 0.5}});
  expect_close(tk::softmax(upload(Array({2, 2})), x), {{2, 2}, {0, 0, 0.5, 0.5}});
  expect_close(tk::softmax_back(dy, tk::softmax(x)), {{2, 2}, {0, 0, 0.25, -0.25}});
  expect_close(tk::log_softmax(x), {{2, 2}, {-inf, -inf, std::log(0.5), std::log(0.5)}});
  expect_close(tk::log_softmax_back(dy, tk::log_softmax(x)), {{2, 2}, {0, 0, 0.5, -0.5}});
}

TYPED_TEST(Softmax, ALongRunOfMinusInfinityDoesNotSpoilTheMaximum) {
  for (const int64_t width : {int64_t{4097}, many}) {
    Array x({width}, -inf);
    Array expected({width});
    x[width - 1] = 0;
    expected[width - 1] = 1;
    expect_equal(tk::softmax(upload(x)), expected);
  }
}

TYPED_TEST(Softmax, HugeValuesDoNotOverflowAndNotANumberStaysInItsRow) {
  const double nan = not_a_number;
  const TestTensor<> x = upload({{4, 2}, {1e30, 1e30, -1000, -1200, nan, 1, -inf, nan}});
  expect_close(tk::softmax(x), {{4, 2}, {0.5, 0.5, 1, 0, nan, nan, nan, nan}});
  expect_close(tk::log_softmax(x),
               {{4, 2}, {std::log(0.5), std::log(0.5), 0, -200, nan, nan, nan, nan}});
}

TYPED_TEST(Softmax, BackIsRightWhenARecordingReusesItsInputs) {
  const TestTensor<> dy = upload(list({1, 0}));
  const TestTensor<> y = upload(list({0.25, 0.75}));
  expect_close(tk::softmax_back(dy, y), list({0.1875, -0.1875}));
  const TestTensor<> dx = upload(Array({2}));
  tk::record(device(), [&] { dx.assign(tk::softmax_back(dy.clone(), y.clone())); }).run();
  expect_close(dx, list({0.1875, -0.1875}));
}

TYPED_TEST(Softmax, BackAgreesWithFiniteDifferences) {
  const Array x = uniform({3, 2, 5}, 1, -2, 2);
  const Array dy = uniform(x.shape, 2);
  const TestTensor<> mask = upload(uniform({2, 5}, 3));
  const auto forward = [&](const Array& at) {
    return tk::softmax(upload(at), mask, {.scale = 0.7, .max_bias = 4, .causal = true});
  };
  const auto loss = [&](const Array& at) { return dot(download(forward(at)), dy); };
  expect_close(tk::softmax_back(upload(dy), forward(x), 0.7), numeric_gradient(loss, x),
               {.of_largest = 3e-4});

  const auto log_loss = [&](const Array& at) {
    return dot(download(tk::log_softmax(upload(at))), dy);
  };
  expect_close(tk::log_softmax_back(upload(dy), tk::log_softmax(upload(x))),
               numeric_gradient(log_loss, x), {.of_largest = 3e-4});
}

TYPED_TEST(Softmax, AnExpressionIsFusedIn) {
  const Array values = uniform({4, 9}, 1);
  const TestTensor<> x = upload(values);
  TestTensor<> y;
  EXPECT_EQ(work_of([&] { y = tk::softmax(x + x); }).launches.size(), 1U);
  expect_close(y, reference::softmax(values, values));
}

TYPED_TEST(Softmax, EmptyTensorsWork) {
  for (const Shape& shape : {Shape{0, 2, 3}, {2, 0, 3}, {2, 3, 0}}) {
    const TestTensor<> x = upload(Array(shape));
    expect_equal(tk::softmax(x), Array(shape));
    expect_equal(tk::softmax(x, x, {.max_bias = 8, .causal = true}), Array(shape));
    expect_equal(tk::log_softmax_back(x, x), Array(shape));
  }
}

TYPED_TEST(Softmax, FaultsNameTheOpAndTheCause) {
  const TestTensor<> x = upload(Array({2, 3}));
  const TestTensor<> other = upload(Array({2, 4}));
  expect_error({"softmax", "no last axis"}, [&] { tk::softmax(upload(single(1))); });
  expect_error({"softmax", "[2, 4]", "[2, 3]"}, [&] { tk::softmax(x, other); });
  expect_error({"softmax", "[5, 2, 3]", "[2, 3]"},
               [&] { tk::softmax(x, x.broadcast_to({5, 2, 3})); });
  expect_error({"softmax", "needs a mask"}, [&] { tk::softmax(x, {.max_bias = 8}); });
  expect_error({"softmax", "heads", "[2, 3]"}, [&] { tk::softmax(x, x, {.max_bias = 8}); });
  expect_error({"softmax", "max_bias is nan"},
               [&] { tk::softmax(x, x, {.max_bias = not_a_number}); });
  expect_error({"softmax_back", "[2, 4]", "[2, 3]"}, [&] { tk::softmax_back(other, x); });
  expect_error({"log_softmax_back", "[2, 4]", "[2, 3]"}, [&] { tk::log_softmax_back(other, x); });
}

}  // namespace softmax_test
