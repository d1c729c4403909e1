#include <cstdint>
#include <vector>

#include "support/backend.hpp"
#include "support/reference_index.hpp"
#include "support/sizes.hpp"

namespace repeat_test {

using namespace tensorkit::test;
using std::int32_t;
using std::int64_t;

TENSORKIT_TEST_SUITE(Repeat);
TENSORKIT_TEST_SUITE(Concat);

template <class T>
void expect_tiles(const Shape& tile, const Shape& whole, ViewKind kind = ViewKind::fresh) {
  TENSORKIT_TRACE(tk::dtype_of<T>, tile, " to ", whole, " ", kind);
  const Array x = uniform<T>(tile, 1, -50, 50);
  const Array dy = uniform<T>(whole, 2, -20, 50);
  const GuardedAllocations guards;
  expect_equal(tk::repeat(upload<T>(x, kind), whole), reference::repeat(x, whole));
  expect_close(tk::repeat_back(upload<T>(dy, kind), tile), reference::repeat_back(dy, tile));
}

TYPED_TEST(Repeat, TilesWholeCopies) {
  expect_equal(tk::repeat(upload(list({1, 2})), {4}), list({1, 2, 1, 2}));
  expect_equal(tk::repeat_back(upload(list({1, 2, 4, 8})), {2}), list({5, 10}));
}

TYPED_TEST(Repeat, MatchesReferenceOnEveryView) {
  for (const ViewKind kind : sweep_views()) {
    expect_tiles<float>({3, 1, 12}, {6, 5, 24}, kind);
    expect_tiles<f16>({12}, {7, 12}, kind);
    expect_tiles<bf16>({3, 4}, {2, 3, 8}, kind);
  }
  expect_tiles<int32_t>({2, 3}, {4, 9});
}

TYPED_TEST(Repeat, TilesAnyAxes) {
  const Shape tile{2, 3, 2, 4};
  for (int axes = 0; axes < 16; ++axes) {
    Shape whole = tile;
    for (int axis = 0; axis < 4; ++axis) whole[axis] *= 1 + (axes >> axis & 1);
    expect_tiles<float>(tile, whole);
  }
  expect_tiles<bf16>({2, 2, 2, 2, 2, 2}, {4, 4, 6, 4, 4, 4});
  expect_tiles<int32_t>({3, 2, 2, 2, 2}, {3, 4, 4, 4, 4});
  expect_tiles<float>({2, 2, 2, 2, 2, 2}, {2, 2, 2, 2, 2, 2}, ViewKind::transposed);
  expect_tiles<float>({}, {});
  expect_tiles<float>({}, {3, 2});
  expect_tiles<float>({1, 1}, {1, 1, 1});
}

TYPED_TEST(Repeat, AnyAxisMayBeLong) {
  expect_tiles<float>({3}, {many, 3});
  expect_tiles<float>({many}, {2, many});
  expect_tiles<float>({many, 1}, {many, 3});
  expect_tiles<float>({2}, {many});
}

TYPED_TEST(Repeat, SumsOfBf16DoNotStall) {
  expect_equal(tk::repeat_back(upload<bf16>(Array({1000}, 1)), {1}), list({1000}));
  expect_equal(tk::repeat_back<float>(upload<bf16>(Array({1001, 2}, 1)), {2}), list({1001, 1001}));
}

TYPED_TEST(Repeat, TheResultIsAlwaysACopy) {
  const TestTensor<> x = upload(list({1, 2}));
  const TestTensor<> same = tk::repeat(x, {2});
  const TestTensor<> back = tk::repeat_back(x, {2});
  x.copy_from({0.0F, 0.0F});
  expect_equal(same, list({1, 2}));
  expect_equal(back, list({1, 2}));
}

TYPED_TEST(Repeat, BackAgreesWithFiniteDifferences) {
  const Array dy = uniform({2, 4, 9}, 1);
  const auto loss = [&](const Array& x) {
    return dot(download(tk::repeat(upload(x), dy.shape)), dy);
  };
  expect_close(tk::repeat_back(upload(dy), {2, 3}), numeric_gradient(loss, uniform({2, 3}, 2)),
               {.of_largest = 1e-4});
}

TYPED_TEST(Repeat, EmptyTensorsWork) {
  expect_tiles<float>({2, 3}, {0, 6});
  expect_tiles<float>({0, 3}, {0, 6});
}

TYPED_TEST(Repeat, FaultsNameTheOpAndTheShapes) {
  const TestTensor<> x = upload(Array({2, 3}));
  expect_error({"repeat", "[2, 3]", "[2, 4]"}, [&] { tk::repeat(x, {2, 4}); });
  expect_error({"repeat", "[2, 3]", "[6]"}, [&] { tk::repeat(x, {6}); });
  expect_error({"repeat", "negative"}, [&] { tk::repeat(x, {-2, 3}); });
  expect_error({"repeat", "[0]", "[4]"}, [&] { tk::repeat(upload(Array({0})), {4}); });
  expect_error({"repeat_back", "[2]", "[2, 3]"}, [&] { tk::repeat_back(x, {2}); });
}

template <class T>
void expect_joins(int axis, ViewKind kind) {
  TENSORKIT_TRACE(tk::dtype_of<T>, " along ", axis, " ", kind);
  Shape shape{3, 4, 5};
  const Array a = uniform<T>(shape, 1, 0, 200);
  shape[axis] = 8;
  const Array b = uniform<T>(shape, 2, 0, 200);
  const GuardedAllocations guards;
  expect_equal(tk::concat(upload<T>(a, kind), upload<T>(b, kind), axis),
               reference::concat(a, b, axis));
}

TYPED_TEST(Concat, JoinsAlongAnyAxisOfEveryView) {
  for (const ViewKind kind : sweep_views()) {
    for (const int axis : {0, 1, -1}) expect_joins<float>(axis, kind);
    expect_joins<f16>(-1, kind);
    expect_joins<bf16>(-2, kind);
  }
  expect_joins<std::uint8_t>(2, ViewKind::offset_1);
}

TYPED_TEST(Concat, TakesListsEmptyPartsAndExpressions) {
  const TestTensor<> a = upload(list({1, 2}));
  const TestTensor<> none = upload(Array({0}));
  expect_equal(tk::concat({none, a, none, a.slice(0, 1, 2)}, 0), list({1, 2, 2}));
  expect_equal(tk::concat(std::vector{a}, -1), list({1, 2}));
  expect_equal(tk::concat(a + a, a, 0), list({2, 4, 1, 2}));
  expect_equal(tk::concat(none, none, 0), Array({0}));
  const Array tall = uniform({many, 1}, 1);
  expect_equal(tk::concat(upload(tall), upload(tall), 1), reference::concat(tall, tall, 1));
}

TYPED_TEST(Concat, FaultsNameTheOpAndTheShapes) {
  const TestTensor<> a = upload(Array({2, 3}));
  expect_error({"concat", "[2, 3]", "[3, 2]"}, [&] { tk::concat(a, a.transpose(0, 1), 0); });
  expect_error({"concat", "[2, 3]", "[6]"}, [&] { tk::concat(a, a.reshape({6}), 0); });
  expect_error({"concat", "axis 2"}, [&] { tk::concat(a, a, 2); });
  expect_error({"concat", "empty"}, [&] { tk::concat(std::vector<TestTensor<>>{}, 0); });
}

}  // namespace repeat_test
