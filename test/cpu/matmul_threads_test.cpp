#include "support/backend.hpp"

namespace matmul_threads_test {
using namespace tensorkit::test;

template <tk::FloatElement T>
void expect_same_bits_on_any_threads(const Shape& a_shape, const Shape& b_shape) {
  TENSORKIT_TRACE(tk::dtype_of<T>, a_shape, " by ", b_shape);
  const auto a = upload<T>(uniform<T>(a_shape, 1));
  const auto b = upload<T>(uniform<T>(b_shape, 2));
  const Array alone = download(tk::matmul<float>(a.to(tk::Cpu{1}), b));
  for (const int threads : {2, 5, 16}) {
    expect_equal(tk::matmul<float>(a.to(tk::Cpu{threads}), b), alone);
  }
}

TEST(CpuMatmul, GivesTheSameBitsAtAnyThreadCount) {
  for (const int rows : {1, 131}) {
    expect_same_bits_on_any_threads<float>({rows, 1100}, {1100, 403});
    expect_same_bits_on_any_threads<f16>({rows, 1100}, {1100, 403});
    expect_same_bits_on_any_threads<bf16>({rows, 1100}, {1100, 403});
  }
}

}  // namespace matmul_threads_test
