// The sizes at which the CUDA kernels change their ways.

#include <cstdint>

#include "support/backend.hpp"
#include "support/reference.hpp"
#include "support/sizes.hpp"

namespace cuda_geometry_test {

using namespace tensorkit::test;
using reference::product;
using std::int64_t;

TENSORKIT_TEST_SUITE(CudaGeometry);

constexpr double eps = 0.25;

void check_rows(const Shape& shape, ViewKind kind = ViewKind::fresh) {
  TENSORKIT_TRACE(shape, " ", kind);
  const Array x = uniform(shape, 1, -1, 2);
  const Array dy = uniform(shape, 2, -1, 2);
  const Array w = uniform({shape.back()}, 3, 0.5, 1.5);
  const auto input = upload(x, kind);
  const auto weight = upload(w);
  const GuardedAllocations guards;
  expect_close(tk::rms_norm(input, weight, eps), product(reference::rms_norm(x, eps), w));
  const auto gradients = tk::rms_norm_back(upload(dy), input, weight, eps);
  expect_close(gradients.dx, reference::rms_norm_back(product(dy, w), x, eps));
  expect_close(gradients.dweight, reference::rms_norm_weight_gradient(dy, x, eps));
}

TYPED_TEST(CudaGeometry, RowsInPartsAndTiles) {
  check_rows({2, 20001});
  check_rows({2, 120004}, ViewKind::transposed);
  check_rows({1, 240003});
  check_rows({1200, 8193});
  check_rows({3, 8196}, ViewKind::offset_1);
}

TYPED_TEST(CudaGeometry, RowsInRegisters) {
  check_rows({140, 5003});
  check_rows({300, 8192}, ViewKind::transposed);
  check_rows({300001, 3});
  check_rows({40001, 8}, ViewKind::padded);
  check_rows({1001, 200}, ViewKind::offset_1);
  check_rows({1001, 255});
}

TYPED_TEST(CudaGeometry, ReductionsCountPast32Bits) {
  const int64_t rows = (int64_t{1} << 31) + 3;
  const auto x = upload<std::int32_t>(list({1, 2, 4})).broadcast_to({rows, 3});
  EXPECT_EQ(tk::sum(x).item(), 7 * rows);
  EXPECT_EQ(tk::sum(x, 0).to_vector(), (std::vector{rows, 2 * rows, 4 * rows}));
  const int64_t width = (int64_t{1} << 34) + 5;
  EXPECT_EQ(tk::sum(x.slice(0, 0, 1).slice(1, 0, 1).broadcast_to({1, width})).item(), width);
}

TYPED_TEST(CudaGeometry, KernelsThatStartEarlySeeAllEarlierWrites) {
  // Each step reads what other blocks of the one before have written.
  constexpr int64_t side = 512;
  constexpr int steps = 200;
  const Array start = generate({side, side}, [](int64_t i) { return i; });
  const auto x = upload(start);
  const auto y = tk::empty<float>(device(), x.shape());
  const auto chain = [&] {
    for (int step = 0; step < steps; step += 2) {
      y.assign(x.transpose(0, 1) + 1);
      x.assign(y.transpose(0, 1) + 1);
    }
  };
  chain();
  tk::record(device(), chain).run();
  expect_equal(x, generate(start.shape, [](int64_t i) { return i + 2 * steps; }));
}

TYPED_TEST(CudaGeometry, ReusedStagingIsNeverReadStale) {
  const auto x = tk::empty<float>(device(), {4});
  for (int round = 0; round < 5000; ++round) {
    const std::vector values(4, static_cast<float>(round));
    x.copy_from(values);
    ASSERT_EQ(x.to_vector(), values);
  }
}

}  // namespace cuda_geometry_test
