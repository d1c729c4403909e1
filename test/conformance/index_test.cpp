#include <cmath>
#include <cstdint>
#include <limits>

#include "support/backend.hpp"
#include "support/reference.hpp"
#include "support/reference_index.hpp"
#include "support/sizes.hpp"

namespace index_test {

using namespace tensorkit::test;
using std::int32_t;
using std::int64_t;

TENSORKIT_TEST_SUITE(Index);

Array indices_below(int64_t rows, const Shape& shape, std::uint64_t seed = 9) {
  return uniform<int32_t>(shape, seed, 0, static_cast<double>(rows));
}

/// As words in text are: row r is about 1 / r as common as the first.
Array skewed_below(int64_t rows, int64_t count) {
  return generate({count}, [=](int64_t i) {
    return std::floor(std::pow(static_cast<double>(rows), unit_random(5, i))) - 1;
  });
}

template <tk::Element T>
void expect_picks(const Shape& shape, const Shape& picks, ViewKind kind, int batch_rank = 0) {
  TENSORKIT_TRACE(tk::dtype_of<T>, shape, " by ", picks, " ", kind);
  const Array table = uniform<T>(shape, 1, 0, 250);
  const Array indices = indices_below(shape[batch_rank], picks);
  const GuardedAllocations guards;
  expect_equal(tk::get_rows(upload<T>(table, kind), upload<int32_t>(indices, kind), batch_rank),
               reference::get_rows(table, indices, batch_rank));
}

template <tk::FloatElement T>
void expect_adds(const Shape& shape, const Array& indices, ViewKind kind = ViewKind::fresh) {
  TENSORKIT_TRACE(tk::dtype_of<T>, shape, " by ", indices.shape, " ", kind);
  const Array dy = uniform<T>(reference::get_rows(Array(shape), indices).shape, 2);
  const Array sums = reference::get_rows_back(dy, indices, shape[0]);
  const TestTensor<T> gradient = upload<T>(dy, kind);
  const TestTensor<int32_t> list = upload<int32_t>(indices, kind);
  const GuardedAllocations guards;
  expect_close(tk::get_rows_back(gradient, list, shape[0]), sums);

  const Array start = uniform(shape, 3);
  const TestTensor<> target = guarded(start, kind);
  tk::get_rows_back_add(target, gradient, list);
  expect_close(target, each(start, sums, std::plus()));
  expect_guards_intact(target);
}

TYPED_TEST(Index, PicksRowsOfEveryTypeFromEveryView) {
  for (const ViewKind kind : view_kinds) {
    for (const int64_t width : {1, 2, 3, 6, 16, 70}) {
      expect_picks<float>({11, width}, {3, 5}, kind);
      expect_picks<bf16>({11, width}, {3, 5}, kind);
      expect_picks<std::uint8_t>({11, width}, {3, 5}, kind);
    }
    expect_picks<f16>({5, 3, 4}, {7}, kind);
    expect_picks<int32_t>({9}, {2, 3, 4}, kind);
    expect_picks<std::uint32_t>({4, 8}, {}, kind);
    expect_picks<int64_t>({6, 5}, {9}, kind);
  }
}

TYPED_TEST(Index, PicksRowsOfEveryWidthAndNumber) {
  for (const int64_t length : sweep_lengths()) {
    expect_picks<float>({5, length}, {4}, ViewKind::fresh);
    expect_picks<bf16>({300, 2}, {length}, ViewKind::fresh);
  }
  expect_picks<float>({many, 1}, {many}, ViewKind::fresh);
  expect_picks<float>({3, many}, {2}, ViewKind::strided);
  expect_picks<std::uint8_t>({50, 1024}, {4100}, ViewKind::fresh);  // Too large for a cache.
}

TYPED_TEST(Index, PicksFromEachTableOfABatch) {
  for (const ViewKind kind : view_kinds) {
    expect_picks<float>({2, 3, 7, 8}, {2, 3, 5}, kind, 2);
    expect_picks<bf16>({6, 10}, {6}, kind, 1);
  }
  expect_picks<float>({many, 2}, {many, 1}, ViewKind::fresh, 1);
}

TYPED_TEST(Index, TakesExpressionsAndBroadcastViews) {
  const TestTensor<> table = upload({{3, 2}, {1, 2, 3, 4, 5, 6}});
  const TestTensor<int32_t> indices = upload<int32_t>(list({1, 0}));
  expect_equal(tk::get_rows(table + table, indices + indices), {{2, 2}, {10, 12, 2, 4}});
  expect_equal(tk::get_rows(table.slice(1, 0, 1).broadcast_to({3, 4}), indices),
               {{2, 4}, {3, 3, 3, 3, 1, 1, 1, 1}});
  const TestTensor<> ones = upload(single(1)).broadcast_to({3, 2, 4});
  expect_equal(tk::get_rows_back(ones, indices.broadcast_to({3, 2}), 2), Array({2, 4}, 3));
  expect_equal(tk::get_rows_back(table + table, upload<int32_t>(list({1, 0, 1})), 2),
               {{2, 2}, {6, 8, 12, 16}});
}

TYPED_TEST(Index, AddsRowsBackOnEveryView) {
  for (const ViewKind kind : view_kinds) {
    for (const int64_t width : {1, 3, 8, 70}) {
      expect_adds<float>({11, width}, indices_below(11, {3, 100}), kind);
      expect_adds<f16>({11, width}, indices_below(11, {3, 100}), kind);
      expect_adds<bf16>({11, width}, indices_below(11, {3, 100}), kind);
    }
    expect_adds<float>({6, 3, 4}, indices_below(6, {5}), kind);
    expect_adds<float>({6}, indices_below(6, {2, 5}), kind);
    expect_adds<float>({6, 2}, single(4), kind);
  }
}

TYPED_TEST(Index, AddsBackAnyNumberOfRowsHoweverTheyAreSpread) {
  for (const int64_t length : sweep_lengths()) {
    expect_adds<float>({5, length}, indices_below(5, {7}));
    expect_adds<float>({3000, 4}, skewed_below(3000, length));
    expect_adds<float>({3, 1}, indices_below(3, {length}));
  }
  expect_adds<float>({many, 1}, indices_below(many, {300000}));
  expect_adds<float>({many, 1}, skewed_below(many, 300000));
  expect_adds<float>({5000000, 1}, indices_below(5000000, {2000}));
}

TYPED_TEST(Index, AddsBackWideRowsThatFillTheDeviceManyTimes) {
  const int64_t count = is_real_gpu() ? 50000 : 1000;
  for (const int64_t width : {33, 132}) {
    expect_adds<bf16>({count, width}, skewed_below(count, count));
  }
}

TYPED_TEST(Index, RowsThatEndOnTheEdgesOfBlocksStayApart) {
  for (const int64_t run : {31, 32, 33, 64, 1023, 1024, 1025, 2048}) {
    const Array indices =
        generate({10 * 1024}, [=](int64_t i) { return std::floor(static_cast<double>(i) / run); });
    expect_adds<float>({400, 4}, indices);
  }
}

TYPED_TEST(Index, BackAgreesWithFiniteDifferences) {
  const Array indices = list({2, 0, 2, 2, 3});
  const Array dy = uniform({5, 3}, 1);
  const auto loss = [&](const Array& table) {
    return dot(download(tk::get_rows(upload(table), upload<int32_t>(indices))), dy);
  };
  expect_close(tk::get_rows_back(upload(dy), upload<int32_t>(indices), 4),
               numeric_gradient(loss, uniform({4, 3}, 2)), {.of_largest = 1e-4});
}

TYPED_TEST(Index, SumsOfManyHitsNeitherStallNorDrift) {
  expect_equal(
      tk::get_rows_back(upload<bf16>(Array({1000}, 1)), upload<int32_t>(Array({1000}, 3)), 5),
      list({0, 0, 0, 1000, 0}));
  // Adding these one after another in f32 is off by 1%.
  const int64_t count = 1 << 20;
  expect_close(tk::get_rows_back(upload(Array({count}, 0.1)), upload<int32_t>(Array({count})), 1),
               list({static_cast<double>(0.1F) * count}));
}

TYPED_TEST(Index, BackReachesTheLastOfManyRows) {
  Array expected({many, 1});
  expected[0] = 2;
  expected[many - 1] = 5;
  expect_equal(tk::get_rows_back(upload({{3, 1}, {1, 2, 4}}),
                                 upload<int32_t>(list({many - 1, 0, many - 1})), many),
               expected);
}

TYPED_TEST(Index, BackGivesTheBitsOfOneCpuThread) {
  const TestTensor<> dy = upload(uniform({20000, 12}, 1));
  const TestTensor<int32_t> indices = upload<int32_t>(skewed_below(100, 20000));
  const tk::Cpu one{1};
  const Array expected = download(tk::get_rows_back(dy.to(one), indices.to(one), 100));
  for (int run = 0; run < 3; ++run) expect_equal(tk::get_rows_back(dy, indices, 100), expected);
}

TYPED_TEST(Index, NotANumberStaysInItsRow) {
  expect_equal(tk::get_rows_back(upload(list({1, not_a_number, 2, inf})),
                                 upload<int32_t>(list({0, 1, 2, 3})), 4),
               list({1, not_a_number, 2, inf}));
}

TYPED_TEST(Index, AddingReadsAGradientThatOverlapsTheTargetFirst) {
  const TestTensor<> target = upload(list({1, 2, 4}));
  tk::get_rows_back_add(target, target, upload<int32_t>(list({1, 2, 0})));
  expect_equal(target, list({5, 3, 6}));
}

TYPED_TEST(Index, CommonSizesTakeFewLaunches) {
  const TestTensor<> target = upload(Array({100, 4}));
  for (const auto& [count, launches] : {std::pair{128, 2U}, {8192, 4U}}) {
    const TestTensor<> dy = upload(Array({count, 4}));
    const TestTensor<int32_t> indices = upload<int32_t>(indices_below(100, {count}));
    EXPECT_LE(work_of([&] { tk::get_rows_back_add(target, dy, indices); }).launches.size(),
              launches);
    EXPECT_EQ(work_of([&] { tk::get_rows(target, indices); }).launches.size(), 1U);
  }
}

TYPED_TEST(Index, AReplayReadsTheIndicesAfresh) {
  const Array values = uniform({50, 8}, 1);
  const TestTensor<> table = upload(values);
  const TestTensor<int32_t> indices = upload<int32_t>(Array({9000}));
  TestTensor<> sums;
  auto graph = tk::record(
      device(), [&] { sums = tk::get_rows_back(tk::get_rows(table, indices), indices, 50); });
  for (const Array& next : {skewed_below(50, 9000), indices_below(20, {9000})}) {
    indices.assign(upload<int32_t>(next));
    graph.run();
    expect_close(sums, reference::get_rows_back(reference::get_rows(values, next), next, 50));
  }
}

TYPED_TEST(Index, EmptyTensorsWork) {
  const TestTensor<int32_t> none = upload<int32_t>(Array({0}));
  const TestTensor<int32_t> two = upload<int32_t>(list({1, 0}));
  expect_equal(tk::get_rows(upload(Array({0, 3})), none), Array({0, 3}));
  expect_equal(tk::get_rows(upload(Array({4, 0})), two), Array({2, 0}));
  expect_equal(tk::get_rows_back(upload(Array({0, 3})), none, 2), Array({2, 3}));
  expect_equal(tk::get_rows_back(upload(Array({2, 0})), two, 4), Array({4, 0}));
}

TYPED_TEST(Index, ABadIndexIsAnErrorAndChangesNothing) {
  using Limits = std::numeric_limits<int32_t>;
  for (const int32_t bad : {4, -1, -100, (Limits::max)(), (Limits::min)()}) {
    for (const int64_t count : {1, 3000}) {
      const std::string value = tk::detail::text("index ", bad, " is out of range");
      Array values = indices_below(4, {count});
      values[count / 2] = bad;
      const TestTensor<int32_t> indices = upload<int32_t>(values);
      const TestTensor<> table = guarded(Array({4, 8}, 7));
      const TestTensor<> dy = upload(Array({count, 8}, 1));
      const GuardedAllocations guards;
      expect_error({"get_rows:", value}, [&] { tk::get_rows(table, indices).to_vector(); });
      expect_error({"get_rows_back:", value},
                   [&] { tk::get_rows_back(dy, indices, 4).to_vector(); });
      expect_error(value, [&] {
        tk::get_rows_back_add(table, dy, indices);
        device().sync();
      });
      expect_equal(table, Array({4, 8}, 7));
      expect_guards_intact(table);
    }
  }
  const TestTensor<int32_t> first = upload<int32_t>(list({0}));
  expect_error("index 0", [&] { tk::get_rows(upload(Array({0, 2})), first).to_vector(); });
  expect_error("index 0", [&] {
    tk::get_rows_back(upload(Array({1, 2})), first, 0);
    device().sync();
  });
}

TYPED_TEST(Index, ShapeFaultsNameTheOpAndTheShapes) {
  const TestTensor<> table = upload(Array({4, 3}));
  const TestTensor<int32_t> two = upload<int32_t>(list({1, 0}));
  const TestTensor<> dy = upload(Array({2, 3}));
  expect_error({"get_rows", "[] has no axis"}, [&] { tk::get_rows(upload(single(1)), two); });
  expect_error({"get_rows", "[4, 3]", "[2]", "batch"}, [&] { tk::get_rows(table, two, 1); });
  expect_error({"get_rows", "-1"}, [&] { tk::get_rows(table, two, -1); });
  expect_error({"get_rows", "limit of 6 axes"},
               [&] { tk::get_rows(table, two.reshape({1, 1, 1, 1, 1, 2})); });
  expect_error({"get_rows_back", "[4, 3]", "[2]"}, [&] { tk::get_rows_back(table, two, 4); });
  expect_error({"get_rows_back", "negative"}, [&] { tk::get_rows_back(dy, two, -4); });
  expect_error({"get_rows_back", "limit of 2^30"}, [&] {
    tk::get_rows_back(dy.broadcast_to({1 << 30, 2, 3}), two.broadcast_to({1 << 30, 2}), 4);
  });
  expect_error({"get_rows_back_add", "[4, 3]", "[4, 2]"},
               [&] { tk::get_rows_back_add(table.slice(1, 0, 2), dy, two); });
  expect_error({"get_rows_back_add", "repeats elements"},
               [&] { tk::get_rows_back_add(table.slice(0, 0, 1).broadcast_to({4, 3}), dy, two); });
}

}  // namespace index_test
