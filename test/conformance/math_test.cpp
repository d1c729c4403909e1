#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <string_view>
#include <vector>

#include "support/backend.hpp"
#include "support/reference.hpp"

namespace math_test {

using namespace tensorkit::test;

TENSORKIT_TEST_SUITE(Math);

constexpr double smallest = (std::numeric_limits<float>::min)();
constexpr double largest = (std::numeric_limits<float>::max)();
constexpr Tolerance exact{.of_largest = 0};
/// A few units in the last place. A result that would be denormal may be 0.
constexpr Tolerance tight{.of_largest = 0, .of_each = 1e-6, .absolute = smallest};
/// For results that pass through 0 where the argument does not.
constexpr Tolerance near_roots{.of_largest = 0, .of_each = 1e-6, .absolute = 2e-7};

/// Vulkan lets a device treat denormals as 0.
constexpr bool keeps_denormals = std::string_view(backend_name) != "vulkan";

Array with_both_signs(std::vector<double> values) {
  for (const double value : std::vector(values)) values.push_back(-value);
  values.push_back(not_a_number);
  return rounded(list(values), DType::f32);
}

Array special_values() {
  std::vector<double> values{0,  1e-30, 0.5, 1,   1.5,          2,    2.5, 3,
                             20, 88,    89,  104, 0x1p23 - 0.5, 1e30, inf};
  if (keeps_denormals) values.push_back(1e-41);
  return with_both_signs(values);
}

/// Special values, every binade, and a dense sample of the range where functions bend.
Array arguments() {
  std::vector<double> values = special_values().values;
  values.insert(values.end(), {smallest, largest, 88.72, 87.3});
  for (int power = -125; power < 127; ++power) {
    values.push_back(std::ldexp(1 + unit_random(1, power), power));
  }
  for (const double range : {0.1, 2.0, 10.0, 90.0}) {
    const Array sample = uniform({500}, 2, 0, range);
    values.insert(values.end(), sample.values.begin(), sample.values.end());
  }
  return with_both_signs(values);
}

using Unary = TestTensor<> (*)(const TestTensor<>&);

void check(Unary op, double (*reference)(double), const Tolerance& tolerance,
           const Array& x = arguments(), Caller caller = Caller::current()) {
  const Array actual = download(op(upload(x)));
  for (std::int64_t i = 0; i < x.size(); ++i) {
    const Array expected = single(rounded(reference(x[i]), DType::f32));
    const auto close = [&](double a, double e) {
      return std::abs(a - e) <= tolerance.of_each * std::abs(e) + tolerance.absolute;
    };
    if (difference(single(actual[i]), expected, close).empty()) continue;
    return report(caller, tk::detail::text("f(", x[i], ") is ", actual[i], ", not ", expected[0]));
  }
}

#define TENSORKIT_CHECK_UNARY(op, formula, ...)                                                  \
  check([](const TestTensor<>& x) { return tk::eval(op(x)); }, [](double x) { return formula; }, \
        __VA_ARGS__)

TYPED_TEST(Math, Negate) { TENSORKIT_CHECK_UNARY(-, -x, exact); }
TYPED_TEST(Math, Abs) { TENSORKIT_CHECK_UNARY(tk::abs, std::abs(x), exact); }
TYPED_TEST(Math, Floor) { TENSORKIT_CHECK_UNARY(tk::floor, std::floor(x), exact); }
TYPED_TEST(Math, Round) { TENSORKIT_CHECK_UNARY(tk::round, std::rint(x), exact); }
TYPED_TEST(Math, Relu) { TENSORKIT_CHECK_UNARY(tk::relu, x <= 0 ? 0 : x, exact); }
TYPED_TEST(Math, Exp) { TENSORKIT_CHECK_UNARY(tk::exp, std::exp(x), tight); }
TYPED_TEST(Math, Expm1) { TENSORKIT_CHECK_UNARY(tk::expm1, std::expm1(x), tight); }
TYPED_TEST(Math, Log) { TENSORKIT_CHECK_UNARY(tk::log, std::log(x), tight); }
TYPED_TEST(Math, Log1p) { TENSORKIT_CHECK_UNARY(tk::log1p, std::log1p(x), tight); }
TYPED_TEST(Math, Erf) { TENSORKIT_CHECK_UNARY(tk::erf, std::erf(x), tight); }
TYPED_TEST(Math, Sqrt) { TENSORKIT_CHECK_UNARY(tk::sqrt, std::sqrt(x), tight); }
TYPED_TEST(Math, Rsqrt) { TENSORKIT_CHECK_UNARY(tk::rsqrt, 1 / std::sqrt(x), tight); }
TYPED_TEST(Math, Sin) { TENSORKIT_CHECK_UNARY(tk::sin, std::sin(x), near_roots); }
TYPED_TEST(Math, Cos) { TENSORKIT_CHECK_UNARY(tk::cos, std::cos(x), near_roots); }
TYPED_TEST(Math, Tanh) { TENSORKIT_CHECK_UNARY(tk::tanh, std::tanh(x), tight); }
TYPED_TEST(Math, Sigmoid) { TENSORKIT_CHECK_UNARY(tk::sigmoid, reference::sigmoid(x), tight); }

TYPED_TEST(Math, Silu) {
  TENSORKIT_CHECK_UNARY(tk::silu, x * reference::sigmoid(x), {.of_each = 1e-6, .absolute = 1e-35});
}

TYPED_TEST(Math, Gelu) {
  // Far below 0, 1 + erf has no digits left.
  TENSORKIT_CHECK_UNARY(tk::gelu, x * (0.5 + 0.5 * std::erf(x / std::numbers::sqrt2)),
                        {.of_each = 1e-6, .absolute = 1e-6});
}

TYPED_TEST(Math, SmallSinesKeepTheirDigits) {
  TENSORKIT_CHECK_UNARY(tk::sin, std::sin(x), tight, with_both_signs({1e-20, 1e-6, 1e-3, 0.1}));
}

#undef TENSORKIT_CHECK_UNARY

TYPED_TEST(Math, ExpOfMinusInfinityIsExactlyZero) {
  expect_equal(tk::exp(upload(list({-inf, -1000, 0}))), list({0, 0, 1}));
}

/// Every pair of special values.
struct Pairs {
  Array b = special_values();
  Array a{{b.size(), 1}, b.values};
  TestTensor<> x = upload(a);
  TestTensor<> y = upload(b);

