#include "support/matmul.hpp"

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "support/backend.hpp"

namespace matmul_test {
using namespace tensorkit::test;
TENSORKIT_TEST_SUITE(Matmul);

using Launches = std::vector<std::string>;

struct Sizes {
  int m;
  int k;
  int n;
};

/// Calls `fn` with a zero of each float type.
void for_each_type(const auto& fn) {
  fn(float{});
  fn(f16{});
  fn(bf16{});
}

TYPED_TEST(Matmul, GivesKnownValues) {
  const auto a = upload({{2, 3}, {1, 2, 3, 4, 5, 6}});
  const auto b = upload({{3, 2}, {7, 8, 9, 10, 11, 12}});
  expect_equal(tk::matmul(a, b), {{2, 2}, {58, 64, 139, 154}});
  expect_equal(tk::matmul(a, b, upload(list({1, -1}))), {{2, 2}, {59, 63, 140, 153}});
  expect_equal(tk::matmul(a + a, b + b), {{2, 2}, {232, 256, 556, 616}});
  for_each_type([]<class T>(T) {
    expect_equal(tk::matmul(upload<T>(Array({33, 65}, 1)), upload<T>(Array({65, 17}, 1))),
                 Array({33, 17}, 65));
  });
}

TYPED_TEST(Matmul, TakesRaggedSizesInEveryOrder) {
  for (const Sizes s : {Sizes{1, 1, 1}, {7, 5, 3}, {17, 33, 15}, {9, 513, 49}, {257, 31, 385}}) {
    for_each_type([&]<class T>(T) { expect_product_in_all_orders<T>({s.m, s.k}, {s.k, s.n}); });
  }
}

TYPED_TEST(Matmul, TakesAlignedSizesInEveryOrder) {
  for_each_type([]<class T>(T) { expect_product_in_all_orders<T>({136, 200}, {200, 216}); });
}

TYPED_TEST(Matmul, TakesOneRowOrColumn) {
  for (const Sizes s : {Sizes{1, 300, 70}, {70, 300, 1}, {3, 1025, 130}, {70, 1, 70}}) {
    expect_product_in_all_orders<float>({s.m, s.k}, {s.k, s.n});
    expect_product_in_all_orders<bf16>({s.m, s.k}, {s.k, s.n});
  }
}

TYPED_TEST(Matmul, AddsABiasOrAddsToATarget) {
  expect_product_with_all_addends<float>({19, 21}, {21, 35});
  expect_product_with_all_addends<f16>({19, 21}, {21, 35});
  expect_product_with_all_addends<bf16>({128, 64}, {64, 128});
  // So few results for their terms that a GPU splits the sum.
  expect_product_with_all_addends<float>({16, 20000}, {20000, 16});
  expect_product_with_all_addends<bf16>({2, 5, 20001}, {2, 20001, 7});
}

TYPED_TEST(Matmul, ReadsEveryKindOfView) {
  const Array a = uniform<f16>({2, 24, 40}, 1);
  const Array b = uniform<f16>({40, 16}, 2);
  const Array bias = uniform<f16>({16}, 3);
  const Array expected = each(matrix_product(a, b), bias, std::plus());
  for (const ViewKind kind : view_kinds) {
    TENSORKIT_TRACE(kind);
    const auto check = [&]<class T>(T) {
      const GuardedAllocations guards;
      expect_close(tk::matmul(upload<T>(a, kind), upload<T>(b), upload<T>(bias)), expected);
      expect_close(tk::matmul(upload<T>(a), upload<T>(b, kind), upload<T>(bias)), expected);
      expect_close(tk::matmul(upload<T>(a), upload<T>(b), upload<T>(bias, kind)), expected);
    };
    check(float{});
    check(f16{});
  }
}

TYPED_TEST(Matmul, ReadsRowsThatRepeat) {
  const Array row = uniform({1, 9}, 1);
  const Array b = uniform({9, 5}, 2);
  expect_close(tk::matmul(upload(row).broadcast_to({4, 9}), upload(b)),
               matrix_product(each(row, Array({4, 9}, 0), std::plus()), b));
}

TYPED_TEST(Matmul, AddsToEveryKindOfView) {
  for (const Shape& shape : {Shape{24, 40}, Shape{2, 24, 40}}) {
    const Array a = uniform<bf16>(shape, 1);
    const Array b = uniform<bf16>({40, 16}, 2);
    const Array added = matrix_product(a, b);
    const Array old = uniform(added.shape, 3);
    for (const ViewKind kind : view_kinds) {
      TENSORKIT_TRACE(shape, " ", kind);
      const auto target = guarded(old, kind);
      tk::matmul_add(target, upload<bf16>(a), upload<bf16>(b));
      tk::matmul_add(target, upload(a), upload(b));
      expect_close(target, each(old, added, [](double x, double y) { return x + 2 * y; }));
      expect_guards_intact(target);
    }
  }
}

TYPED_TEST(Matmul, AddsToOneOfItsOwnFactors) {
  const Array values = uniform({70, 70}, 1);
  const auto x = upload(values);
  tk::matmul_add(x, x, x);
  expect_close(x, each(values, matrix_product(values, values), std::plus()));
}

TYPED_TEST(Matmul, BroadcastsBatches) {
  const std::vector<std::array<Shape, 2>> shapes{{Shape{3, 5, 7}, Shape{3, 7, 9}},
                                                 {Shape{3, 5, 7}, Shape{7, 9}},
                                                 {Shape{5, 7}, Shape{2, 3, 7, 9}},
                                                 {Shape{2, 1, 5, 7}, Shape{3, 7, 9}},
                                                 {Shape{2, 1, 2, 3, 5, 7}, Shape{2, 1, 3, 7, 9}}};
  for (const auto& [a, b] : shapes) {
    expect_product_in_all_orders<float>(a, b);
    expect_product_in_all_orders<bf16>(a, b);
  }
  expect_product_in_all_orders<bf16>({3, 40, 64}, {3, 64, 48});
}

TYPED_TEST(Matmul, DropsTheAxisOfAVector) {
  const auto matrices = upload({{2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8}});
  for (const ViewKind kind : view_kinds) {
    TENSORKIT_TRACE(kind);
    const auto v = upload(list({1, 10}), kind);
    expect_equal(tk::matmul(v, v), single(101));
    expect_equal(tk::matmul(matrices, v), {{2, 2}, {21, 43, 65, 87}});
    expect_equal(tk::matmul(v, matrices), {{2, 2}, {31, 42, 75, 86}});
    expect_equal(tk::matmul(v, matrices, v), {{2, 2}, {32, 52, 76, 96}});
  }
}

TYPED_TEST(Matmul, TakesEmptyFactors) {
  const auto ones = [](const Shape& shape) { return upload(Array(shape, 1)); };
  const GuardedAllocations guards;
  expect_equal(tk::matmul(ones({0, 3}), ones({3, 2})), Array({0, 2}, 0));
  expect_equal(tk::matmul(ones({2, 3}), ones({3, 0})), Array({2, 0}, 0));
  expect_equal(tk::matmul(ones({0, 2, 3}), ones({3, 2})), Array({0, 2, 2}));
  expect_equal(tk::matmul(ones({4, 2, 0}), ones({0, 3})), Array({4, 2, 3}, 0));
  expect_equal(tk::matmul(ones({0}), ones({0})), single(0));
  expect_equal(tk::matmul(ones({2, 0}), ones({0, 3}), ones({3})), Array({2, 3}, 1));
  const auto target = ones({2, 3});
  tk::matmul_add(target, ones({2, 0}), ones({0, 3}));
  expect_equal(target, Array({2, 3}, 1));
  tk::matmul_add(ones({0, 3}), ones({0, 2}), ones({2, 3}));
}

TYPED_TEST(Matmul, TakesMoreThan65535OnEachAxis) {
  constexpr int many = 70000;
  for (const auto& [a, b] :
       std::vector<std::array<Shape, 2>>{{Shape{many, 2, 3}, Shape{many, 3, 2}},
                                         {Shape{many, 3}, Shape{3, 2}},
                                         {Shape{2, 3}, Shape{3, many}},
                                         {Shape{2, many}, Shape{many, 3}}}) {
    TENSORKIT_TRACE(a, " by ", b);
    const Array left = uniform<f16>(a, 1);
    const Array right = uniform<f16>(b, 2);
    expect_close(tk::matmul(upload(left), upload(right)), matrix_product(left, right));
    expect_close(tk::matmul(upload<f16>(left), upload<f16>(right)), matrix_product(left, right));
  }
}

TYPED_TEST(Matmul, CopiesNeitherTransposesNorBroadcasts) {
  const auto a = upload(uniform({3, 8, 6}, 1)).transpose(1, 2);
  const auto b = upload(uniform({5, 8}, 2)).transpose(0, 1);
  const auto target = upload(Array({3, 5, 6})).transpose(1, 2);
  EXPECT_EQ(work_of([&] { tk::matmul(a, b); }).launches, Launches{"matmul"});
  EXPECT_EQ(work_of([&] { tk::matmul_add(target, a, b); }).launches, Launches{"matmul_add"});
}

TYPED_TEST(Matmul, SumsInF32) {
  const auto check = []<class T>(T) {
    const auto ones = upload<T>(Array({16, 5001}, 1));
    expect_equal(tk::matmul<float>(ones, ones.transpose(0, 1)), Array({16, 16}, 5001));
  };
  for_each_type(check);
  // The halves of this sum are beyond the range of f16.
  const Array signs = generate({8192, 16}, [](std::int64_t i) { return i < 65536 ? 64 : -64; });
  expect_equal(tk::matmul(upload<f16>(Array({16, 8192}, 64)), upload<f16>(signs)),
               Array({16, 16}, 0));
}

TYPED_TEST(Matmul, KeepsLongSumsAccurate) {
  const Array x = uniform({1 << 20}, 1, 0.5, 1);
  expect_close(tk::matmul(upload(x), upload(x)), single(dot(x, x)));
}

TYPED_TEST(Matmul, UsesAllOfF32UnlessTf32IsAllowed) {
  constexpr int size = 512;
  const Array a = uniform({size, size}, 1);
  const Array identity =
      generate({size, size}, [](std::int64_t i) { return i % (size + 1) == 0 ? 1 : 0; });
  expect_equal(tk::matmul(upload(a), upload(identity)), a);
  expect_close(tk::matmul(upload(a), upload(identity), {.tf32 = true}), a, {.of_each = 0x1p-10});
}

TYPED_TEST(Matmul, ConfinesInfinityAndNanToTheirRows) {
  Array a = uniform<bf16>({19, 35}, 1, 0.5, 1);
  a.at({3, 34}) = inf;
  a.at({18, 0}) = not_a_number;
  const Array b = uniform<bf16>({35, 21}, 2, 0.5, 1);
  expect_close(tk::matmul(upload(a), upload(b)), matrix_product(a, b));
  expect_close(tk::matmul(upload<bf16>(a), upload<bf16>(b)), matrix_product(a, b));
}

TYPED_TEST(Matmul, GivesTheSameBitsEveryTime) {
  const auto a = upload<bf16>(uniform<bf16>({32, 8192}, 1));
  const auto b = upload<bf16>(uniform<bf16>({8192, 32}, 2));
  const Array first = download(tk::matmul<float>(a, b));
  for (int run = 0; run < 10; ++run) expect_equal(tk::matmul<float>(a, b), first);
}

TYPED_TEST(Matmul, ReplaysIndependentProductsThatNeedScratch) {
  const Array a = uniform<f16>({32, 8192}, 1);
  const Array b = uniform<f16>({8192, 32}, 2);
  const auto left = upload<f16>(a);
  const auto right = upload<f16>(b);
  const std::vector totals{upload(Array({32, 32}, 0)), upload(Array({32, 32}, 0))};
  const tk::Graph graph = tk::record(device(), [&] {
    tk::matmul_add(totals[0], left, right);
    tk::matmul_add(totals[1], left + left, right);
  });
  graph.run();
  graph.run();
  const Array once = matrix_product(a, b);
  expect_close(totals[0], each(once, [](double x) { return 2 * x; }));
  expect_close(totals[1], each(once, [](double x) { return 4 * x; }));
}

TYPED_TEST(Matmul, NamesWhatIsWrong) {
  const auto of = [](const Shape& shape) { return upload(Array(shape)); };
  expect_error({"matmul", "[2, 3]", "[4, 5]", "3 columns meet 4 rows"},
               [&] { tk::matmul(of({2, 3}), of({4, 5})); });
  expect_error({"matmul", "at least one axis"}, [&] { tk::matmul(of({}), of({4})); });
  expect_error({"matmul", "[2, 1, 3]", "[4, 3, 5]", "do not broadcast"},
               [&] { tk::matmul(of({2, 1, 3}), of({4, 3, 5})); });
  expect_error({"matmul", "bias", "[4]", "[5]"},
               [&] { tk::matmul(of({2, 3}), of({3, 5}), of({4})); });
  expect_error({"matmul", "bias needs a matrix"},
               [&] { tk::matmul(of({2, 3}), of({3}), of({3})); });
  expect_error({"matmul_add", "[2, 5]", "[5, 2]"},
               [&] { tk::matmul_add(of({5, 2}), of({2, 3}), of({3, 5})); });
  expect_error({"matmul_add", "repeats elements"},
               [&] { tk::matmul_add(of({5}).broadcast_to({2, 5}), of({2, 3}), of({3, 5})); });
}

}  // namespace matmul_test
