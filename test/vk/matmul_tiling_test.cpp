#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "support/backend.hpp"
#include "support/matmul.hpp"

// The conformance tests are too small to be given every tiling, so these name each one.

namespace matmul_tiling_test {
using namespace tensorkit::test;
namespace detail = tk::detail;
namespace vk_product = tk::vulkan::product;
using vk_product::Plan;
using vk_product::Tiling;

const Plan* forced_plan = nullptr;

/// Adds a · b to `target` by the given plan.
template <tk::FloatElement T>
void add_product(const Plan& plan, const TestTensor<>& target, const TestTensor<T>& a,
                 const TestTensor<T>& b) {
  static constexpr detail::Kernel kernel{[](const detail::Launch& launch) {
    vk_product::run(device().context(), launch, vk_product::matmul_product(launch), *forced_plan);
  }};
  detail::MatmulKernels kernels = detail::matmul_kernels<T, TestDevice>;
  kernels.multiply = &kernel;
  kernels.scratch_bytes = [](const detail::Launch& launch) {
    return vk_product::scratch_bytes(vk_product::extents_of(detail::MatmulProblem(launch)),
                                     *forced_plan);
  };
  forced_plan = &plan;
  detail::submit_matmul(
      kernels, {"matmul_add", a.shape(), b.shape()},
      {"matmul_add", a.view(), b.view(), target.view(), detail::Access::update, nullptr, false});
}

template <tk::FloatElement T>
void expect_product(const Plan& plan, std::int64_t m, std::int64_t k, std::int64_t n,
                    bool by_columns) {
  TENSORKIT_TRACE(tk::dtype_of<T>, " tiles of ", plan.tiling.m, " x ", plan.tiling.n, " on ",
                  Shape{m, k, n});
  const Array a = uniform<T>({2, m, k}, 1);
  const Array b = uniform<T>({2, k, n}, 2);
  const Array old = uniform({2, m, n}, 3);
  const auto target = guarded(old);
  const GuardedAllocations guards;
  if (by_columns) {
    add_product(plan, target, upload_by_columns<T>(a), upload_by_columns<T>(b));
  } else {
    add_product(plan, target, upload<T>(a), upload<T>(b));
  }
  expect_close(target, each(old, matrix_product(a, b), std::plus()));
  expect_guards_intact(target);
}

/// In whole tiles and one piece; then over every edge, in three pieces.
template <tk::FloatElement T>
void expect_products(const std::vector<Tiling>& tilings) {
  for (const Tiling& tiling : tilings) {
    expect_product<T>({tiling, 2 * tiling.k}, 2 * tiling.m, 2 * tiling.k, tiling.n, false);
    expect_product<T>({tiling, 2 * tiling.k}, 2 * tiling.m + 8, 4 * tiling.k + 8, tiling.n + 8,
                      true);
  }
}

TEST(VulkanMatmul, EveryPlainTilingIsRight) {
  expect_products<float>(vk_product::plain_tilings(device().features(), false));
}

TEST(VulkanMatmul, EveryCooperativeTilingIsRight) {
  const auto tilings = [](DType type) {
    return vk_product::cooperative_tilings(device().features(), type, device().is_software());
  };
  if (device().features().matrix_shapes.empty()) GTEST_SKIP() << "no cooperative matrices";
  ASSERT_FALSE(tilings(DType::f16).empty());
  expect_products<f16>(tilings(DType::f16));
  expect_products<bf16>(tilings(DType::bf16));
}

TEST(VulkanMatmul, TilingsFollowWhatTheDeviceReports) {
  tk::vulkan::Features features;
  EXPECT_EQ(vk_product::plain_tilings(features, false).front().m, 64U);
  EXPECT_TRUE(vk_product::cooperative_tilings(features, DType::f16, false).empty());

  features.subgroup_size = 64;
  features.max_group = 256;
  features.shared_bytes = 32768;
  features.matrix_shapes = {{16, 8, 8, DType::f16}, {16, 16, 16, DType::f16}};
  EXPECT_EQ(vk_product::plain_tilings(features, false).front().m, 128U);
  EXPECT_TRUE(vk_product::cooperative_tilings(features, DType::bf16, false).empty());
  const Tiling largest = vk_product::cooperative_tilings(features, DType::f16, false).front();
  EXPECT_EQ(Shape(largest.group, largest.m, largest.n, largest.k), Shape(256, 128, 128, 32));
}

}  // namespace matmul_tiling_test
