// test/peers/check_dlpack.py exchanges tensors with PyTorch.

#include "tensorkit/interop/dlpack.hpp"

#include <array>
#include <cstdint>

#include "support/backend.hpp"

namespace dlpack_test {
using namespace tensorkit::test;

/// Another library's tensor of [2, 3], which starts at its second value.
class Dlpack : public ::testing::Test {
 protected:
  std::array<float, 7> values{-1, 0, 1, 2, 3, 4, 5};
  std::array<std::int64_t, 2> shape{2, 3};
  int deletions = 0;
  DLManagedTensor managed{
      {values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, sizeof(float)},
      &deletions,
      [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
};

TEST_F(Dlpack, AnImportIsDeletedWithItsLastView) {
  {
    const auto row = tk::from_dlpack<float>(device(), &managed).slice(0, 1, 2);
    row += 10;
    EXPECT_EQ(values, (std::array<float, 7>{-1, 0, 1, 2, 13, 14, 15}));
    EXPECT_EQ(deletions, 0);
  }
  EXPECT_EQ(deletions, 1);
}

TEST_F(Dlpack, WhatIsRefusedStaysTheCallers) {
  const auto import = [&] { tk::from_dlpack<float>(device(), &managed); };
  expect_error({"32 bits", "not bf16"}, [&] { tk::from_dlpack<bf16>(device(), &managed); });
  managed.dl_tensor.byte_offset = 1;
  expect_error("multiple", import);
  shape[0] = -2;
  expect_error({"from_dlpack", "-2"}, import);
  managed.dl_tensor.ndim = 7;
  expect_error("7 axes", import);
  managed.dl_tensor.device = {kDLCUDA, 3};
  expect_error("device 3", import);
  EXPECT_EQ(deletions, 0);
}

TEST_F(Dlpack, AnExportOutlivesItsTensor) {
  const Array expected({2, 3}, {0, 1, 2, 3, 4, 5});
  for (const ViewKind kind : {ViewKind::fresh, ViewKind::transposed}) {
    DLManagedTensor* const exported = tk::to_dlpack(upload<bf16>(expected, kind));
    EXPECT_EQ(exported->dl_tensor.dtype.code, kDLBfloat);
    const void* const memory = exported->dl_tensor.data;
    const auto back = tk::from_dlpack<bf16>(device(), exported);
    EXPECT_EQ(back.data(), memory);
    expect_equal(back, expected);
  }
}

#ifdef DLPACK_MAJOR_VERSION
TEST_F(Dlpack, AVersionedTensorMustBeKnownAndWritable) {
  auto* const exported = tk::to_dlpack<DLManagedTensorVersioned>(upload(list({1, 2})));
  const auto import = [&] { return tk::from_dlpack<float>(device(), exported); };
  exported->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  expect_error("read-only", import);
  exported->flags = 0;
  ++exported->version.major;
  expect_error("version", import);
  --exported->version.major;
  expect_equal(import(), list({1, 2}));
}
#endif

}  // namespace dlpack_test
