#include <cstdint>
#include <functional>

#include "support/backend.hpp"
#include "support/reference_rows.hpp"
#include "support/sizes.hpp"

namespace layer_norm_test {

using namespace tensorkit::test;
using std::int64_t;

TENSORKIT_TEST_SUITE(LayerNorm);

/// Large enough to matter, and to keep the narrowest rows well conditioned.
constexpr double eps = 0.5;

template <class T>
void expect_plain(const Shape& shape, ViewKind kind) {
  TENSORKIT_TRACE(tk::dtype_of<T>, shape, " ", kind);
  const Array x = uniform<T>(shape, 1, -1, 3);
  const Array dy = uniform<T>(shape, 2, -1, 2);
  const GuardedAllocations guards;
  expect_close(tk::layer_norm(upload<T>(x, kind), eps), reference::layer_norm(x, eps));
  expect_close(tk::layer_norm_back(upload<T>(dy, kind), upload<T>(x, kind), eps),
               reference::layer_norm_back(dy, x, eps));
}

template <class T, class Parameter = T>
void expect_affine(const Shape& shape, ViewKind kind) {
  TENSORKIT_TRACE(tk::dtype_of<T>, shape, " ", kind);
  const Array x = uniform<T>(shape, 1, -1, 3);
  // It follows x in part, so that a long column's terms of dweight do not cancel.
  const Array dy = rounded(each(uniform(shape, 2, -2, 2), x, std::plus()), tk::dtype_of<T>);
  const Array w = uniform<Parameter>({shape.back()}, 3, 0.5, 1.5);
  const Array b = uniform<Parameter>({shape.back()}, 4);
  const TestTensor<T> input = upload<T>(x, kind);
  const TestTensor<Parameter> weight = upload<Parameter>(w, kind);
  const GuardedAllocations guards;
  expect_close(tk::layer_norm(input, weight, upload<Parameter>(b, kind), eps),
               reference::layer_norm(x, w, b, eps));
  const auto [dx, dweight, dbias] = tk::layer_norm_back(upload<T>(dy, kind), input, weight, eps);
  expect_close(dx, reference::layer_norm_back(reference::product(dy, w), x, eps));
  expect_close(dweight,
               reference::column_sums(reference::product(dy, reference::layer_norm(x, eps))));
  expect_close(dbias, reference::column_sums(dy));
}

TYPED_TEST(LayerNorm, MatchesReferenceOnEveryView) {
  for (const ViewKind kind : sweep_views()) {
    expect_plain<float>({2, 3, 68}, kind);
    expect_affine<float>({2, 3, 68}, kind);
    expect_affine<f16>({2, 3, 68}, kind);
    expect_affine<bf16, float>({2, 3, 68}, kind);
  }
}

TYPED_TEST(LayerNorm, MatchesReferenceAtEveryWidthAndHeight) {
  for (const int64_t width : sweep_lengths()) {
    if (width > 1) expect_affine<float>({3, width}, ViewKind::fresh);
  }
  expect_affine<float>({70}, ViewKind::fresh);
  expect_affine<float>({many, 5}, ViewKind::fresh);
  expect_plain<float>({2, many}, ViewKind::fresh);
}

TYPED_TEST(LayerNorm, ARowOfOneValueGivesTheBias) {
  const TestTensor<> x = upload({{2, 1}, {3, -7}});
  const TestTensor<> two = upload(list({2}));
  expect_equal(tk::layer_norm(x, two, two, 1e-5), Array({2, 1}, 2));
  expect_equal(tk::layer_norm_back(x, x, 1e-5), Array({2, 1}));
}

TYPED_TEST(LayerNorm, ALargeMeanDoesNotSwampTheVariance) {
  // The mean of squares less the square of the mean has no digit left here.
  expect_close(tk::layer_norm(upload(list({9999, 10001, 9999, 10001})), 0), list({-1, 1, -1, 1}));
}

TYPED_TEST(LayerNorm, ParameterGradientsOfManyBf16RowsDoNotStall) {
  const Array x = generate({1000, 2}, [](int64_t i) { return static_cast<double>(i % 2); });
  const auto gradients = tk::layer_norm_back(upload<bf16>(Array(x.shape, 1)), upload<bf16>(x),
                                             upload(list({1, 1})), 0);
  expect_close(gradients.dweight, list({-1000, 1000}));
  expect_equal(gradients.dbias, list({1000, 1000}));
}

TYPED_TEST(LayerNorm, BackAgreesWithFiniteDifferences) {
  constexpr Tolerance loose{.of_largest = 3e-4};
  const Array x = uniform({3, 7}, 1, -2, 2);
  const Array dy = uniform(x.shape, 2);
  const Array w = uniform({7}, 3, 0.5, 1.5);
  const Array b = uniform({7}, 4);
  const auto loss = [&](const Array& input, const Array& weight, const Array& bias) {
    return dot(download(tk::layer_norm(upload(input), upload(weight), upload(bias), 1e-5)), dy);
  };
  const auto [dx, dweight, dbias] = tk::layer_norm_back(upload(dy), upload(x), upload(w), 1e-5);
  expect_close(dx, numeric_gradient([&](const Array& at) { return loss(at, w, b); }, x), loose);
  expect_close(dweight, numeric_gradient([&](const Array& at) { return loss(x, at, b); }, w),
               loose);
  expect_close(dbias, numeric_gradient([&](const Array& at) { return loss(x, w, at); }, b), loose);

  const auto plain = [&](const Array& at) {
    return dot(download(tk::layer_norm(upload(at), 0)), dy);
  };
  expect_close(tk::layer_norm_back(upload(dy), upload(x), 0), numeric_gradient(plain, x), loose);
}

TYPED_TEST(LayerNorm, BackIsRightWhenARecordingReusesItsInputs) {
  const Array x = uniform({5, 40}, 1);
  const Array dy = uniform(x.shape, 2);
  const TestTensor<> input = upload(x);
  const TestTensor<> result = upload(dy);
  tk::record(device(), [&] {
    result.assign(tk::layer_norm_back(result.clone(), input.clone(), eps));
  }).run();
  expect_close(result, reference::layer_norm_back(dy, x, eps));
}

TYPED_TEST(LayerNorm, NoRowsGiveZeroParameterGradients) {
  const TestTensor<> x = upload(Array({0, 3}));
  const GuardedAllocations guards;
  const auto [dx, dweight, dbias] = tk::layer_norm_back(x, x, upload(Array({3}, 1)), eps);
  expect_equal(dx, Array({0, 3}));
  expect_equal(dweight, Array({3}));
  expect_equal(dbias, Array({3}));
  expect_equal(tk::layer_norm(upload(Array({3, 0})), eps), Array({3, 0}));
}

TYPED_TEST(LayerNorm, FaultsNameTheOpAndTheCause) {
  const TestTensor<> x = upload(Array({2, 3}));
  const TestTensor<> three = upload(Array({3}));
  const TestTensor<> four = upload(Array({4}));
  expect_error({"layer_norm", "no last axis"}, [&] { tk::layer_norm(upload(single(1)), eps); });
  expect_error({"layer_norm", "eps is -1"}, [&] { tk::layer_norm(x, -1); });
  expect_error({"layer_norm", "weight", "[4]", "[3]"},
               [&] { tk::layer_norm(x, four, three, eps); });
  expect_error({"layer_norm", "bias", "[4]", "[3]"}, [&] { tk::layer_norm(x, three, four, eps); });
  expect_error({"layer_norm_back", "[3]", "[2, 3]"}, [&] { tk::layer_norm_back(three, x, eps); });
  expect_error({"layer_norm_back", "weight", "[4]"}, [&] { tk::layer_norm_back(x, x, four, eps); });
}

}  // namespace layer_norm_test
