#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <string_view>
#include <vector>

#include "support/backend.hpp"
#include "support/reference_rope.hpp"
#include "support/sizes.hpp"

namespace rope_test {

using namespace tensorkit::test;
using std::int32_t;
using std::int64_t;
using tk::RopeMode;
using tk::RopeOptions;

TENSORKIT_TEST_SUITE(Rope);

/// For a head of 32 channels.
constexpr std::array every_mode{
    RopeOptions{.mode = RopeMode::normal, .dims = 32},
    RopeOptions{.mode = RopeMode::neox, .dims = 32},
    RopeOptions{.mode = RopeMode::multi, .dims = 32, .sections = {4, 3, 2, 1}},
    RopeOptions{.mode = RopeMode::interleaved, .dims = 32, .sections = {5, 3, 3, 2}},
    RopeOptions{.mode = RopeMode::vision, .dims = 16, .sections = {8, 8, 0, 0}}};

RopeOptions with_yarn(RopeOptions options) {
  options.freq_scale = 0.25;
  options.ext_factor = 0.75;
  options.attn_factor = 1.4;
  options.original_context = 512;
  return options;
}

Array positions_for(const RopeOptions& options, int64_t tokens, double low = 0,
                    double high = 131072) {
  const bool sections = options.mode >= RopeMode::multi;
  return uniform<int32_t>(sections ? Shape{4, tokens} : Shape{tokens}, 5, low, high);
}

Array head(const std::vector<double>& channels) { return {{1, 1, 1, channels.size()}, channels}; }

template <class T = float>
void expect_turns(const Shape& shape, const Array& positions, const RopeOptions& options,
                  ViewKind kind = ViewKind::fresh) {
  TENSORKIT_TRACE(tk::dtype_of<T>, shape, " mode ", static_cast<int>(options.mode), " ", kind);
  const Array x = uniform<T>(shape, 1);
  const TestTensor<T> input = upload<T>(x, kind);
  const TestTensor<int32_t> at = upload<int32_t>(positions, kind);
  const GuardedAllocations guards;
  expect_close(tk::rope(input, at, options), reference::rope(x, positions, options));
  expect_close(tk::rope_back(input, at, options), reference::rope(x, positions, options, -1));
}

TYPED_TEST(Rope, TurnsOnlyTheLeadingHeadsIfAsked) {
  const TestTensor<> x = upload(uniform({2, 3, 5, 32}, 1));
  for (const RopeOptions& options : every_mode) {
    const tk::RopeTable table(upload<int32_t>(positions_for(options, 3)), 32, with_yarn(options));
    const TestTensor<> y = tk::rope(x, table, 2);
    expect_close(y.slice(2, 0, 2), download(tk::rope(x.slice(2, 0, 2), table)));
    expect_equal(y.slice(2, 2, 5), download(x.slice(2, 2, 5)));
    expect_error("does not have 6 heads", [&] { tk::rope_back(x, table, 6); });
  }
}

TYPED_TEST(Rope, GivesWhatGgmlGivesInEveryMode) {
  constexpr Tolerance four_places{.of_largest = 0, .absolute = 6e-5};
  const TestTensor<> x = upload(head({1, 2, 3, 4, 5, 6, 7, 8}));
  const TestTensor<int32_t> one = upload<int32_t>(list({3}));
  const TestTensor<int32_t> four = upload<int32_t>({{4, 1}, {3, 5, 7, 9}});
  const auto turn = [&](RopeMode mode, int64_t dims, const std::array<int, 4>& sections) {
    return tk::rope(x, sections[0] == 0 ? one : four,
                    {.mode = mode, .dims = dims, .freq_base = 100, .sections = sections});
  };
  expect_close(turn(RopeMode::normal, 8, {}),
               head({-1.2722, -1.8389, -1.5023, 4.7690, 3.0036, 7.2096, 6.2107, 8.6271}),
               four_places);
  expect_close(turn(RopeMode::neox, 4, {}), head({-1.4134, 0.7286, -2.8289, 4.4124, 5, 6, 7, 8}),
               four_places);
  expect_close(turn(RopeMode::multi, 8, {2, 1, 1, 0}),
               head({-1.6956, -3.7104, -0.7232, 2.1460, -4.8088, 5.1218, 7.5814, 8.6830}),
               four_places);
  expect_close(turn(RopeMode::interleaved, 8, {2, 1, 1, 0}),
               head({-1.6956, -6.0204, -2.2150, 3.2242, -4.8088, 1.9378, 7.2865, 8.3429}),
               four_places);
  expect_close(turn(RopeMode::vision, 4, {2, 2, 0, 0}),
               head({-1.6956, 0.1376, 7.5635, -0.3251, -4.8088, 6.3231, -0.8911, 8.9384}),
               four_places);
  const RopeOptions yarn{
      .freq_base = 100, .freq_scale = 0.25, .ext_factor = 1, .original_context = 512};
  expect_close(tk::rope(x, one, yarn, upload(list({1, 2, 1, 4}))),
               head({-1.9307, -0.4581, 1.8703, 4.4598, -5.4755, 7.1867, 8.4674, 9.1558}),
               four_places);
}

TYPED_TEST(Rope, MatchesReferenceOnEveryView) {
  const Shape shape{2, 5, 3, 32};
  for (const ViewKind kind : sweep_views()) {
    for (const RopeOptions& options : every_mode) {
      const Array positions = positions_for(options, 5);
      expect_turns(shape, positions, with_yarn(options), kind);
      if (options.mode >= RopeMode::multi) continue;
      expect_turns<f16>(shape, positions, options, kind);
      expect_turns<bf16>(shape, positions, options, kind);
    }
  }
}

TYPED_TEST(Rope, ChannelsOutsideTheWindowAreCopiedUnscaled) {
  for (RopeOptions options : std::span(every_mode).first(4)) {
    for (const int64_t offset : {0, 2, 8}) {
      for (const int64_t dims : {2, 6, 20}) {
        options.offset = offset;
        options.dims = dims;
        expect_turns({1, 3, 2, 29}, positions_for(options, 3), with_yarn(options));
      }
    }
  }
}

TYPED_TEST(Rope, FactorsDivideTheFrequenciesExactly) {
  const Array x = uniform({1, 6, 2, 32}, 1);
  Array factors = uniform({16}, 2, 0.9, 8);
  factors[1] = 0x1.8p-7;
  factors[2] = 30000;
  for (const RopeOptions& options : every_mode) {
    const Array positions = positions_for(options, 6);
    const TestTensor<int32_t> at = upload<int32_t>(positions);
    expect_close(tk::rope(upload(x), at, options, upload(factors, ViewKind::reversed)),
                 reference::rope(x, positions, options, 1, factors));
    expect_close(tk::rope_back(upload(x), at, options, upload(factors)),
                 reference::rope(x, positions, options, -1, factors));
  }
}

TYPED_TEST(Rope, StaysAccurateAtFarPositions) {
  for (const RopeMode mode : {RopeMode::normal, RopeMode::neox}) {
    expect_close(tk::rope(upload({{1, 2, 1, 2}, {1, 0, 1, 0}}),
                          upload<int32_t>(list({257, 131071})), {.mode = mode}),
                 {{1, 2, 1, 2}, {0.819306, -0.573357, -0.817983, -0.575242}});
    const double last = (std::numeric_limits<int32_t>::max)();
    expect_turns({1, 5, 1, 256}, list({131071, -131071, -1, last, -last - 1}),
                 {.mode = mode, .dims = 256, .freq_base = 500000});
  }
}

TYPED_TEST(Rope, ScalesAreAppliedOnce) {
  const TestTensor<> x = upload(head({1, 0}));
  const TestTensor<int32_t> zero = upload<int32_t>(list({0}));
  for (const RopeMode mode : {RopeMode::normal, RopeMode::neox}) {
    expect_close(tk::rope(x, upload<int32_t>(list({4})), {.mode = mode, .freq_scale = 0.25}),
                 head({0.540302, 0.841471}));
    const RopeOptions yarn{.mode = mode, .freq_scale = 0.25, .ext_factor = 1};
    expect_close(tk::rope(x, zero, yarn), head({1.138629, 0}));
    expect_close(tk::rope_back(x, zero, yarn), head({1.138629, 0}));
  }
}

TYPED_TEST(Rope, EachSequenceMayHaveItsOwnPositions) {
  for (const RopeOptions& options : std::span(every_mode).first(2)) {
    expect_turns({4, 3, 2, 32}, uniform<int32_t>({4, 3}, 1, 0, 1000), options);
  }
}

TYPED_TEST(Rope, AnyAxisMayBeLongOrEmpty) {
  for (const RopeMode mode : {RopeMode::normal, RopeMode::neox}) {
    for (int axis = 0; axis < 4; ++axis) {
      for (const int64_t extent : {many, int64_t{0}}) {
        Shape shape{1, 1, 1, 2};
        shape[axis] = extent;
        expect_turns(shape, positions_for({}, shape[1]), {.mode = mode, .dims = shape[3]});
      }
    }
  }
}

TYPED_TEST(Rope, BackAgreesWithFiniteDifferences) {
  const Array dy = uniform({1, 2, 1, 32}, 1);
  for (RopeOptions options : every_mode) {
    if (options.mode != RopeMode::vision) {
      options.dims = 20;
      options.offset = 4;
    }
    const tk::RopeTable table(upload<int32_t>(positions_for(options, 2)), 32, with_yarn(options));
    const auto loss = [&](const Array& x) { return dot(download(tk::rope(upload(x), table)), dy); };
    expect_close(tk::rope_back(upload(dy), table), numeric_gradient(loss, uniform(dy.shape, 2)),
                 {.of_largest = 1e-4});
  }
}

TYPED_TEST(Rope, WithATableItIsOneLaunch) {
  const TestTensor<> x = upload(uniform({2, 3, 4, 32}, 1));
  for (const RopeOptions& options : every_mode) {
    const tk::RopeTable table(upload<int32_t>(positions_for(options, 3)), 32, options);
    EXPECT_EQ(work_of([&] { tk::rope(x, table); }).launches.size(), 1U);
  }
}

TYPED_TEST(Rope, AReplayReadsThePositionsAfresh) {
  const Array values = uniform({1, 2, 1, 32}, 1);
  const Array factors = uniform({16}, 2, 1, 2);
  const TestTensor<> x = upload(values);
  const TestTensor<> divisors = upload(factors);
  const TestTensor<int32_t> at = upload<int32_t>(Array({2}));
  TestTensor<> y;
  auto graph = tk::record(device(), [&] { y = tk::rope(x, at, {}, divisors); });
  for (const int32_t first : {5, 9000}) {
    at.copy_from({first, 77});
    graph.run();
    expect_close(y, reference::rope(values, list({1.0 * first, 77}), {.dims = 32}, 1, factors));
  }
}

TYPED_TEST(Rope, FaultsNameTheCause) {
  const TestTensor<> x = upload(Array({2, 3, 1, 8}));
  const TestTensor<int32_t> at = upload<int32_t>(Array({3}));
  const TestTensor<int32_t> four = at.broadcast_to({4, 3});
  const auto refuses = [&](const RopeOptions& options, std::string_view cause) {
    expect_error({"rope", cause},
                 [&] { tk::rope(x, options.mode >= RopeMode::multi ? four : at, options); });
  };
  refuses({.dims = 3}, "dims 3");
  refuses({.dims = 10}, "head width 8");
  refuses({.dims = 4, .offset = 6}, "offset 6");
  refuses({.offset = -2}, "offset -2");
  refuses({.freq_base = 0}, "freq_base 0");
  refuses({.freq_scale = 100}, "limit of 8");
  refuses({.ext_factor = 1, .original_context = -1}, "original_context -1");
  refuses({.ext_factor = 1, .beta_fast = 0}, "beta_fast 0");
  refuses({.mode = RopeMode::multi}, "needs sections");
  refuses({.mode = RopeMode::vision, .dims = 8, .sections = {2, 2, 0, 0}}, "half of 8");
  expect_error({"rope", "[6, 8]", "(B, T, H, D)"}, [&] { tk::rope(x.reshape({6, 8}), at); });
  expect_error({"rope_back", "[2, 3, 1, 8]", "[2]"}, [&] { tk::rope_back(x, at.slice(0, 0, 2)); });
  expect_error({"rope", "[2, 3, 1, 8]", "[4, 3]"}, [&] { tk::rope(x, four); });
  expect_error({"rope", "[3]", "(4, T)"},
               [&] { tk::rope(x, at, {.mode = RopeMode::multi, .sections = {4, 0, 0, 0}}); });
  expect_error({"rope", "[3]", "4 pairs"}, [&] { tk::rope(x, at, {}, upload(Array({3}, 1))); });
  expect_error({"rope", "head width 4"}, [&] { tk::rope(x, tk::RopeTable(at, 4)); });
}

}  // namespace rope_test
