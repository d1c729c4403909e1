#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

#include "support/backend.hpp"
#include "support/reference.hpp"

namespace random_test {

using namespace tensorkit::test;
using std::uint32_t;

TENSORKIT_TEST_SUITE(Random);

constexpr std::int64_t samples = 200001;
/// Five standard errors of a mean of that many values of variance 1.
const double margin = 5 / std::sqrt(samples);

double moment(const Array& x, int power) {
  return reference::mean(each(x, [=](double value) { return std::pow(value, power); }))[0];
}

struct PhiloxWord {
  static constexpr std::string_view name = "philox";
  static constexpr tk::Domain domain = tk::Domain::integer;
  static constexpr tk::Value apply(tk::Value word, tk::Value a, tk::Value b, tk::Value key) {
    return tk::where(word, tk::detail::random_word<1>(a, b, key),
                     tk::detail::random_word<0>(a, b, key));
  }
};

TYPED_TEST(Random, PhiloxGivesItsPublishedAnswers) {
  const auto words = [](double pi_digits) {
    return upload<uint32_t>(list({0, 0xFFFFFFFF, pi_digits}));
  };
  expect_equal(
      tk::apply<PhiloxWord>(upload<uint32_t>(Array({2, 1}, {0, 1})), words(0x243F6A88),
                            words(0x85A308D3), words(0x13198A2E)),
      Array({2, 3}, {0xFF1DAE59, 0x2C3F628B, 0xDD7CE038, 0x6CD10DF2, 0xAB4FD7AD, 0xF62A4C12}));
}

/// A stream's two uniform numbers for one element, worked out on the host.
std::array<double, 2> units(std::uint64_t seed, uint32_t draw, std::int64_t index) {
  const std::uint64_t start = tk::detail::mix_bits(seed);
  auto left = static_cast<uint32_t>(index);
  uint32_t right = static_cast<uint32_t>(start >> 32U) + draw;
  for (uint32_t round = 0; round < 10; ++round) {
    const std::uint64_t product = std::uint64_t{left} * 0xD256D193U;
    left = static_cast<uint32_t>((product >> 32U) ^ (start + round * 0x9E3779B9U) ^ right);
    right = static_cast<uint32_t>(product);
  }
  return {(left >> 8U) * 0x1p-24, (right >> 8U) * 0x1p-24};
}

TYPED_TEST(Random, ValuesAreTheSameOnEveryDevice) {
  const Shape shape{37, 1001};
  const tk::Rng rng(device(), 42);
  const GuardedAllocations guards;
  expect_equal(tk::rand(rng, shape),
               generate(shape, [](std::int64_t i) { return units(42, 0, i)[0]; }));
  expect_close(tk::randn(rng, shape), generate(shape, [](std::int64_t i) {
                 const auto [radius, turn] = units(42, 1, i);
                 return std::sqrt(-2 * std::log(1 - radius)) *
                        std::cos(2 * std::numbers::pi * (turn - 0.5));
               }));
}

TYPED_TEST(Random, UniformMoments) {
  const Array x = download(tk::rand(device(), {samples}, 1));
  EXPECT_NEAR(moment(x, 1), 1.0 / 2, margin * 0.3);
  EXPECT_NEAR(moment(x, 2), 1.0 / 3, margin * 0.3);
}

TYPED_TEST(Random, UniformHalvesStayBelowOne) {
  const Array x = download(tk::rand<bf16>(device(), {samples}, 1));
  EXPECT_EQ(reference::amin(x)[0], 0);
  EXPECT_EQ(reference::amax(x)[0], 1 - 0x1p-8);
  EXPECT_EQ(reference::amax(download(tk::rand<f16>(device(), {samples}, 1)))[0], 1 - 0x1p-11);
}

TYPED_TEST(Random, NormalMoments) {
  const Array x = download(tk::randn(device(), {samples}, 2));
  EXPECT_NEAR(moment(x, 1), 0, margin);
  EXPECT_NEAR(moment(x, 2), 1, margin * std::sqrt(2));
  EXPECT_NEAR(moment(x, 3), 0, margin * std::sqrt(15));
  EXPECT_NEAR(moment(x, 4), 3, margin * std::sqrt(96));
}

TYPED_TEST(Random, SeedsDrawsAndNeighboursAreUncorrelated) {
  const tk::Rng rng(device(), 0);
  const auto longer = tk::randn(rng, {samples + 1});
  const Array first = download(longer.slice(0, 0, samples));
  for (const auto& other : {longer.slice(0, 1, samples + 1), tk::randn(rng, {samples}),
                            tk::randn(device(), {samples}, 1)}) {
    EXPECT_NEAR(dot(first, download(other)) / samples, 0, margin);
  }
}

TYPED_TEST(Random, TheStateResumesAStream) {
  const tk::Rng rng(device(), 7);
  expect_equal(tk::rand(rng, {9}), download(tk::rand(device(), {9}, 7)));
  const tk::Rng resumed(device(), 7);
  resumed.state().copy_from(rng.state().to_vector());
  expect_equal(tk::rand(resumed, {9}), download(tk::rand(rng, {9})));
}

TYPED_TEST(Random, EmptyAndRankZero) {
  EXPECT_EQ(tk::randn(device(), {0, 3}, 1).shape(), (Shape{0, 3}));
  expect_equal(tk::rand(device(), {}, 1), single(units(1, 0, 0)[0]));
}

}  // namespace random_test
