// Kernels are cut differently for a GPU than for a software driver. These tests run the GPU's cuts
// on whatever device is present.

#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "support/backend.hpp"

namespace hardware_plans_test {
using namespace tensorkit::test;

tk::Vulkan as_hardware() {
  auto gpu = std::make_unique<tk::vulkan::Gpu>(vulkan_options());
  gpu->properties.deviceType = vk::PhysicalDeviceType::eIntegratedGpu;
  return tk::Vulkan(std::make_shared<tk::vulkan::Context>(std::move(gpu), ""));
}

TEST(VulkanHardwarePlans, RowsAgreeWithTheUsualOnes) {
  const tk::Vulkan hardware = as_hardware();
  // Odd rows, and rows that outgrow the registers.
  for (const std::int64_t width : {1021, 40000}) {
    TENSORKIT_TRACE(width);
    const auto x = upload(uniform<float>({3, width}, 1));
    expect_close(tk::rms_norm(x.to(hardware), 1e-5), download(tk::rms_norm(x, 1e-5).view()));
  }
}

TEST(VulkanHardwarePlans, AndSoDoColumnTotals) {
  const tk::Vulkan hardware = as_hardware();
  const auto x = upload(uniform<float>({1030, 150}, 1));
  const auto weight = upload(uniform<float>({150}, 2));
  const auto there = x.to(hardware);
  expect_close(tk::rms_norm_back(there, there, weight.to(hardware), 1e-5).dweight,
               download(tk::rms_norm_back(x, x, weight, 1e-5).dweight.view()));
}

TEST(VulkanHardwarePlans, SumsAndMapsTakeEveryElementOnce) {
  const tk::Vulkan hardware = as_hardware();
  for (const std::int64_t count : {33, 1025, 200001}) {
    EXPECT_EQ(tk::sum(tk::arange<std::int32_t>(hardware, count)).item(), count * (count - 1) / 2);
  }
}

}  // namespace hardware_plans_test
