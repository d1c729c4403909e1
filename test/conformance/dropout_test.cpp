#include <cmath>
#include <cstdint>

#include "support/backend.hpp"
#include "support/reference.hpp"
#include "support/sizes.hpp"

namespace dropout_test {

using namespace tensorkit::test;
using std::int64_t;

TENSORKIT_TEST_SUITE(Dropout);

/// 1 for each element that the first draw from `seed` keeps, as one CPU thread has it.
Array kept(const Shape& shape, double p, std::uint64_t seed) {
  const tk::Cpu cpu{1};
  return each(download(tk::dropout(tk::ones(cpu, shape), p, tk::Rng(cpu, seed))),
              [](double value) { return value != 0 ? 1 : 0; });
}

/// The share of ones among independent bits is within five standard deviations of `expected`.
void expect_share(const Array& bits, double expected) {
  const double deviation = std::sqrt(expected * (1 - expected) / static_cast<double>(bits.size()));
  EXPECT_NEAR(reference::mean(bits)[0], expected, 5 * deviation);
}

template <class T>
void expect_drops(const Shape& shape, ViewKind kind) {
  TENSORKIT_TRACE(tk::dtype_of<T>, shape, " ", kind);
  const Array x = uniform<T>(shape, 1, 1, 2);
  const Array expected =
      each(x, kept(shape, 0.3, 7), [](double a, double b) { return a * b / 0.7; });
  const tk::Rng rng(device(), 7);
  const GuardedAllocations guards;
  expect_close(tk::dropout(upload<T>(x, kind), 0.3, rng), expected);
}

TYPED_TEST(Dropout, TheChoiceDependsOnNeitherDeviceNorTypeNorView) {
  for (const ViewKind kind : sweep_views()) {
    expect_drops<float>({2, 5, 36}, kind);
    expect_drops<f16>({2, 5, 36}, kind);
    expect_drops<bf16>({2, 5, 36}, kind);
  }
  for (const Shape& shape : {Shape{}, {0, 3}, {7}, {many, 1}, {3, many + 1}}) {
    expect_drops<float>(shape, ViewKind::fresh);
  }
}

TYPED_TEST(Dropout, DropsItsShareIndependently) {
  const TestTensor<> ones = upload(Array({200000}, 1));
  const tk::Rng rng(device(), 1);
  for (const double p : {0.001, 0.1, 0.5, 0.9}) {
    const auto dropped = [&] {
      return each(download(tk::dropout(ones, p, rng)), [](double y) { return y == 0 ? 1 : 0; });
    };
    const Array first = dropped();
    expect_share(first, p);
    if (p < 0.01) continue;
    expect_share(reference::product(first, dropped()), p * p);
    expect_share(
        generate({first.size() / 2}, [&](int64_t i) { return first[2 * i] * first[2 * i + 1]; }),
        p * p);
  }
}

TYPED_TEST(Dropout, ZeroKeepsAllAndOneDropsAll) {
  Array x = uniform({1000}, 1);
  x[3] = inf;
  const tk::Rng rng(device(), 1);
  expect_equal(tk::dropout(upload(x), 0, rng), x);
  expect_equal(tk::dropout(upload(x), 1, rng), Array({1000}));
}

TYPED_TEST(Dropout, AMaskIsItsOwnGradient) {
  const tk::Rng rng(device(), 3);
  const tk::DropoutMask mask({4, 6}, 0.4, rng);
  const Array dy = uniform({4, 6}, 1);
  const auto loss = [&](const Array& x) {
    tk::dropout(upload(x), 0.5, rng);  // Later draws leave the mask alone.
    return dot(download(mask(upload(x))), dy);
  };
  expect_close(mask(upload(dy)), numeric_gradient(loss, uniform({4, 6}, 2)), {.of_largest = 1e-4});
}

TYPED_TEST(Dropout, EachReplayDrawsAnew) {
  const TestTensor<> x = upload(Array({300}, 1));
  const tk::Rng recorded(device(), 5);
  const tk::Rng eager(device(), 5);
  TestTensor<> y;
  auto graph = tk::record(device(), [&] { y = tk::dropout(x, 0.5, recorded); });
  Array last;
  for (int run = 0; run < 3; ++run) {
    graph.run();
    const Array next = download(y);
    expect_equal(tk::dropout(x, 0.5, eager), next);
    EXPECT_NE(next.values, last.values);
    last = next;
  }
}

TYPED_TEST(Dropout, FaultsNameTheCauseAndTakeNoDraw) {
  const TestTensor<> x = upload(Array({2, 3}));
  const tk::Rng rng(device(), 1);
  const std::uint32_t before = rng.state().item();
  for (const double p : {-0.1, 1.5, not_a_number}) {
    expect_error({"dropout", "must be in [0, 1]"}, [&] { tk::dropout(x, p, rng); });
  }
  EXPECT_EQ(rng.state().item(), before);
  expect_error({"dropout", "[2, 3]", "[3, 2]"}, [&] { tk::DropoutMask({3, 2}, 0.5, rng)(x); });
}

}  // namespace dropout_test
