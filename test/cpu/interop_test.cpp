// Tensors over other libraries' memory. test/cuda/host_test.cu has a real mdspan.

#include <array>
#include <cstddef>
#include <vector>

#include "support/backend.hpp"
#include "tensorkit/interop/eigen.hpp"
#include "tensorkit/interop/mdspan.hpp"

namespace interop_test {
using namespace tensorkit::test;

TEST(Interop, WrapsEigensMatricesBlocksAndMaps) {
  Eigen::MatrixXf matrix{{0, 1, 2}, {3, 4, 5}};
  expect_equal(tk::wrap(device(), matrix), Array({2, 3}, {0, 1, 2, 3, 4, 5}));
  expect_equal(tk::wrap(device(), matrix.transpose()), Array({3, 2}, {0, 3, 1, 4, 2, 5}));
  tk::wrap(device(), matrix.rightCols(2)) += 10;
  EXPECT_EQ(matrix, (Eigen::MatrixXf{{0, 11, 12}, {3, 14, 15}}));
  expect_equal(tk::wrap(device(), matrix.row(1)), list({3, 14, 15}));
  using EveryThird = Eigen::Map<Eigen::ArrayXf, 0, Eigen::InnerStride<3>>;
  expect_equal(tk::wrap(device(), EveryThird(matrix.data(), 2)), list({0, 14}));

  Eigen::MatrixXf nothing;
  EXPECT_EQ(tk::wrap(device(), nothing).shape(), Shape(0, 0));
  static_assert(!tk::EigenStorage<Eigen::MatrixXf>, "a temporary would dangle");
  static_assert(!tk::EigenStorage<const Eigen::MatrixXf&>, "a tensor can be written");
  static_assert(!tk::EigenStorage<decltype(matrix + matrix)>);
}

TEST(Interop, ViewsATensorAsAnEigenMatrix) {
  const auto x = upload(Array({2, 3}, {0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(tk::as_eigen(x.transpose(0, 1)), (Eigen::MatrixXf{{0, 3}, {1, 4}, {2, 5}}));
  tk::as_eigen(x.slice(1, 1, 3)).row(1).setZero();
  expect_equal(x, Array({2, 3}, {0, 1, 2, 3, 0, 0}));
  EXPECT_EQ(tk::as_eigen(x.reshape({6})).rows(), 6);
  EXPECT_EQ(tk::as_eigen(x.slice(0, 0, 1).broadcast_to({4, 3})).sum(), 12);
  expect_error({"as_eigen", "[1, 2, 3]"}, [&] { tk::as_eigen(x.reshape({1, 2, 3})); });
  expect_error("backwards", [&] { tk::as_eigen(tk::wrap(device(), x.data() + 1, {2}, {-1})); });
}

/// A host's own type, with as much of mdspan's interface as `wrap` asks for.
struct Columns {
  using element_type = float;
  static constexpr std::size_t rank() { return 2; }
  static constexpr bool is_always_strided() { return true; }
  float* data_handle() const { return first; }
  int extent(std::size_t axis) const { return extents[axis]; }
  int stride(std::size_t axis) const { return axis == 0 ? 1 : extents[0]; }

  float* first;
  std::array<int, 2> extents;
};

TEST(Interop, WrapsWhatIsLikeAnMdspan) {
  std::vector<float> values{0, 1, 2, 3, 4, 5};
  tk::wrap(device(), Columns{values.data(), {2, 3}}).slice(0, 1, 2) += 10;
  EXPECT_EQ(values, (std::vector<float>{0, 11, 2, 13, 4, 15}));
}

}  // namespace interop_test
