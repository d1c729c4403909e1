#include "support/conv.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#include "support/backend.hpp"
#include "support/sizes.hpp"

namespace conv_test {
using namespace tensorkit::test;
TENSORKIT_TEST_SUITE(Conv);
TENSORKIT_TEST_SUITE(ConvTypes);  // Runs with every set of Vulkan features.

using Cases = std::vector<ConvCase>;
using Launches = std::vector<std::string>;

const ConvCase aligned{{2, 16, 9, 11}, {24, 16, 3, 3}, {.padding = 1}};
const ConvCase ragged{{2, 6, 7, 9}, {10, 3, 3, 2}, {.stride = {2, 1}, .padding = 1, .groups = 2}};
const ConvCase depthwise{{2, 19, 9, 13}, {19, 1, 3, 3}, {.padding = 1, .groups = 19}};

/// In f32; and in the other types and order, where that takes no pipelines or time is no object.
void expect_convolutions(const Cases& cases) {
  for (const ConvCase& c : cases) {
    expect_convolution<float>(c);
    if (!is_thorough()) continue;
    expect_convolution<f16>(c, false);
    expect_convolution<bf16>(c);
  }
}

TYPED_TEST(Conv, GivesKnownValues) {
  const auto x = upload({{1, 1, 3, 3}, {1, 2, 3, 4, 5, 6, 7, 8, 9}});
  const auto w = upload({{1, 1, 2, 2}, {1, 10, 100, 1000}});
  expect_equal(tk::conv2d(x, w), {{1, 1, 2, 2}, {5421, 6532, 8754, 9865}});
  expect_equal(tk::conv2d(x, w, upload(list({-1})), {.stride = 2, .padding = 1}),
               {{1, 1, 2, 2}, {999, 3199, 7039, 9864}});
  expect_equal(tk::conv2d(x, w, {.dilation = {2, 1}}), {{1, 1, 1, 2}, {8721, 9832}});
  const auto dy = upload({{1, 1, 2, 2}, {1, 0, 0, 2}});
  expect_equal(tk::conv2d_back(dy, w, x.shape()),
               {{1, 1, 3, 3}, {1, 10, 0, 100, 1002, 20, 0, 200, 2000}});
  expect_equal(tk::conv2d_weight_back(dy, x, w.shape()), {{1, 1, 2, 2}, {11, 14, 20, 23}});
}

TYPED_TEST(ConvTypes, AllWorkInBothOrders) {
  for (const bool channels_last : {true, false}) {
    const ConvCase& c = channels_last ? aligned : ragged;
    expect_convolution<float>(c, channels_last);
    expect_convolution<f16>(c, channels_last);
    expect_convolution<bf16>(c, channels_last);
  }
}

TYPED_TEST(Conv, TakesSizesPastTheEdgesOfTiles) {
  expect_convolutions({{{1, 1, 1, 1}, {1, 1, 1, 1}},
                       {{1, 3, 19, 17}, {17, 3, 7, 7}, {.stride = 2, .padding = 3}},
                       {{3, 65, 10, 9}, {49, 65, 3, 3}, {.padding = 1}},
                       {{1, 8, 3, 3}, {392, 8, 3, 3}, {.padding = 1}},
                       {{1, 520, 4, 4}, {3, 520, 3, 3}, {.padding = 1}},
                       {{2, 4, 48, 50}, {4, 4, 3, 3}, {.padding = 1}}});
}

TYPED_TEST(Conv, TakesEveryWayOfMovingTheWindow) {
  const Shape x{2, 8, 9, 10};
  expect_convolutions({{x, {8, 8, 1, 1}},
                       {x, {8, 8, 1, 1}, {.stride = 2}},
                       {x, {8, 8, 1, 1}, {.padding = {2, 0}}},
                       {x, {8, 8, 9, 10}},
                       {x, {8, 8, 2, 3}, {.stride = {4, 3}, .padding = {3, 4}}},
                       {x, {8, 8, 3, 3}, {.stride = 2, .padding = 2, .dilation = 2}},
                       {x, {8, 8, 3, 4}, {.stride = {4, 2}, .padding = 5, .dilation = {6, 3}}},
                       {{1, 8, 1, 2}, {8, 8, 5, 5}, {.stride = 3, .padding = 2}}});
}

TYPED_TEST(Conv, TakesGroupsOfAnySize) {
  expect_convolutions({depthwise,
                       {{1, 32, 11, 14},
                        {32, 1, 3, 5},
                        {.stride = 2, .padding = {3, 2}, .dilation = {2, 1}, .groups = 32}},
                       {{2, 5, 6, 7}, {10, 1, 3, 3}, {.stride = 2, .padding = 1, .groups = 5}},
                       {{2, 6, 6, 7}, {6, 2, 2, 2}, {.groups = 3}},
                       {{3, 36, 6, 7}, {36, 2, 2, 3}, {.groups = 18}},
                       {{1, 20, 5, 12}, {20, 4, 3, 3}, {.padding = 1, .groups = 5}},
                       {{1, 24, 6, 7}, {24, 8, 3, 2}, {.padding = 1, .groups = 3}},
                       {{1, 24, 6, 7}, {48, 8, 3, 3}, {.padding = 1, .groups = 3}}});
  expect_convolution<float>({{1, 3, 50, 300}, {3, 1, 2, 2}, {.groups = 3}}, false);
}

TYPED_TEST(Conv, SumsLongDepthwiseFiltersAccurately) {
  const auto sum_of = [](std::int64_t taps, double value) {
    const tk::Shape filters{4, 1, 1, taps};
    return tk::conv2d(tk::full<float>(device(), {1, 4, 1, taps}, value),
                      tk::ones(device(), filters), {.groups = 4});
  };
  expect_close(sum_of(8000, 0.1), Array({1, 4, 1, 1}, 800));   // One run would lose two digits.
  expect_equal(sum_of(70000, 1), Array({1, 4, 1, 1}, 70000));  // Past a software driver's loops.
}

TYPED_TEST(Conv, TakesSeededShapes) {
  for (std::uint64_t seed = 0; seed < (is_thorough() ? 200U : 0U); ++seed) {
    std::int64_t draws = 0;
    const auto up_to = [&](int most) {
      return 1 + static_cast<int>(unit_random(seed, draws++) * most);
    };
    const tk::ConvOptions options{
        {up_to(4), up_to(4)}, {up_to(4) - 1, up_to(4) - 1}, {up_to(3), up_to(3)}, up_to(3)};
    const Shape w{options.groups * up_to(up_to(9)), up_to(up_to(9)), up_to(4), up_to(4)};
    const auto extent = [&](std::int64_t taps, std::int64_t dilation, std::int64_t padding) {
      return (std::max<std::int64_t>)((taps - 1) * dilation - 2 * padding, 0) + up_to(9);
    };
    const Shape x{up_to(2), options.groups * w[1],
                  extent(w[2], options.dilation.height, options.padding.height),
                  extent(w[3], options.dilation.width, options.padding.width)};
    TENSORKIT_TRACE("seed ", seed);
    expect_convolution<float>({x, w, options}, seed % 2 == 0);
  }
}

TYPED_TEST(Conv, ReadsAndAddsToEveryKindOfView) {
  for (const ViewKind kind : sweep_views()) {
    expect_convolution<float>(aligned, true, kind);
    if (!is_thorough()) continue;
    expect_convolution<f16>(aligned, false, kind);
    expect_convolution<f16>(depthwise, true, kind);
  }
}

TYPED_TEST(Conv, ReadsImagesThatRepeat) {
  const Array pixel = uniform({1, 8, 1, 1}, 1);
  const Array x = each(pixel, Array({2, 8, 4, 4}), std::plus());
  const auto w = upload(uniform({8, 8, 3, 3}, 2));
  expect_equal(tk::conv2d(upload(pixel).broadcast_to(x.shape), w, {.padding = 1}),
               download(tk::conv2d(upload(x), w, {.padding = 1})));
}

TYPED_TEST(Conv, AddsAnF32BiasBeforeRounding) {
  for (const ConvCase& c : {aligned, depthwise}) {
    const ConvReference r(c, DType::f16);
    const Array bias = uniform({c.w[0], 1, 1}, 7, -4, 4);
    expect_close(tk::conv2d(upload_channels_last<f16>(r.x), upload_channels_last<f16>(r.w),
                            upload(list(bias.values)), c.options),
                 each(r.y, bias, std::plus()));
  }
}

TYPED_TEST(Conv, KeepsTheOrderOfItsImagesAndCopiesNoneThatIsChannelsLast) {
  const ConvReference r(aligned, DType::f32);
  const auto& [x_shape, w_shape, options] = aligned;
  const auto x = upload_channels_last(r.x);
  const auto w = upload_channels_last(r.w);
  const auto dy = upload_channels_last(r.dy);
  EXPECT_TRUE(tk::conv2d(upload(r.x), w, options).is_contiguous());
  EXPECT_EQ(tk::conv2d(x, upload(r.w), options).strides(), dy.strides());
  EXPECT_EQ(tk::conv2d(x + x, w, options).strides(), dy.strides());
  EXPECT_EQ(tk::conv2d_back(dy, w, x_shape, options).strides(), x.strides());
  EXPECT_EQ(tk::conv2d_weight_back(dy, x, w_shape, options).strides(), w.strides());
  EXPECT_EQ(work_of([&] { tk::conv2d(x, w, aligned.options); }).launches, Launches{"conv2d"});
  EXPECT_EQ(work_of([&] { tk::conv2d(x + x, w, aligned.options); }).launches.size(), 2U);
  EXPECT_EQ(work_of([&] { tk::conv2d(x.slice(3, 2, 9), w); }).launches, Launches{"conv2d"});
}

TYPED_TEST(Conv, TakesEmptyOperands) {
  for (const ConvCase& c : Cases{{{0, 4, 5, 5}, {4, 4, 3, 3}},
                                 {{2, 0, 5, 5}, {4, 0, 3, 3}},
                                 {{2, 4, 5, 5}, {0, 4, 3, 3}},
                                 {{2, 4, 0, 5}, {4, 4, 2, 3}, {.padding = 1}},
                                 {{0, 4, 5, 5}, {4, 1, 3, 3}, {.groups = 4}},
                                 {{1, 4, 5, 0}, {4, 1, 1, 1}, {.padding = 1, .groups = 4}}}) {
    expect_convolution<float>(c, false);
  }
}

TYPED_TEST(Conv, TakesMoreThan65535OnEachAxis) {
  expect_convolution<float>({{many, 1, 1, 4}, {2, 1, 1, 4}});
  if (!is_thorough()) return;
  expect_convolution<float>({{1, 1, many, 1}, {2, 1, 3, 1}});
  expect_convolution<float>({{1, 1, 1, many}, {2, 1, 1, 3}});
  expect_convolution<float>({{1, many, 1, 9}, {1, many, 1, 2}});
  expect_convolution<float>({{1, 1, 1, 9}, {many, 1, 1, 2}});
  expect_convolution<float>({{1, many, 1, 2}, {many, 1, 1, 2}, {.groups = many}});
}

TYPED_TEST(Conv, CutsWhatIsTooLargeForOneLaunch) {
  namespace detail = tk::detail;
  const ConvCase c{{2, 4, 23, 8}, {4, 4, 3, 3}, {.stride = {2, 1}, .padding = {5, 1}}};
  const ConvReference r(c, DType::f32);
  const auto x = upload_channels_last(r.x);
  const auto y = upload_channels_last(Array(r.y.shape));
  const auto dw = upload_channels_last(Array(c.w, not_a_number));
  const auto multiply = [&](detail::ConvKernels kernels, std::int64_t limit, const TestTensor<>& w,
                            const TestTensor<>& image, detail::Access access) {
    kernels.span_limit = limit;
    const detail::ConvShape<> shape("conv2d", c.x, c.w, c.options);
    detail::ConvLauncher<>("conv2d", kernels)
        .multiply(detail::in_groups("conv2d", shape, x.view(), w.view(), image.view(), {}, access));
  };
  const detail::ConvKernels forward = detail::conv_kernels<float, TestDevice, false>;
  const auto w = upload_channels_last(r.w);
  EXPECT_GT(work_of([&] { multiply(forward, 1000, w, y, detail::Access::read); }).launches.size(),
            4U);
  expect_close(y, r.y);
  multiply(detail::conv_kernels<float, TestDevice, true>, 1000, dw, upload_channels_last(r.dy),
           detail::Access::write);
  expect_close(dw, r.dw);
  expect_error({"conv2d", "within 500 bytes"},
               [&] { multiply(forward, 500, w, y, detail::Access::read); });
}

TYPED_TEST(Conv, StoresNoPatches) {
  const bool full_size = is_real_gpu() || std::getenv("TENSORKIT_TEST_THOROUGH") != nullptr;
  const std::int64_t side = full_size ? 1024 : 16;
  const auto x = tk::full<f16>(device(), {1, 256, side, side}, 1);
  const auto w = tk::full<f16>(device(), {1, 256, 3, 3}, 1);
  TestTensor<f16> y;
  const Work work = work_of([&] { y = tk::conv2d(x, w, {.padding = 1}); });
  EXPECT_LT(work.bytes, 4 * sizeof(f16) * static_cast<std::size_t>(x.size()));
  const auto taps = [side](std::int64_t at) { return at == 0 || at == side - 1 ? 2.0 : 3.0; };
  expect_equal(y, generate({1, 1, side, side},
                           [&](std::int64_t i) { return 256 * taps(i / side) * taps(i % side); }));
}

TYPED_TEST(Conv, WritesResultsLargerThanTheCaches) {
  if (!TestDevice::is_host && !is_real_gpu())
    GTEST_SKIP() << "about the CPU's stores, and slow in software";
  const auto x = tk::randn(device(), {1, 32, 368, 368}, 1);
  const auto centre =
      upload(generate({32, 1, 3, 3}, [](std::int64_t i) { return i % 9 == 4 ? 1 : 0; }));
  EXPECT_EQ(tk::conv2d(x, centre, {.padding = 1, .groups = 32}).to_vector(), x.to_vector());
  const auto identity =
      upload(generate({32, 32, 1, 1}, [](std::int64_t i) { return i % 33 == 0 ? 1 : 0; }));
  EXPECT_EQ(tk::conv2d(x, identity).to_vector(), x.to_vector());
}

TYPED_TEST(Conv, ConfinesInfinityAndNanToTheirWindowsAndGroups) {
  for (const ConvCase& c : {ragged, depthwise}) {
    const ConvReference r(c, DType::f32);
    Array x = r.x;
    x.at({0, 2, 0, 8}) = inf;
    x.at({1, 3, 4, 0}) = not_a_number;
    const Array y = download(tk::conv2d(upload_channels_last(x), upload(r.w), c.options));
    const Array marks = each(x, [](double value) { return std::isfinite(value) ? 0 : 1; });
    const Array hits = download(tk::conv2d(upload(marks), upload(Array(c.w, 1)), c.options));
    expect_close(
        each(y, [](double value) { return std::isfinite(value) ? value : not_a_number; }),
        each(r.y, hits, [](double value, double hit) { return hit > 0 ? not_a_number : value; }));
  }
}

TYPED_TEST(Conv, GivesTheSameBitsEveryTimeAndAtAnyThreadCount) {
  for (const ConvCase& c : Cases{{{2, 40, 40, 30}, {56, 40, 3, 3}, {.padding = 1}},
                                 {{2, 40, 40, 30}, {40, 1, 3, 3}, {.padding = 1, .groups = 40}}}) {
    const Shape shape = TestDevice::is_host || is_real_gpu() ? c.x : Shape{1, 40, 6, 6};
    const Array x = uniform<bf16>(shape, 1);
    const Array w = uniform<bf16>(c.w, 2);
    const auto results_on = [&](const TestDevice& dev) {
      const auto images = upload<bf16>(x).to(dev);
      const auto y = tk::conv2d(images, upload<bf16>(w).to(dev), c.options);
      return std::vector{download(y), download(tk::conv2d_weight_back(y, images, c.w, c.options))};
    };
    const std::vector<Array> first = results_on(device());
    for ([[maybe_unused]] const int threads : {1, 2, 16}) {
#ifdef TENSORKIT_TEST_CPU
      const std::vector<Array> again = results_on(tk::Cpu{threads});
#else
      const std::vector<Array> again = results_on(device());
#endif
      expect_equal(again[0], first[0]);
      expect_equal(again[1], first[1]);
    }
  }
}

TYPED_TEST(Conv, AllowsTf32OnlyWhenAsked) {
  const Array x = uniform({1, 64, 8, 8}, 1);
  const auto centre = upload(generate(
      {64, 64, 3, 3}, [](std::int64_t i) { return i % 9 == 4 && i / 9 % 65 == 0 ? 1 : 0; }));
  expect_equal(tk::conv2d(upload(x), centre, {.padding = 1}), x);
  expect_close(tk::conv2d(upload(x), centre, {.padding = 1, .tf32 = true}), x,
               {.of_each = 0x1p-10});
}

TYPED_TEST(Conv, Replays) {
  const ConvReference r(ragged, DType::f32);
  const auto x = upload(Array(ragged.x));
  const auto w = upload(r.w);
  const auto dy = upload(r.dy);
  const auto total = upload(Array(ragged.w));
  TestTensor<> y;
  TestTensor<> dx;
  const tk::Graph graph = tk::record(device(), [&] {
    y = tk::conv2d(x, w, ragged.options);
    dx = tk::conv2d_back(dy, w, ragged.x, ragged.options);
    tk::conv2d_weight_back_add(total, dy, x, ragged.options);
  });
  x.assign(upload(r.x));
  graph.run();
  graph.run();
  expect_close(y, r.y);
  expect_close(dx, r.dx);
  expect_close(total, each(r.dw, r.dw, std::plus()));
}

TYPED_TEST(Conv, PassesGradientsToVars) {
  const ConvReference r(ragged, DType::f32);
  const tk::Var x = tk::param(upload(r.x));
  const tk::Var w = tk::param(upload(r.w));
  const tk::Var bias = tk::param(upload(r.bias));
  const tk::Var y = tk::conv2d(x, w, bias, ragged.options);
  expect_close(y.value(), r.biased);
  y.backward(upload(r.dy));
  Array dbias(r.bias.shape);
  for (std::int64_t i = 0; i < r.dy.size(); ++i) dbias[r.dy.position_of(i)[1]] += r.dy[i];
  expect_close(x.grad(), r.dx);
  expect_close(w.grad(), r.dw);
  expect_close(bias.grad(), dbias);

  // With its height and width exchanged, and a constant image.
  const tk::ConvOptions exchanged{.stride = {1, 2}, .padding = 1, .groups = 2};
  const tk::Var constant(upload(r.x).transpose(2, 3));
  tk::conv2d(constant, w.transpose(2, 3), exchanged).backward(upload(r.dy).transpose(2, 3));
  expect_close(w.grad(), each(r.dw, r.dw, std::plus()));

  const tk::Var stale = tk::conv2d(x, w, ragged.options);
  x.value().assign(0);
  expect_error({"conv2d", "overwritten"}, [&] { stale.backward(upload(r.dy)); });
}

TYPED_TEST(Conv, NamesWhatIsWrong) {
  const auto of = [](const Shape& shape) { return upload(Array(shape)); };
  const auto x = of({1, 4, 5, 5});
  const auto w = of({6, 4, 3, 3});
  expect_error({"conv2d", "[4, 5, 5]", "[N, C, H, W]"}, [&] { tk::conv2d(of({4, 5, 5}), w); });
  expect_error({"conv2d", "2 channels a group", "[6, 4, 3, 3]"},
               [&] { tk::conv2d(x, w, {.groups = 2}); });
  expect_error({"conv2d", "4 groups", "6 outputs"}, [&] { tk::conv2d(x, w, {.groups = 4}); });
  expect_error("groups is 0", [&] { tk::conv2d(x, w, {.groups = 0}); });
  expect_error("stride is 0", [&] { tk::conv2d(x, w, {.stride = {1, 0}}); });
  expect_error("padding is -1", [&] { tk::conv2d(x, w, {.padding = -1}); });
  expect_error("2^24", [&] { tk::conv2d(x, w, {.dilation = 1 << 25}); });
  expect_error("window is 0", [&] { tk::conv2d(x, of({6, 4, 0, 3})); });
  expect_error({"spans 7 pixels", "has 5"}, [&] { tk::conv2d(x, w, {.dilation = 3}); });
  expect_error({"bias", "[4]", "[6]"}, [&] { tk::conv2d(x, w, of({4})); });
  expect_error({"conv2d_back", "[1, 4, 5, 5]", "[1, 6, 3, 3]"},
               [&] { tk::conv2d_back(x, w, x.shape()); });
  expect_error({"conv2d_weight_back", "negative"},
               [&] { tk::conv2d_weight_back(x, x, {-6, 4, 3, 3}); });
  expect_error({"conv2d_weight_back_add", "repeats elements"}, [&] {
    tk::conv2d_weight_back_add(of({3}).broadcast_to(w.shape()), of({1, 6, 3, 3}), x);
  });
}

}  // namespace conv_test
