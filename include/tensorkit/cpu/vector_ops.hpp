#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

#include "tensorkit/core/config.hpp"
#include "tensorkit/cpu/eigen.hpp"
#include "tensorkit/cpu/lanes.hpp"
#include "tensorkit/expr/program.hpp"
#include "tensorkit/expr/scalar_ops.hpp"

// The opcodes of expr/scalar_ops.hpp on whole vectors.

namespace tensorkit::cpu {

using detail::Opcode;

/// `minimum`, `maximum` or `add` on two vectors of any width, or on two scalars.
template <Opcode Op, Register T>
struct Join {
  template <class V>
  TENSORKIT_INLINE V operator()(const V& a, const V& b) const {
    if constexpr (Op == Opcode::add) {
      return a + b;
    } else {
      const V chosen = (Op == Opcode::minimum ? a < b : a > b) ? a : b;
      if constexpr (std::floating_point<T>) return a != a ? a : chosen;
      return chosen;
    }
  }
};

/// A template, so that Eigen's functions are instantiated only for the ops that a program uses.
template <std::same_as<Floats> V>
TENSORKIT_INLINE auto packet(V x) {
  return (Packet)x;
}

/// Eigen's own vector square root is approximate on x86, and wrong for inf and subnormals.
template <std::same_as<Floats> V>
TENSORKIT_INLINE V square_root(V x) {
#if defined(EIGEN_VECTORIZE_AVX512)
  return _mm512_sqrt_ps(x);
#elif defined(EIGEN_VECTORIZE_AVX)
  return _mm256_sqrt_ps(x);
#elif defined(EIGEN_VECTORIZE_SSE)
  return _mm_sqrt_ps(x);
#else
  return (V)Eigen::internal::psqrt(packet(x));
#endif
}

/// Half the instructions of Eigen's, which is also wrong at both ends of the range. Results below
/// the normal range become 0.
template <std::same_as<Floats> V>
TENSORKIT_INLINE V exponential(V x) {
  constexpr float rounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  const V shifted = x * std::numbers::log2e_v<float> + rounder;
  const V twos = shifted - rounder;
  // ln 2 in two parts, of which the first multiplies exactly.
  const V rest = x - twos * 0x1.63p-1F + twos * 2.12194440e-4F;
  const V square = rest * rest;
  const V high = (rest * (1.0F / 5040) + 1.0F / 720) * square + (rest * (1.0F / 120) + 1.0F / 24);
  const V series = (high * square + (rest * (1.0F / 6) + 0.5F)) * square + rest + 1.0F;
  const auto scaled = (V)((Words)series + ((Words)shifted << 23U));
  // The product is inf past the range, and NaN for NaN.
  return x < -87.3365F ? V{} : (x < 88.7228394F ? scaled : x * 0x1p127F);
}

/// Eigen 3.4 has none for ARM. The quotient makes up for the rounding of the sum.
template <std::same_as<Floats> V>
TENSORKIT_INLINE V log_of_one_plus(V x) {
  const V sum = x + 1.0F;
  const V corrected = (V)Eigen::internal::plog(packet(sum)) * (x / (sum - 1.0F));
  const auto is_itself = (sum == 1.0F) | (x == std::numeric_limits<float>::infinity());
  return is_itself ? x : corrected;
}

/// Eigen's loses the sign of -0 and -inf.
template <std::same_as<Floats> V>
TENSORKIT_INLINE V power(V a, V b) {
  const auto is_whole = [](V x) { return (V)Eigen::internal::pfloor(packet(x)) == x; };
  const Words sign = (Words)a & 0x80000000U;
  const auto magnitude =
      (Words)Eigen::internal::generic_pow(packet((V)((Words)a ^ sign)), packet(b));
  const auto has_no_root = (a < 0.0F) & (a >= std::numeric_limits<float>::lowest());
  const V fractional = has_no_root ? splat(std::numeric_limits<float>::quiet_NaN()) : (V)magnitude;
  return is_whole(b) ? (V)(is_whole(b * 0.5F) ? magnitude : magnitude | sign) : fractional;
}

/// Functions from Eigen, with its edge cases mended.
template <Opcode Op, std::same_as<Floats> V>
TENSORKIT_INLINE V math_op(V a, [[maybe_unused]] V b = V{}) {
  namespace eigen = Eigen::internal;
  const auto x = packet(a);
  // clang-format off
  if constexpr (Op == Opcode::floor) return (V)eigen::pfloor(x);
  else if constexpr (Op == Opcode::round) return (V)eigen::print(x);
  else if constexpr (Op == Opcode::exp) return exponential(a);
  else if constexpr (Op == Opcode::expm1) return a > 30.0F ? exponential(a) : (V)eigen::generic_expm1(x);
  else if constexpr (Op == Opcode::log1p) return log_of_one_plus(a);
  else if constexpr (Op == Opcode::erf) return a != a ? a : (V)eigen::perf(x);
  else if constexpr (Op == Opcode::sqrt) return square_root(a);
  else if constexpr (Op == Opcode::rsqrt) return 1.0F / square_root(a);
  else if constexpr (Op == Opcode::sin) return (V)eigen::psin(x);
  else if constexpr (Op == Opcode::cos) return (V)eigen::pcos(x);
  else if constexpr (Op == Opcode::tanh) return a != a ? a : (V)eigen::ptanh(x);
  else if constexpr (Op == Opcode::sigmoid) return 1.0F / (1.0F + exponential(-a));
  else if constexpr (Op == Opcode::pow) return power(a, b);
  // clang-format on
  else {
    static_assert(Op == Opcode::log);
    const auto tiny = a < (std::numeric_limits<float>::min)();
    const V scaled = (V)eigen::plog(packet(tiny ? a * 0x1p24F : a));
    return tiny ? scaled - 24 * std::numbers::ln2_v<float> : scaled;
  }
}

/// Eigen's `pow` needs vector rounding, which x86 has from SSE4.1 on.
template <Opcode Op>
inline constexpr bool eigen_has =
    sizeof(Packet) == sizeof(Floats) &&
    (Op != Opcode::pow || Eigen::internal::packet_traits<float>::HasRound != 0);

template <Opcode Op>
TENSORKIT_INLINE Floats real_op(Floats a, [[maybe_unused]] Floats b) {
  // clang-format off
  if constexpr (Op == Opcode::negate) return -a;
  else if constexpr (Op == Opcode::abs) return (Floats)((Words)a & 0x7FFFFFFFU);
  else if constexpr (Op == Opcode::round_f16) return widen<f16>(narrow<f16>(a));
  else if constexpr (Op == Opcode::round_bf16) return (Floats)(bf16::encoding::narrow<Words>(a) << 16U);
  else if constexpr (Op == Opcode::add) return a + b;
  else if constexpr (Op == Opcode::subtract) return a - b;
  else if constexpr (Op == Opcode::multiply) return a * b;
  else if constexpr (Op == Opcode::divide) return a / b;
  else if constexpr (eigen_has<Op>) return math_op<Op>(a, b);
  else return each_lane<float>([&](std::size_t l) { return detail::real_op<Op>(a[l], b[l]); });
  // clang-format on
}

TENSORKIT_INLINE Words multiply_high(Words a, Words b) {
#if defined(EIGEN_VECTORIZE_AVX512)
  const __m512i even = _mm512_srli_epi64(_mm512_mul_epu32((__m512i)a, (__m512i)b), 32);
  const __m512i odd =
      _mm512_mul_epu32(_mm512_srli_epi64((__m512i)a, 32), _mm512_srli_epi64((__m512i)b, 32));
  return (Words)_mm512_mask_blend_epi32(0xAAAA, even, odd);
#elif defined(EIGEN_VECTORIZE_AVX2)
  const __m256i even = _mm256_srli_epi64(_mm256_mul_epu32((__m256i)a, (__m256i)b), 32);
  const __m256i odd =
      _mm256_mul_epu32(_mm256_srli_epi64((__m256i)a, 32), _mm256_srli_epi64((__m256i)b, 32));
  return (Words)_mm256_blend_epi32(even, odd, 0xAA);
#else
  return each_lane<std::uint32_t>(
      [&](std::size_t l) { return detail::integer_op<Opcode::multiply_high>(a[l], b[l]); });
#endif
}

/// Works on the bits, so that overflow wraps.
template <Opcode Op, Register T>
TENSORKIT_INLINE Words integer_op(Lanes<T> a, Lanes<T> b) {
  const auto x = (Words)a;
  const auto y = (Words)b;
  const Words sign = std::is_signed_v<T> ? (Words)((Ints)a >> 31) : Words{};
  // clang-format off
  if constexpr (Op == Opcode::negate) return -x;
  else if constexpr (Op == Opcode::abs) return (x ^ sign) - sign;
  else if constexpr (Op == Opcode::bit_not) return ~x;
  else if constexpr (Op == Opcode::add) return x + y;
  else if constexpr (Op == Opcode::subtract) return x - y;
  else if constexpr (Op == Opcode::multiply) return x * y;
  else if constexpr (Op == Opcode::shift_left) return y < 32U ? x << (y & 31U) : Words{};
  else if constexpr (Op == Opcode::shift_right) return y < 32U ? (Words)(a >> (b & 31)) : sign;
  else if constexpr (Op == Opcode::bit_and) return x & y;
  else if constexpr (Op == Opcode::bit_or) return x | y;
  else if constexpr (Op == Opcode::bit_xor) return x ^ y;
  else if constexpr (Op == Opcode::multiply_high) return multiply_high(x, y);
  // No processor of ours divides integer vectors.
  else return (Words)each_lane<T>([&](std::size_t l) { return detail::integer_op<Op, T>(a[l], b[l]); });
  // clang-format on
}

template <Register To, Register From>
TENSORKIT_INLINE Lanes<To> convert(Lanes<From> x) {
  if constexpr (std::floating_point<From>) {
    constexpr To highest = (std::numeric_limits<To>::max)();
    constexpr auto low = static_cast<float>(std::numeric_limits<To>::lowest());
    constexpr auto high = static_cast<float>(highest);
    const Floats safe = x >= low ? (x < high ? x : Floats{}) : (x < low ? splat(low) : Floats{});
    return x >= high ? splat(highest) : __builtin_convertvector(safe, Lanes<To>);
  } else {
    return __builtin_convertvector(x, Lanes<To>);
  }
}

template <class V, std::size_t... Lane>
TENSORKIT_INLINE V swap_pairs(const V& x, std::index_sequence<Lane...> /*unused*/) {
  return V{x[Lane ^ 1U]...};
}

/// `First` is the type of `a`. Like scalar_op, but `swap_pairs` is included.
template <Opcode Op, Register Result, Register First, std::uint32_t Immediate = 0,
          class B = Lanes<First>, class C = Lanes<First>>
TENSORKIT_INLINE Lanes<Result> vector_op(const Lanes<First>& a, [[maybe_unused]] const B& b = B{},
                                         [[maybe_unused]] const C& c = C{}) {
  if constexpr (Op == Opcode::swap_pairs) {
    return swap_pairs(a, std::make_index_sequence<lane_count>{});
  } else if constexpr (sizeof(Result) == 8 || sizeof(First) == 8) {
    return each_lane<Result>(
        [&](std::size_t l) { return detail::scalar_op<Op, Result>(a[l], b[l], c[l]); });
  } else if constexpr (Op == Opcode::convert) {
    return convert<Result, First>(a);
  } else if constexpr (Op == Opcode::select) {
    return a != 0 ? b : c;
  } else if constexpr (Op == Opcode::philox) {
    return detail::philox<Immediate>(a, b, c, [](Words x, Words y) { return multiply_high(x, y); });
  } else if constexpr (detail::is_comparison(Op)) {
    return detail::compare<Op>(a, b) ? splat(1) : Ints{};
  } else if constexpr (Op == Opcode::minimum || Op == Opcode::maximum) {
    return Join<Op, First>{}(a, b);
  } else if constexpr (std::integral<First>) {
    return (Lanes<Result>)integer_op<Op, First>(a, b);
  } else {
    return real_op<Op>(a, b);
  }
}

}  // namespace tensorkit::cpu