  Array expected(double (*op)(double, double)) const { return rounded(each(a, b, op), DType::f32); }
};

TYPED_TEST(Math, ArithmeticOnSpecialValues) {
  const Pairs p;
  expect_equal(p.x + p.y, p.expected([](double a, double b) { return a + b; }));
  expect_equal(p.x - p.y, p.expected([](double a, double b) { return a - b; }));
  expect_close(p.x * p.y, p.expected([](double a, double b) { return a * b; }), tight);
  expect_close(p.x / p.y, p.expected([](double a, double b) { return a / b; }), tight);
}

TYPED_TEST(Math, MinAndMaxPassNaNOn) {
  const Pairs p;
  expect_equal((tk::min)(p.x, p.y), p.expected(reference::minimum));
  expect_equal((tk::max)(p.x, p.y), p.expected(reference::maximum));
}

TYPED_TEST(Math, ComparisonsOnSpecialValues) {
  const Pairs p;
  const auto& x = p.x;
  const auto& y = p.y;
  expect_equal((x == y) + 2 * (x != y) + 4 * (x < y) + 8 * (x <= y) + 16 * (x > y) + 32 * (x >= y),
               p.expected([](double a, double b) {
                 return (a == b) + 2.0 * (a != b) + 4 * (a < b) + 8 * (a <= b) + 16 * (a > b) +
                        32 * (a >= b);
               }));
}

TYPED_TEST(Math, Pow) {
  const auto power = [](double a, double b) { return std::pow(a, b); };
  // The error of a logarithm grows with the exponent that multiplies it.
  const Pairs p;
  expect_close(tk::pow(p.x, p.y), p.expected(power),
               {.of_largest = 0, .of_each = 2e-5, .absolute = smallest});
  const Array base = uniform({1000}, 1, 0.01, 10);
  const Array exponent = uniform({1000}, 2, -3, 3);
  expect_close(tk::pow(upload(base), upload(exponent)), each(base, exponent, power),
               {.of_largest = 0, .of_each = 2e-6});
}

template <class T>
void check_silu_back() {
  const Array dy = uniform<T>({7, 300}, 1);
  const Array x = uniform<T>(dy.shape, 2, -12, 12);
  const Array expected = each(dy, x, [](double slope, double at) {
    const double gate = reference::sigmoid(at);
    return slope * gate * (1 + at * (1 - gate));
  });
  for (const ViewKind kind : {ViewKind::fresh, ViewKind::offset_1, ViewKind::offset_3}) {
    TENSORKIT_TRACE(tk::dtype_of<T>, " ", kind);
    expect_close(tk::silu_back(upload<T>(dy, kind), upload<T>(x, kind)), expected);
  }
}

TYPED_TEST(Math, SiluBack) {
  check_silu_back<float>();
  check_silu_back<f16>();
  check_silu_back<bf16>();
}

TYPED_TEST(Math, SiluBackDoesNotOverflow) {
  expect_close(tk::silu_back(upload(Array({5}, 1)), upload(list({-1000, -90, 0, 90, 1000}))),
               list({0, 0, 0.5, 1, 1}));
}

TYPED_TEST(Math, SiluBackIsTheSlopeOfSilu) {
  const Array x = uniform({16}, 1, -4, 4);
  const Array dy = uniform({16}, 2);
  const auto loss = [&](const Array& at) { return dot(download(tk::silu(upload(at))), dy); };
  expect_close(tk::silu_back(upload(dy), upload(x)), numeric_gradient(loss, x), {2e-4});
}

/// The value of a 16-bit pattern, from the format's definition.
double decode(int bits, int fraction_bits) {
  const int top_exponent = (1 << (15 - fraction_bits)) - 1;
  const int exponent = (bits & 0x7FFF) >> fraction_bits;
  const double fraction = std::ldexp(bits & ((1 << fraction_bits) - 1), -fraction_bits);
  const double sign = bits < 0x8000 ? 1 : -1;
  if (exponent == top_exponent) return fraction == 0 ? sign * inf : not_a_number;
  return sign *
         std::ldexp(fraction + (exponent != 0 ? 1 : 0), (std::max)(exponent, 1) - top_exponent / 2);
}

template <class T>
void check_every_pattern(int fraction_bits) {
  std::vector<T> patterns(1 << 16);
  Array values({1 << 16});
  for (int bits = 0; T & pattern : patterns) {
    pattern.bits = static_cast<std::uint16_t>(bits);
    values[bits] = decode(bits, fraction_bits);
    ++bits;
  }
  expect_equal(tk::cast<float>(tk::tensor(device(), patterns)), values);

  // Each finite value, and the floats just below, at and just above the middle of the gap after it.
  std::vector<double> inputs{inf, not_a_number, largest};
  std::vector<double> expected{inf, not_a_number, inf};
  for (int bits = 0; std::isfinite(values[bits]); ++bits) {
    const double low = values[bits];
    const double high = values[bits + 1];
    const double gap = std::isinf(high) ? low - values[bits - 1] : high - low;
    const auto middle = std::bit_cast<std::uint32_t>(static_cast<float>(low + gap / 2));
    inputs.insert(inputs.end(), {low, std::bit_cast<float>(middle - 1),
                                 std::bit_cast<float>(middle), std::bit_cast<float>(middle + 1)});
    expected.insert(expected.end(), {low, low, bits % 2 == 0 ? low : high, high});
  }
  const auto wide = upload(with_both_signs(inputs));
  expect_equal(tk::cast<T>(wide), with_both_signs(expected));
  expect_equal(tk::cast<float>(tk::cast<T>(wide)), with_both_signs(expected));
}

TYPED_TEST(Math, EveryF16WidensAndRoundsToNearestEven) { check_every_pattern<f16>(10); }
TYPED_TEST(Math, EveryBf16WidensAndRoundsToNearestEven) { check_every_pattern<bf16>(7); }

}  // namespace math_test
