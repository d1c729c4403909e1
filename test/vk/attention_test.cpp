// What Vulkan's attention does beyond the conformance tests: its shaders, and its limit.

#include "support/attention.hpp"

#include <gtest/gtest.h>

#include <cstdint>

#include "support/backend.hpp"

namespace vulkan_attention_test {
using namespace tensorkit::test;
namespace attention = tk::vulkan::attention;
using attention::Method;

TEST(VulkanAttention, TilingsFollowWhatTheDeviceReports) {
  tk::vulkan::Features features;
  const auto method = [&](DType type, std::uint32_t width) {
    return attention::choose_tiling(features, type, width, false).method;
  };
  EXPECT_EQ(method(DType::f16, 64), Method::portable);
  features.subgroup_size = 32;
  features.matrix_shapes = {{16, 16, 16, DType::f16}};
  EXPECT_EQ(method(DType::f16, 64), Method::cooperative);
  EXPECT_EQ(method(DType::bf16, 64), Method::portable);
  features.shared_bytes = 49152;
  EXPECT_EQ(method(DType::f16, 128), Method::cooperative);
  EXPECT_EQ(method(DType::f16, 136), Method::portable);
  features.cooperative_matrix2 = true;
  EXPECT_EQ(method(DType::f16, 64), Method::converting);
  features.matrix_shapes = {{8, 8, 16, DType::f16}};
  EXPECT_EQ(method(DType::f16, 64), Method::cooperative) << "sums and factors differ in shape";
}

TEST(VulkanAttention, IsRightWithoutConversions) {
  if (!device().features().cooperative_matrix2) GTEST_SKIP() << "the conformance tests cover it";
  tk::VulkanOptions options = vulkan_options();
  options.features.cooperative_matrix2 = false;
  const tk::Vulkan plain(options);
  const AttentionInputs in(DType::f16, {2, 70, 90, 4, 2, 32}, {.causal = true});
  const auto put = [&](const Array& values) { return upload<f16>(values).to(plain); };
  const auto saved = tk::attention_forward(put(in.q), put(in.k), put(in.v), in.options);
  const auto [dq, dk, dv] =
      tk::attention_back(put(in.dy), put(in.q), put(in.k), put(in.v), saved, in.options);
  const AttentionReference expected(in);
  expect_close(saved.output, expected.y, attention_tolerance<f16>());
  expect_close(dq, expected.dq, attention_tolerance<f16>());
  expect_close(dk, expected.dk, attention_tolerance<f16>());
  expect_close(dv, expected.dv, attention_tolerance<f16>());
}

/// Only the last key counts, so a loop that ends early gives the wrong value.
template <tk::FloatElement T>
void expect_every_key_or_a_refusal(std::uint32_t width) {
  const attention::Tiling tiling =
      attention::choose_tiling(device().features(), tk::dtype_of<T>, width, device().is_software());
  const std::int64_t most = attention::most_software_steps(tiling, width) * tiling.step;
  const auto attend = [&](std::int64_t keys) {
    const auto one = upload<T>(Array({1, 1, 1, width}, 1));
    const auto all = one.broadcast_to({1, keys, 1, width});
    const Array mask = generate({keys}, [&](std::int64_t j) { return j == keys - 1 ? 0 : -inf; });
    return tk::attention(one, all, all, upload<T>(mask));
  };
  expect_close(attend(most), Array({1, 1, 1, width}, 1));
  if (device().is_software()) {
    expect_error({"attention", "limit", tk::detail::text(most)}, [&] { attend(most + 1); });
  }
}

TEST(VulkanAttention, ReachesTheLastKeyOrNamesTheLimit) {
  expect_every_key_or_a_refusal<float>(64);
  expect_every_key_or_a_refusal<float>(256);
  expect_every_key_or_a_refusal<f16>(16);
}

}  // namespace vulkan_attention_test
