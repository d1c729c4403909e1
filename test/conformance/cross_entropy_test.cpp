#include <cmath>
#include <cstdint>
#include <string>

#include "support/backend.hpp"
#include "support/reference.hpp"
#include "support/sizes.hpp"

namespace cross_entropy_test {

using namespace tensorkit::test;
using std::int32_t;

TENSORKIT_TEST_SUITE(CrossEntropy);

/// Bounds each probability, not only the large entry at the label.
constexpr Tolerance gradient_tolerance{.of_largest = 3e-7, .of_each = 4e-6};

/// They include the first class, the last, and an ignored row.
Array classes_for(const Array& logits) {
  const auto width = static_cast<double>(logits.width());
  Array classes = uniform<int32_t>(logits.shape.axes(0, logits.shape.rank() - 1), 2, 0, width);
  if (classes.size() >= 3) {
    classes[0] = width - 1;
    classes[1] = tk::ignore_label;
    classes[2] = 0;
  }
  return classes;
}

template <class T, class Label>
void check_in_place(const Array& logits, const TestTensor<Label>& labels,
                    const reference::Loss& expected, ViewKind kind) {
  const auto x = guarded<T>(logits, kind);
  expect_close(tk::cross_entropy_in_place(x, labels), expected.value);
  expect_close(x, expected.gradient, gradient_tolerance);
  expect_guards_intact(x);
}

/// The loss, its gradient, and the form that gives both.
template <class Label>
void check_all_forms(const Array& logits, const Array& labels, const reference::Loss& expected,
                     ViewKind kind) {
  TENSORKIT_TRACE(logits.shape, " ", kind);
  const auto x = upload(logits, kind);
  const auto t = upload<Label>(labels, kind);
  const GuardedAllocations guards;
  expect_close(tk::cross_entropy(x, t), expected.value);
  expect_close(tk::cross_entropy_back(x, t), expected.gradient, gradient_tolerance);
  check_in_place<float>(logits, t, expected, kind);
}

void check_classes(const Array& logits, const Array& classes, ViewKind kind = ViewKind::fresh) {
  check_all_forms<int32_t>(logits, classes, reference::cross_entropy(logits, classes), kind);
}

void check_classes(const Shape& shape, ViewKind kind = ViewKind::fresh) {
  const Array logits = uniform(shape, 1, -3, 3);
  check_classes(logits, classes_for(logits), kind);
}

void check_dense(const Array& logits, const Array& labels, ViewKind kind = ViewKind::fresh) {
  const auto rows = static_cast<double>(logits.rows());
  check_all_forms<float>(logits, labels, reference::cross_entropy(logits, labels, rows), kind);
}

TYPED_TEST(CrossEntropy, ClassLabelsAtEveryWidth) {
  for (const std::int64_t width : sweep_lengths()) {
    if (width > 1) check_classes({5, width});
  }
}

TYPED_TEST(CrossEntropy, OneClassHasNoLoss) {
  const auto x = upload(Array({3, 1}, {-5, 0, 7}));
  const auto labels = upload<int32_t>(Array({3}));
  expect_close(tk::cross_entropy(x, labels), single(0), {.absolute = 1e-7});
  expect_close(tk::cross_entropy_back(x, labels), Array({3, 1}), {.absolute = 1e-7});
}

TYPED_TEST(CrossEntropy, ClassLabelsInEveryViewAndRank) {
  for (const ViewKind kind : sweep_views()) check_classes({3, 5, 44}, kind);
  for (const Shape& shape : {Shape{10}, Shape{many, 10}, Shape{3, many}, Shape{2, 3, 2, 1, 2, 7}}) {
    check_classes(shape);
  }
}

TYPED_TEST(CrossEntropy, DenseLabelsNeedNotSumToOne) {
  for (const std::int64_t width : {3, 64, 1025, 20000}) {
    check_dense(uniform({5, width}, 1, -3, 3), uniform({5, width}, 2, 0, 1));
  }
  for (const ViewKind kind : sweep_views()) {
    check_dense(uniform({7, 44}, 1, -3, 3), uniform({7, 44}, 2, 0, 1), kind);
  }
}

template <class T>
void check_halves() {
  for (const Shape& shape : {Shape{9, 10}, Shape{4, 768}, Shape{4, 50257}}) {
    const Array logits = uniform<T>(shape, 1, -3, 3);
    const Array classes = classes_for(logits);
    for (const ViewKind kind : {ViewKind::fresh, ViewKind::offset_3}) {
      TENSORKIT_TRACE(tk::dtype_of<T>, shape, " ", kind);
      check_in_place<T>(logits, upload<int32_t>(classes), reference::cross_entropy(logits, classes),
                        kind);
    }
  }
}

TYPED_TEST(CrossEntropy, Halves) {
  check_halves<f16>();
  check_halves<bf16>();
}

TYPED_TEST(CrossEntropy, ExtremeLogits) {
  const Array logits({3, 3}, {1000, 999, -1000, -1e30, -1e30, -1e30, -inf, 0, 1});
  check_classes(logits, list({1, 2, 1}));
  check_dense(logits, Array({3, 3}, {0.5, 0.5, 0, 0, 0, 1, 0, 1, 0}));

  Array masked({1, 4098}, -inf);
  masked[4096] = masked[4097] = 0;
  check_classes(masked, list({4097}));
}

TYPED_TEST(CrossEntropy, NaNReachesTheLossUnlessItsRowIsIgnored) {
  const auto x = upload(Array({2, 2}, {0, 0, not_a_number, 0}));
  expect_equal(tk::cross_entropy(x, upload<int32_t>(list({0, 1}))), single(not_a_number));
  const auto labels = upload<int32_t>(list({0, tk::ignore_label}));
  expect_close(tk::cross_entropy(x, labels), single(std::log(2.0)));
  expect_close(tk::cross_entropy_back(x, labels), Array({2, 2}, {-0.5, 0.5, 0, 0}));
}

TYPED_TEST(CrossEntropy, NoRowThatCountsGivesZeros) {
  check_classes(Array({2, 4}), Array({2}, tk::ignore_label));
  check_classes(Array({0, 4}), Array({0}));
  check_dense(Array({0, 4}), Array({0, 4}));
}

TYPED_TEST(CrossEntropy, TheGradientOverTheLogitsDoesNotReachTheLoss) {
  // Enough rows for a GPU to have some finished while others start.
  const std::int64_t rows = is_real_gpu() ? 4096 : 4;
  const auto logits = tk::empty(device(), {rows, 50257});
  const auto labels = upload<int32_t>(uniform<int32_t>({rows}, 1, 0, 50257));
  const auto loss = [&] { return tk::cross_entropy_in_place(logits.assign(-100), labels).item(); };
  const float first = loss();
  EXPECT_NEAR(first, 10.824905, 1e-5);
  for (int repeat = 1; repeat < (is_thorough() ? 100 : 3); ++repeat) ASSERT_EQ(loss(), first);
}

TYPED_TEST(CrossEntropy, LabelsMayBeTheLogitsThemselves) {
  const Array values = uniform({6, 6}, 1, 0, 1);
  const auto x = upload(values);
  const Array transposed = download(x.transpose(0, 1));
  const reference::Loss expected = reference::cross_entropy(values, transposed, 6);
  expect_close(tk::cross_entropy_in_place(x, x.transpose(0, 1)), expected.value);
  expect_close(x, expected.gradient);
}

TYPED_TEST(CrossEntropy, GradientMatchesFiniteDifferences) {
  const Array logits = uniform({4, 5}, 1);
  const auto labels = upload<int32_t>(classes_for(logits));
  const auto loss = [&](const Array& at) { return tk::cross_entropy(upload(at), labels).item(); };
  expect_close(tk::cross_entropy_back(upload(logits), labels), numeric_gradient(loss, logits),
               {5e-4});
}

TYPED_TEST(CrossEntropy, ABadLabelIsAnErrorThatLeavesTheDeviceUsable) {
  const auto x = upload(Array({1, 4}));
  for (const int32_t label : {4, -1, 2000000000}) {
    const auto labels = upload<int32_t>(Array({1}, label));
    const std::string text = tk::detail::text("label ", label, " is out of range");
    expect_error(text, [&] { tk::cross_entropy(x, labels).item(); });
    expect_error(text, [&] { tk::cross_entropy_back(x, labels).device().sync(); });
  }
  check_classes({4, 4});
}

TYPED_TEST(CrossEntropy, ErrorsNameTheOpAndTheShapes) {
  const auto x = upload(Array({2, 3}));
  const auto labels = upload<int32_t>(Array({3}));
  expect_error({"cross_entropy", "[2, 3]", "[2]", "[3]"}, [&] { tk::cross_entropy(x, labels); });
  expect_error({"cross_entropy_back", "[2, 3]", "[3, 2]"},
               [&] { tk::cross_entropy_back(x, x.transpose(0, 1)); });
  expect_error({"cross_entropy", "no classes"},
               [&] { tk::cross_entropy(upload(Array({3, 0})), labels); });
  expect_error({"cross_entropy_in_place", "repeats elements"},
               [&] { tk::cross_entropy_in_place(x.slice(0, 0, 1).broadcast_to({3, 3}), labels); });
}

}  // namespace cross_entropy_test
