// Group norm, pooling and upsampling. op_reference_test.cpp holds the 16-bit types to these
// results.

#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "support/backend.hpp"
#include "support/reference_images.hpp"
#include "support/sizes.hpp"

namespace image_test {

using namespace tensorkit::test;
using reference::Windows;
using std::int64_t;
using tk::detail::ChannelOrder;

TENSORKIT_TEST_SUITE(GroupNorm);
TENSORKIT_TEST_SUITE(Pooling);

constexpr double eps = 1e-3;
constexpr auto silu = [](const auto& y) { return tk::silu(y); };

/// A kind of view, or with none, channels last.
using Placing = std::optional<ViewKind>;
constexpr Placing channels_last;
const std::vector<Placing> both_orders{ViewKind::fresh, channels_last};

std::vector<Placing> placings() {
  if (!is_thorough()) return both_orders;
  std::vector<Placing> all(view_kinds.begin(), view_kinds.end());
  all.push_back(channels_last);
  return all;
}

std::string_view name_of(Placing placing) {
  return placing ? to_string(*placing) : "channels last";
}

template <class T = float>
TestTensor<T> image(const Array& values, Placing placing) {
  if (placing) return upload<T>(values, *placing);
  return TestTensor<T>(place(device().context(), tk::dtype_of<T>, values,
                             packed_image(values.shape, ChannelOrder::last), poison_byte));
}

/// The values, and for the two usual placings the memory order too.
template <class T>
void expect_image(const TestTensor<T>& actual, const Array& expected, Placing placing,
                  Caller caller = Caller::current()) {
  expect_close(actual, expected, {}, caller);
  if (placing && placing != ViewKind::fresh) return;
  const ChannelOrder order = placing ? ChannelOrder::first : ChannelOrder::last;
  if (!actual.view().layout.same_walk(packed_image(expected.shape, order))) {
    report(caller, tk::detail::text("the strides are ", actual.strides()));
  }
}

template <class T = float>
void expect_group_norm(const Array& x, int64_t groups, Placing placing) {
  TENSORKIT_TRACE(tk::dtype_of<T>, x.shape, " in ", groups, " groups, ", name_of(placing));
  const Array normal = reference::group_norm(x, groups, eps);
  // It follows x in part, so that the terms of a parameter's gradient do not cancel.
  const Array dy = rounded(each(uniform(x.shape, 2, -2, 3), normal, std::plus()), tk::dtype_of<T>);
  const Array w = uniform<T>({x.shape[1]}, 3, 0.5, 1.5);
  const Array b = uniform<T>({x.shape[1]}, 4);
  const TestTensor<T> input = image<T>(x, placing);
  const TestTensor<T> weight = upload<T>(w, placing.value_or(ViewKind::fresh));
  const GuardedAllocations guards;
  expect_image(tk::group_norm(input, groups, weight, upload<T>(b), eps),
               reference::group_norm(x, groups, w, b, eps), placing);
  const auto [dx, dweight, dbias] =
      tk::group_norm_back(image<T>(dy, placing), input, groups, weight, eps);
  expect_image(dx, reference::group_norm_back(dy, x, groups, w, eps), placing);
  expect_close(dweight, reference::channel_sums(reference::product(dy, normal)));
  expect_close(dbias, reference::channel_sums(dy));
}

TYPED_TEST(GroupNorm, MatchesReferenceOnEveryView) {
  for (const Placing placing : placings()) {
    expect_group_norm(uniform({2, 12, 5, 8}, 1, -1, 3), 3, placing);
  }
  if (!is_thorough()) return;
  expect_group_norm<f16>(uniform<f16>({2, 12, 5, 8}, 1, -1, 3), 3, channels_last);
  expect_group_norm<bf16>(uniform<bf16>({2, 12, 5, 8}, 1, -1, 3), 3, ViewKind::fresh);
}

TYPED_TEST(GroupNorm, MatchesReferenceAtEveryRankAndSize) {
  expect_group_norm(uniform({2, 4, 16, 24}, 1), 2, channels_last);  // Three blocks of pixels.
  if (!is_thorough()) return;
  for (const Placing placing : both_orders) {
    for (const Shape& shape : std::vector<Shape>{{3, 8},
                                                 {2, 8, 1, 1},
                                                 {2, 8, 9, 1},
                                                 {1, 70, 3},
                                                 {2, 2, 2, 3, 2, 3},
                                                 {2, 4, 200, 200},
                                                 {1, 2, 40009}}) {
      for (const int64_t groups : {1, 2}) expect_group_norm(uniform(shape, 1), groups, placing);
    }
    expect_group_norm(uniform({2, 1, 7, 5}, 1), 1, placing);
  }
}

TYPED_TEST(GroupNorm, NeitherALargeMeanNorAnOutlierSwampsTheVariance) {
  Array outlier = uniform({2, 12, 5, 8}, 1);
  outlier[0] = 1e4;
  for (const Placing placing : both_orders) {
    expect_group_norm(uniform(outlier.shape, 1, 99999, 100001), 3, placing);
    expect_group_norm(outlier, 3, placing);
  }
}

TYPED_TEST(GroupNorm, WhatFollowsIsFusedInBothPasses) {
  const Array x = uniform({2, 12, 5, 8}, 1, -1, 3);
  const Array dy = uniform(x.shape, 2, 0, 2);
  const Array w = uniform({12}, 3, 0.5, 1.5);
  const Array b = uniform({12}, 4);
  const Array z = reference::group_norm(x, 3, w, b, eps);
  const auto gate = [](double value) { return 1 / (1 + std::exp(-value)); };
  const Array y = each(z, [&](double v) { return v * gate(v); });
  const Array dz =
      each(z, dy, [&](double v, double d) { return d * gate(v) * (1 + v - v * gate(v)); });
  for (const Placing placing : both_orders) {
    TENSORKIT_TRACE(name_of(placing));
    const TestTensor<> input = image(x, placing);
    const tk::Var weight = tk::param(upload(w));
    const tk::Var bias = tk::param(upload(b));
    const Work plain =
        work_of([&] { tk::group_norm(input, 3, weight.value(), bias.value(), eps); });
    const Work fused = work_of([&] {
      expect_image(tk::group_norm(input, 3, weight.value(), bias.value(), eps, silu), y, placing);
    });
    EXPECT_EQ(fused.bytes, plain.bytes);

    const tk::Var source = tk::param(input);
    const tk::Var result =
        tk::group_norm(tk::Var(input, source.edge()), 3, weight, bias, eps, silu);
    expect_image(result.value(), y, placing);
    result.backward(image(dy, placing));
    expect_close(source.grad(), reference::group_norm_back(dz, x, 3, w, eps));
    expect_close(weight.grad(),
                 reference::channel_sums(reference::product(dz, reference::group_norm(x, 3, eps))));
    expect_close(bias.grad(), reference::channel_sums(dz));
  }
}

TYPED_TEST(GroupNorm, NoPixelsGiveZeroParameterGradients) {
  const TestTensor<> weight = upload(Array({4}, 1));
  for (const Shape& shape : {Shape{0, 4, 3}, Shape{2, 4, 0}}) {
    const TestTensor<> x = upload(Array(shape));
    expect_equal(tk::group_norm(x, 2, weight, weight, eps), Array(shape));
    const auto [dx, dweight, dbias] = tk::group_norm_back(x, x, 2, weight, eps);
    expect_equal(dx, Array(shape));
    expect_equal(dweight, Array({4}));
    expect_equal(dbias, Array({4}));
  }
}

TYPED_TEST(GroupNorm, FaultsNameTheOpAndTheCause) {
  const TestTensor<> x = upload(Array({2, 4, 3}));
  const TestTensor<> three = upload(Array({3}));
  const TestTensor<> four = upload(Array({4}));
  expect_error({"group_norm", "[4]", "(N, C"}, [&] { tk::group_norm(four, 1, four, four, eps); });
  expect_error({"[2, 4, 3]", "3 equal groups"}, [&] { tk::group_norm(x, 3, four, four, eps); });
  expect_error("0 equal groups", [&] { tk::group_norm(x, 0, four, four, eps); });
  expect_error({"weight", "[3]", "[4]"}, [&] { tk::group_norm(x, 2, three, four, eps); });
  expect_error({"bias", "[3]", "[4]"}, [&] { tk::group_norm(x, 2, four, three, eps); });
  expect_error("eps is -1", [&] { tk::group_norm(x, 2, four, four, -1); });
  expect_error({"group_norm_back", "[3]"}, [&] { tk::group_norm_back(three, x, 2, four, eps); });
}

tk::HeightWidth pair(const tk::Dims& both) { return {both[0], both[1]}; }

/// Few values, so that many tie.
void expect_pooling(const Shape& shape, const Windows& windows, Placing placing) {
  TENSORKIT_TRACE(shape, " kernel ", windows.kernel, " stride ", windows.stride, " padding ",
                  windows.padding, ", ", name_of(placing));
  const tk::PoolOptions options{pair(windows.kernel), pair(windows.stride), pair(windows.padding)};
  const Array x = uniform(DType::i32, shape, 1, -9, -1);
  const Array dy = uniform(windows.pooled(shape), 2, 1, 2);
  const TestTensor<> input = image(x, placing);
  const TestTensor<> gradient = image(dy, placing);
  const GuardedAllocations guards;
  const reference::Pooled largest = reference::max_pool(x, dy, windows);
  const TestTensor<> y = tk::max_pool2d(input, options);
  expect_image(y, largest.y, placing);
  expect_image(tk::max_pool2d_back(gradient, input, y, options), largest.dx, placing);
  const reference::Pooled mean = reference::sum_pool(x, dy, windows, 1.0 * windows.kernel.count());
  expect_image(tk::avg_pool2d(input, options), mean.y, placing);
  expect_image(tk::avg_pool2d_back(gradient, shape, options), mean.dx, placing);
}

TYPED_TEST(Pooling, MatchesReferenceOnEveryView) {
  for (const Placing placing : placings()) {
    expect_pooling({2, 4, 6, 9}, {{2, 2}, {2, 2}, {0, 0}}, placing);
    if (!is_thorough()) continue;
    expect_pooling({2, 20, 8, 37}, {{3, 3}, {2, 2}, {1, 1}}, placing);
    expect_pooling({2, 3, 7, 19}, {{5, 4}, {1, 1}, {2, 1}}, placing);
  }
}

TYPED_TEST(Pooling, MatchesReferenceForEveryWindow) {
  expect_pooling({1, 4, 5, 5}, {{3, 4}, {1, 1}, {0, 0}}, channels_last);
  if (!is_thorough()) return;
  for (const Placing placing : both_orders) {
    for (const int64_t size : {1, 2, 3, 4, 7}) {
      for (const int64_t stride : {1, 2, 3, 5}) {
        for (int64_t padding = 0; padding <= size / 2; ++padding) {
          expect_pooling({2, 3, 9, 14}, {{size, size}, {stride, stride}, {padding, padding}},
                         placing);
          expect_pooling({1, 2, 11, 8}, {{size, 2}, {stride, 2}, {padding, 1}}, placing);
        }
      }
    }
    expect_pooling({2, 3, 30, 40}, {{30, 40}, {1, 1}, {0, 0}}, placing);
    expect_pooling({1, 3, 14, 40}, {{11, 10}, {2, 1}, {3, 4}}, placing);
    expect_pooling({2, 3, 1, 2}, {{3, 5}, {1, 1}, {1, 2}}, placing);
    expect_pooling({2, 17, 6, 7}, {{3, 3}, {2, 2}, {1, 1}}, placing);  // Many small planes.
  }
}

TYPED_TEST(Pooling, TheLastNaNOrElseTheFirstMaximumWins) {
  const double nan = not_a_number;
  const TestTensor<> x =
      upload({{1, 4, 2, 2}, {1, 3, 3, 2, nan, inf, nan, 0, -inf, -inf, -inf, -inf, 0, 1, 2, inf}});
  const TestTensor<> y = tk::max_pool2d(x, {.kernel = 2});
  expect_equal(y, {y.shape(), {3, nan, -inf, inf}});
  expect_equal(tk::max_pool2d_back(upload({y.shape(), {1, 2, 3, inf}}), x, y, {.kernel = 2}),
               {x.shape(), {0, 1, 0, 0, 0, 0, 2, 0, 3, 0, 0, 0, 0, 0, 0, inf}});
}

TYPED_TEST(Pooling, PaddingThatDwarfsTheImageTakesNoMemory) {
  const auto x = upload(Array({1, 4, 1, 1}, 3));
  expect_equal(tk::max_pool2d(x, {.kernel = 30001, .stride = 1, .padding = 15000}), download(x));
  EXPECT_LT(work_of([&] { tk::max_pool2d(x, {.kernel = 99, .stride = 1, .padding = 49}); }).bytes,
            1000U);
}

TYPED_TEST(Pooling, UpsamplingRepeatsPixelsAndItsGradientAddsThem) {
  for (const Placing placing : placings()) {
    for (const tk::Dims& scale : {tk::Dims{2, 2}, {1, 3}, {4, 7}}) {
      TENSORKIT_TRACE(scale, " ", name_of(placing));
      const Array x = uniform({2, 16, 3, 4}, 1);
      const Array dy = uniform({2, 16, 3 * scale[0], 4 * scale[1]}, 2);
      const auto [dx, y] = reference::sum_pool(dy, x, {scale, scale, {0, 0}}, 1);
      const GuardedAllocations guards;
      expect_image(tk::upsample_nearest(image(x, placing), pair(scale)), y, placing);
      expect_image(tk::upsample_nearest_back(image(dy, placing), pair(scale)), dx, placing);
      if (!is_thorough()) break;
    }
  }
}

TYPED_TEST(Pooling, ARecordedChainAgreesWithFiniteDifferences) {
  const Array x =
      generate({1, 4, 4, 4}, [](int64_t i) { return static_cast<double>(i * 37 % 64) / 16; });
  const Array dy = uniform({1, 4, 2, 2}, 2);
  const TestTensor<> w = upload(uniform({4}, 3, 0.5, 1.5));
  const auto chain = [&](const auto& input) {
    const auto pooled = tk::max_pool2d(tk::group_norm(input, 2, w, w, eps), {.kernel = 2});
    return tk::avg_pool2d(tk::upsample_nearest(pooled, 2), {.kernel = 2});
  };
  const tk::Var source = tk::param(upload(x));
  const TestTensor<> gradient = upload(dy);
  tk::record(device(), [&] { chain(source).backward(gradient); }).run();
  const auto loss = [&](const Array& at) { return dot(download(chain(upload(at))), dy); };
  expect_close(source.grad(), numeric_gradient(loss, x), {.of_largest = 3e-4});
}

TYPED_TEST(Pooling, EmptyImagesGiveEmptyResults) {
  const TestTensor<> x = upload(Array({0, 3, 4, 4}));
  const TestTensor<> y = tk::max_pool2d(x, {.kernel = 2});
  expect_equal(y, Array({0, 3, 2, 2}));
  expect_equal(tk::max_pool2d_back(y, x, y, {.kernel = 2}), Array(x.shape()));
  expect_equal(tk::upsample_nearest(upload(Array({2, 3, 0, 4})), 2), Array({2, 3, 0, 8}));
  expect_equal(tk::upsample_nearest_back(upload(Array({2, 3, 0, 4})), 2), Array({2, 3, 0, 2}));
}

TYPED_TEST(Pooling, FaultsNameTheOpAndTheCause) {
  const TestTensor<> x = upload(Array({1, 2, 4, 6}));
  expect_error({"max_pool2d", "[8, 6]", "(N, C, H, W)"},
               [&] { tk::max_pool2d(x.reshape({8, 6}), {.kernel = 2}); });
  expect_error("kernel is 0", [&] { tk::max_pool2d(x, {.kernel = 0}); });
  expect_error("stride is 0", [&] { tk::max_pool2d(x, {2, {1, 0}}); });
  expect_error("padding is -1", [&] { tk::max_pool2d(x, {2, 2, -1}); });
  expect_error({"avg_pool2d", "more than half"}, [&] { tk::avg_pool2d(x, {3, 1, 2}); });
  expect_error({"[5, 5]", "does not fit", "[1, 2, 4, 6]"}, [&] { tk::avg_pool2d(x, {5}); });
  expect_error({"max_pool2d_back", "[1, 2, 2, 3]"}, [&] { tk::max_pool2d_back(x, x, x, {2}); });
  expect_error({"avg_pool2d_back", "[1, 2, 2, 3]"},
               [&] { tk::avg_pool2d_back(x, x.shape(), {2}); });
  expect_error({"upsample_nearest", "scale is 0"}, [&] { tk::upsample_nearest(x, 0); });
  expect_error("above the limit", [&] {
    tk::upsample_nearest(x.reshape({1, 48, 1, 1}).broadcast_to({1024, 48, 1, 1}), 1 << 24);
  });
  expect_error({"upsample_nearest_back", "divide"}, [&] { tk::upsample_nearest_back(x, 4); });
}

}  // namespace image_test
