#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>
#include <tuple>
#include <vector>

#include "support/backend.hpp"

namespace integer_test {

using namespace tensorkit::test;
using std::int32_t;
using std::int64_t;
using std::uint32_t;
using std::uint8_t;
using tk::Value;

TENSORKIT_TEST_SUITE(Integer);

constexpr std::array<std::string_view, 21> op_names{"+", "-",  "*",  "/",   "%",   "<<",     ">>",
                                                    "&", "|",  "^",  "min", "max", "negate", "abs",
                                                    "~", "==", "!=", "<",   "<=",  ">",      ">="};

/// All integer ops in one kernel: `which` is a position in `op_names`.
struct AnyOp {
  static constexpr std::string_view name = "any_op";
  static constexpr tk::Domain domain = tk::Domain::integer;
  static constexpr Value apply(Value which, Value a, Value b) {
    const std::array results{a + b,  a - b,      a * b, a / b,  a % b,           a << b,
                             a >> b, a & b,      a | b, a ^ b,  (tk::min)(a, b), (tk::max)(a, b),
                             -a,     tk::abs(a), ~a,    a == b, a != b,          a<b, a <= b, a> b,
                             a >= b};
    Value chosen = a;
    for (std::size_t op = 0; op < results.size(); ++op) {
      chosen = tk::where(which == op, tk::detail::convert(results[op], a.type), chosen);
    }
    return chosen;
  }
};

__extension__ using Wide = __int128;

/// The same in arithmetic that cannot overflow. The caller wraps the results.
std::array<Wide, op_names.size()> exact_results(Wide a, Wide b, int width) {
  const bool shifts_out = b < 0 || b >= width;
  return {a + b,
          a - b,
          a * b,
          b == 0 ? 0 : a / b,
          b == 0 ? 0 : a % b,
          shifts_out ? 0 : a << b,
          a >> (shifts_out ? width : b),
          a & b,
          a | b,
          a ^ b,
          a < b ? a : b,
          a > b ? a : b,
          -a,
          a < 0 ? -a : a,
          ~a,
          a == b,
          a != b,
          a<b, a <= b, a>
              b,
          a >= b};
}

template <std::integral T>
std::vector<T> edge_values() {
  std::vector<T> values;
  for (const int power : {0, 2, 3, 5, 6, 7, 16, 24, 31, 32, 53, 63}) {
    for (const int step : {-1, 0, 1}) {
      const Wide value = (Wide{1} << power) + step;
      values.insert(values.end(), {static_cast<T>(value), static_cast<T>(-value)});
    }
  }
  for (unsigned seed = 0; seed < 13; ++seed) {
    values.push_back(static_cast<T>(tk::detail::mix_bits(seed) >> (seed * 3)));
  }
  return values;
}

template <std::integral T>
void check_every_op() {
  const std::vector<T> values = edge_values<T>();
  const std::size_t count = values.size();
  const auto b = tk::tensor(device(), values);
  const auto which = upload<T>(generate({op_names.size(), 1, 1}, [](int64_t op) { return op; }));
  const std::vector<T> actual =
      tk::eval(tk::apply<AnyOp>(which, b.reshape({-1, 1}), b)).to_vector();
  for (std::size_t op = 0; op < op_names.size(); ++op) {
    for (std::size_t pair = 0; pair < count * count; ++pair) {
      const T x = values[pair / count];
      const T y = values[pair % count];
      const auto expected = static_cast<T>(exact_results(x, y, sizeof(T) * 8)[op]);
      const T found = actual[op * count * count + pair];
      if (found == expected) continue;
      ADD_FAILURE() << tk::detail::text(x, " ", op_names[op], " ", y, " is ", found, ", not ",
                                        expected);
      break;
    }
  }
}

TYPED_TEST(Integer, EveryOpOnInt32) { check_every_op<int32_t>(); }
TYPED_TEST(Integer, EveryOpOnUint32) { check_every_op<uint32_t>(); }
TYPED_TEST(Integer, EveryOpOnInt64) { check_every_op<int64_t>(); }
TYPED_TEST(Integer, EveryOpOnUint8) { check_every_op<uint8_t>(); }

TYPED_TEST(Integer, BytesWrapAfterEachOp) {
  expect_equal((upload<uint8_t>(list({200, 10})) + 100) / 2, list({22, 55}));
}

TYPED_TEST(Integer, ScalarsAreExact) {
  constexpr int64_t odd = (int64_t{1} << 60) + 1;
  EXPECT_EQ(tk::eval(tk::full<int64_t>(device(), {}, odd) - -odd).item(), 2 * odd);
  EXPECT_EQ(tk::full<int32_t>(device(), {}, 16777217).item(), 16777217);
}

TYPED_TEST(Integer, AScalarThatDoesNotFitIsRefused) {
  expect_error({"add", "256", "u8"}, [] { upload<uint8_t>(list({1})) + 256; });
  expect_error({"multiply", "-1", "u32"}, [] { upload<uint32_t>(list({1})) * -1; });
}

TYPED_TEST(Integer, CompoundAssignment) {
  const auto x = upload<int32_t>(list({29, -29}));
  x %= 8;
  x <<= 4;
  x >>= 1;
  expect_equal(x, list({40, -40}));
  x |= 3;
  x &= 0x3E;
  x ^= 6;
  expect_equal(x, list({44, 28}));
}

/// What `cast` promises: reals saturate, with NaN as 0, and integers wrap.
template <class To, class From>
To converted(From value) {
  if constexpr (std::integral<To> && std::floating_point<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<double>(Limits::lowest())) return Limits::lowest();
    if (value >= static_cast<double>((Limits::max)())) return (Limits::max)();
  }
  return static_cast<To>(value);
}

/// Casts to several types in one kernel.
template <class... To>
struct Casts {
  static constexpr auto apply(Value x) { return std::array{tk::cast<To>(x)...}; }

  template <class From>
  static void check(const std::vector<From>& values) {
    const auto x = tk::tensor(device(), values);
    const std::tuple results{tk::empty<To>(device(), x.shape())...};
    tk::detail::map_into<Casts, TestDevice, To...>("cast", {std::get<TestTensor<To>>(results)...},
                                                   x);
    (compare(std::get<TestTensor<To>>(results).to_vector(), values), ...);
  }

  template <class Result, class From>
  static void compare(const std::vector<Result>& actual, const std::vector<From>& values) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (actual[i] == converted<Result>(values[i])) continue;
      return report(Caller::current(), tk::detail::text(tk::dtype_of<From>, " ", values[i], " as ",
                                                        tk::dtype_of<Result>, " is ", actual[i]));
    }
  }
};

TYPED_TEST(Integer, CastsFromIntegersWrapOrRound) {
  using All = Casts<int32_t, uint32_t, int64_t, uint8_t, float>;
  All::check(edge_values<int32_t>());
  All::check(edge_values<uint32_t>());
  All::check(edge_values<int64_t>());
  All::check(edge_values<uint8_t>());
}

TYPED_TEST(Integer, CastsFromRealsTruncateAndSaturate) {
  std::vector values{static_cast<float>(not_a_number)};
  for (const double value : {0.0, 0.9, 1.5, 254.9, 255.5, 256.0, 1e6, 0x1p31 - 128, 0x1p31, 3e9,
                             0x1p32, 1e15, 0x1.fffffep62, 0x1p63, 1e30, inf}) {
    values.insert(values.end(), {static_cast<float>(value), static_cast<float>(-value)});
  }
  Casts<int32_t, uint32_t, int64_t, uint8_t>::check(values);
}

}  // namespace integer_test
