#include <cmath>
#include <cstdint>

#include "support/backend.hpp"
#include "support/reference.hpp"
#include "support/sizes.hpp"

namespace rms_norm_test {

using namespace tensorkit::test;
using reference::product;

TENSORKIT_TEST_SUITE(RmsNorm);

/// Large enough to show in every result, and to keep a row of one element from cancelling.
constexpr double eps = 0.25;

template <class T, class Weight = T>
void check_weighted(const Shape& shape, ViewKind x_kind = ViewKind::fresh,
                    ViewKind other_kind = ViewKind::fresh) {
  TENSORKIT_TRACE(tk::dtype_of<T>, shape, " x ", x_kind, ", dy and weight ", other_kind);
  const Array x = uniform<T>(shape, 1, -1, 2);
  const Array dy = uniform<T>(shape, 2, -1, 2);
  const Array w = uniform<Weight>({shape.back()}, 3, 0.5, 1.5);
  const auto input = upload<T>(x, x_kind);
  const auto weight = upload<Weight>(w, other_kind);
  const GuardedAllocations guards;
  expect_close(tk::rms_norm(input, weight, eps), product(reference::rms_norm(x, eps), w));
  const auto gradients = tk::rms_norm_back(upload<T>(dy, other_kind), input, weight, eps);
  expect_close(gradients.dx, reference::rms_norm_back(product(dy, w), x, eps));
  expect_close(gradients.dweight, reference::rms_norm_weight_gradient(dy, x, eps));
}

template <class T>
void check_plain(const Shape& shape, ViewKind kind = ViewKind::fresh) {
  TENSORKIT_TRACE(tk::dtype_of<T>, shape, " ", kind);
  const Array x = uniform<T>(shape, 1, -1, 2);
  const Array dy = uniform<T>(shape, 2, -1, 2);
  const auto input = upload<T>(x, kind);
  const GuardedAllocations guards;
  expect_close(tk::rms_norm(input, eps), reference::rms_norm(x, eps));
  expect_close(tk::rms_norm_back(upload<T>(dy, kind), input, eps),
               reference::rms_norm_back(dy, x, eps));
}

TYPED_TEST(RmsNorm, EveryWidth) {
  for (const std::int64_t width : sweep_lengths()) {
    check_plain<float>({5, width});
    check_weighted<float>({5, width});
  }
}

TYPED_TEST(RmsNorm, EveryView) {
  for (const ViewKind kind : sweep_views()) {
    check_plain<float>({3, 5, 70}, kind);
    check_weighted<float>({3, 5, 72}, kind, ViewKind::fresh);
    check_weighted<f16>({3, 5, 72}, ViewKind::fresh, kind);
  }
}

TYPED_TEST(RmsNorm, Halves) {
  for (const std::int64_t width : {7, 768, 20001}) {
    check_plain<bf16>({9, width});
    check_weighted<f16>({9, width}, ViewKind::offset_1);
    check_weighted<bf16, float>({9, width});
  }
}

TYPED_TEST(RmsNorm, AnyNumberOfRows) {
  for (const Shape& shape : {Shape{33}, Shape{129, 8}, Shape{1025, 260}, Shape{many, 5},
                             Shape{2, many, 3}, Shape{2, many}, Shape{2, 3, 2, 3, 2, 9}}) {
    check_weighted<float>(shape, ViewKind::padded);
  }
  check_plain<float>({2, 3, 2, 3, 2, 9}, ViewKind::transposed);
  check_plain<float>({2, 262144});
}

TYPED_TEST(RmsNorm, EmptyTensors) {
  check_plain<float>({0, 4});
  check_plain<float>({4, 0});
  check_weighted<float>({0, 4});
  check_weighted<float>({4, 0});
}

TYPED_TEST(RmsNorm, KnownGradients) {
  expect_close(tk::rms_norm_back(upload(list({1, 0})), upload(list({3, 4})), 0),
               list({0.181019, -0.135765}), {.absolute = 1e-6});
  const auto x = upload(Array({2, 2}, 1));
  const auto dy = upload(Array({2, 2}, {1, 2, 3, 4}));
  expect_close(tk::rms_norm_back(dy, x, upload(list({1, 1})), 0).dweight, list({4, 6}));
}

TYPED_TEST(RmsNorm, RowsDoNotAffectEachOther) {
  const Array x({4, 3}, {0, 0, 0, 1, not_a_number, 1, 1, 2, 3, inf, 1, 1});
  expect_close(tk::rms_norm(upload(x), eps), reference::rms_norm(x, eps));
}

TYPED_TEST(RmsNorm, FusesItsOperand) {
  const Array a = uniform({6, 37}, 1);
  const Array b = uniform({6, 1}, 2);
  const auto e = upload(a) + upload(b) + 1;
  TestTensor<> y;
  EXPECT_EQ(work_of([&] { y = tk::rms_norm(e, eps); }).launches.size(), 1U);
  expect_close(y,
               reference::rms_norm(each(a, b, [](double p, double q) { return p + q + 1; }), eps));
}

TYPED_TEST(RmsNorm, EvaluatesALongOperandFirst) {
  const Array values = uniform({6, 37}, 1);
  const auto x = upload(values);
  expect_close(tk::rms_norm(x + x + x + x, eps),
               reference::rms_norm(product(values, single(4)), eps));
}

TYPED_TEST(RmsNorm, GradientsMatchFiniteDifferences) {
  const Array x = uniform({3, 5}, 1);
  const Array dy = uniform({3, 5}, 2);
  const Array w = uniform({5}, 3);
  const auto loss = [&](const Array& input, const Array& weight) {
    return dot(download(tk::rms_norm(upload(input), upload(weight), eps)), dy);
  };
  const auto gradients = tk::rms_norm_back(upload(dy), upload(x), upload(w), eps);
  expect_close(gradients.dx, numeric_gradient([&](const Array& at) { return loss(at, w); }, x),
               {5e-4});
  expect_close(gradients.dweight, numeric_gradient([&](const Array& at) { return loss(x, at); }, w),
               {5e-4});
}

TYPED_TEST(RmsNorm, ErrorsNameTheOpAndTheShapes) {
  const auto x = upload(Array({2, 3}));
  const auto other = upload(Array({2}));
  expect_error({"rms_norm", "weight", "[2]", "[2, 3]"}, [&] { tk::rms_norm(x, other, eps); });
  expect_error({"rms_norm_back", "[2]", "[2, 3]"}, [&] { tk::rms_norm_back(other, x, eps); });
  expect_error({"rms_norm", "[]"}, [] { tk::rms_norm(upload(single(1)), eps); });
  expect_error({"rms_norm", "eps is -1"}, [&] { tk::rms_norm(x, -1); });
  expect_error({"rms_norm", "eps is nan"}, [&] { tk::rms_norm(x, not_a_number); });
}

}  // namespace rms_norm_test
