#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "support/backend.hpp"
#include "support/matmul.hpp"
#include "support/sizes.hpp"

// The conformance tests are too small to be given every tiling, so these name each one, and hold
// both kernels to kernels/conv.hpp.

namespace conv_tiling_test {
using namespace tensorkit::test;
namespace detail = tk::detail;
namespace convolution = tk::vulkan::convolution;
namespace vk_product = tk::vulkan::product;
using vk_product::Plan;
using vk_product::Tiling;

constexpr std::int64_t images = 2;
constexpr std::int64_t groups = 2;

struct Case {
  detail::ConvParameters window;
  std::int64_t channels;
  std::int64_t outputs;
  /// If above 1, x and y are every so many columns and rows of larger images.
  std::int64_t spacing;

  std::int64_t pixels() const { return images * window.down.output * window.across.output; }
  std::int64_t terms() const { return window.down.taps * window.across.taps * channels; }
  Shape x() const { return {images, window.down.input, window.across.input, groups * channels}; }
  Shape w() const { return {groups * outputs, window.down.taps, window.across.taps, channels}; }
  Shape y() const { return {images, window.down.output, window.across.output, groups * outputs}; }
};

/// Calls `visit` with the positions in x, w and y of each product in the sums.
void for_each_product(const Case& c,
                      const std::function<void(std::int64_t, std::int64_t, std::int64_t)>& visit) {
  const auto& [down, across, has_bias, tf32] = c.window;
  for (std::int64_t y = 0; y < c.y().count(); ++y) {
    const std::int64_t output = y % (groups * c.outputs);
    const std::int64_t pixel = y / (groups * c.outputs);
    const std::int64_t image = pixel / (down.output * across.output);
    for (std::int64_t tap = 0; tap < down.taps * across.taps; ++tap) {
      const std::int64_t row = down.source(pixel / across.output % down.output, tap / across.taps);
      const std::int64_t column = across.source(pixel % across.output, tap % across.taps);
      if (row < 0 || row >= down.input || column < 0 || column >= across.input) continue;
      const std::int64_t source = (image * down.input + row) * across.input + column;
      for (std::int64_t channel = 0; channel < c.channels; ++channel) {
        visit((source * groups + output / c.outputs) * c.channels + channel,
              output * c.terms() + tap * c.channels + channel, y);
      }
    }
  }
}

template <tk::FloatElement T>
TestTensor<T> spaced(const Array& values, std::int64_t spacing, std::byte between) {
  const Shape& shape = values.shape;
  detail::Layout layout = detail::Layout::contiguous(shape);
  layout.strides[2] *= spacing;
  layout.strides[1] *= spacing * spacing;
  layout.strides[0] *= spacing * spacing * spacing;
  return TestTensor<T>(place(device().context(), tk::dtype_of<T>, values, layout, between));
}

void run(vk_product::Product (*describe)(const detail::Launch&), const Plan& plan,
         const detail::ConvParameters& window, std::vector<detail::Operand> operands) {
  static constexpr detail::Kernel kernel{};
  detail::Launch launch{"conv2d", &kernel, &device().context(), operands, {}, bytes_of(window)};
  const vk_product::Product product = describe(launch);
  const auto scratch =
      tk::empty<std::uint8_t>(device(), {vk_product::scratch_bytes(product.extents, plan) + 1});
  operands.push_back(scratch.view().operand(detail::Access::scratch));
  launch.operands = operands;
  vk_product::run(device().context(), launch, product, plan);
}

template <tk::FloatElement T>
void expect_both_products(const Plan& plan, const Case& c) {
  TENSORKIT_TRACE(tk::dtype_of<T>, " tiles of ", plan.tiling.m, " x ", plan.tiling.n, " on ", c.x(),
                  " and ", c.w());
  const Array x = uniform<T>(c.x(), 1);
  const Array w = uniform<T>(c.w(), 2);
  const Array dy = uniform<T>(c.y(), 3);
  const Array bias = uniform({groups * c.outputs}, 4);
  Array y = each(Array(c.y()), bias, std::plus());
  Array dw = uniform(c.w(), 5);
  const auto x_there = spaced<T>(x, c.spacing, poison_byte);
  const auto y_there = spaced<T>(dy, c.spacing, guard_byte);
  const auto dw_there = guarded(dw);
  for_each_product(c, [&](std::int64_t in_x, std::int64_t in_w, std::int64_t in_y) {
    y[in_y] += x[in_x] * w[in_w];
    dw[in_w] += x[in_x] * dy[in_y];
  });

  const GuardedAllocations guards;
  detail::ConvParameters biased = c.window;
  biased.has_bias = true;
  run(convolution::forward_product, plan, biased,
      {x_there.view().operand(), upload<T>(w).view().operand(),
       y_there.view().operand(detail::Access::write), upload(bias).view().operand()});
  expect_close(y_there, y);
  expect_guards_intact(y_there);
  run(convolution::weight_gradient_product, plan, c.window,
      {x_there.view().operand(), dw_there.view().operand(detail::Access::update),
       upload<T>(dy).view().operand()});
  expect_close(dw_there, dw);
  expect_guards_intact(dw_there);
}

/// Each case compiles up to four pipelines.
bool is_affordable() { return is_thorough() || is_real_gpu(); }

template <tk::FloatElement T>
void expect_tilings(const std::vector<Tiling>& tilings) {
  // The extents of x and y, taps, stride, dilation and padding.
  constexpr detail::ConvAxis uneven_down{14, 9, 2, 2, 3, 4};
  constexpr detail::ConvAxis uneven_across{13, 11, 3, 1, 2, -1};
  for (const Tiling& tiling : tilings) {
    // Over every edge, in several pieces.
    expect_both_products<T>({tiling, tiling.k},
                            {{uneven_down, uneven_across}, 24, tiling.n + 8, 2});
    if (!is_affordable()) continue;
    expect_both_products<T>({tiling, 1024}, {{uneven_down, uneven_across}, 24, tiling.n + 8, 2});
    // In whole tiles and steps.
    expect_both_products<T>({tiling, 4096}, {{{8, 8, 3, 1, 1, 1}, {8, 8, 2, 1, 1, 1}}, 64, 384, 1});
  }
}

TEST(VulkanConv, EveryPlainTilingIsRight) {
  std::vector<Tiling> tilings = vk_product::plain_tilings(device().features(), false);
  if (!is_affordable()) tilings = {tilings.back()};
  expect_tilings<float>(tilings);
  if (is_affordable()) expect_tilings<bf16>(tilings);
}

TEST(VulkanConv, EveryCooperativeTilingIsRight) {
  const auto tilings = [](DType type) {
    return vk_product::cooperative_tilings(device().features(), type, device().is_software());
  };
  if (device().features().matrix_shapes.empty()) GTEST_SKIP() << "no cooperative matrices";
  ASSERT_FALSE(tilings(DType::f16).empty());
  expect_tilings<f16>(tilings(DType::f16));
  expect_tilings<bf16>(tilings(DType::bf16));
}

TEST(VulkanConv, ASumTooLongForASoftwareDriverIsRefused) {
  if (!device().is_software()) GTEST_SKIP() << "only a software driver cuts loops short";
  constexpr std::int64_t pixels = 1 << 19;
  const auto x = tk::empty<float>(device(), {1, 1, pixels, 4});
  const auto dw = tk::empty<float>(device(), {4, 1, 1, 4});
  const Plan unsplit{vk_product::plain_tilings(device().features(), true).front(), pixels};
  expect_error({"conv2d", "the limit is 520000 terms"}, [&] {
    run(convolution::weight_gradient_product, unsplit, {{}, {pixels, pixels}},
        {x.view().operand(), dw.view().operand(detail::Access::write), x.view().operand()});
  });
}

}  // namespace conv_tiling_test
