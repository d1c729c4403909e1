#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/dtype.hpp"
#include "tensorkit/expr/program.hpp"

// What each Opcode means, on one element. CUDA kernels and check mode run these very functions;
// the CPU's vector code and the shaders must agree with them. No input is undefined behaviour.

namespace tensorkit::detail {

template <class T>
concept Register = Element<T> && std::same_as<T, Widened<T>>;

/// Device code may read constants, but not call the functions of <limits>.
template <class T>
inline constexpr T lowest_of = std::numeric_limits<T>::lowest();

template <class T>
inline constexpr T highest_of = (std::numeric_limits<T>::max)();

/// std::bit_cast, which device code cannot call.
template <class To, class From>
  requires(sizeof(To) == sizeof(From))
TENSORKIT_HOST_DEVICE TENSORKIT_INLINE To bits_as(From from) {
  To to;
  // NOLINTNEXTLINE(bugprone-undefined-memory-manipulation): CUDA's pairs of halves are plain bits
  std::memcpy(&to, &from, sizeof to);
  return to;
}

/// A real becomes an integer by truncation, saturating, with NaN as 0. Integers wrap.
template <Register To, Register From>
TENSORKIT_HOST_DEVICE TENSORKIT_INLINE To convert_scalar(From x) {
  if constexpr (std::floating_point<From> && std::integral<To>) {
    constexpr To lowest = lowest_of<To>;
    constexpr To highest = highest_of<To>;
    if (x != x) return 0;
    if (x <= static_cast<float>(lowest)) return lowest;
    if (x >= static_cast<float>(highest)) return highest;
  }
  return static_cast<To>(x);
}

/// Philox-2x32-10 (Salmon et al., 2011). `Word` is a u32 or a vector of them.
template <std::uint32_t Which, class Word, class MultiplyHigh>
TENSORKIT_HOST_DEVICE TENSORKIT_INLINE Word philox(Word left, Word right, Word key,
                                                   MultiplyHigh multiply_high) {
  const Word multiplier = Word{} + 0xD256D193U;
  for (int round = 0; round < 10; ++round) {
    const Word low = left * multiplier;
    left = multiply_high(left, multiplier) ^ key ^ right;
    right = low;
    key += 0x9E3779B9U;
  }
  return Which == 0 ? left : right;
}

/// Arithmetic wraps. Division truncates and gives 0 for a zero divisor, as does the remainder.
/// A shift by a negative count, or by the width or more, shifts every bit out.
template <Opcode Op, std::integral T>
TENSORKIT_HOST_DEVICE TENSORKIT_INLINE T integer_op(T a, T b) {
  using Bits = std::make_unsigned_t<T>;
  constexpr Bits width = sizeof(T) * 8;
  const auto x = static_cast<Bits>(a);
  const auto y = static_cast<Bits>(b);
  const bool negative = std::is_signed_v<T> && (x >> (width - 1)) != 0;
  const bool by_minus_one = std::is_signed_v<T> && y + 1 == 0;
  // clang-format off
  if constexpr (Op == Opcode::negate) return static_cast<T>(Bits{0} - x);
  else if constexpr (Op == Opcode::abs) return static_cast<T>(negative ? Bits{0} - x : x);
  else if constexpr (Op == Opcode::bit_not) return static_cast<T>(~x);
  else if constexpr (Op == Opcode::add) return static_cast<T>(x + y);
  else if constexpr (Op == Opcode::subtract) return static_cast<T>(x - y);
  else if constexpr (Op == Opcode::multiply) return static_cast<T>(x * y);
  else if constexpr (Op == Opcode::divide) return b == 0 ? 0 : by_minus_one ? static_cast<T>(Bits{0} - x) : a / b;
  else if constexpr (Op == Opcode::remainder) return b == 0 || by_minus_one ? 0 : a % b;
  else if constexpr (Op == Opcode::minimum) return a < b ? a : b;
  else if constexpr (Op == Opcode::maximum) return a > b ? a : b;
  else if constexpr (Op == Opcode::shift_left) return y < width ? static_cast<T>(x << y) : 0;
  else if constexpr (Op == Opcode::shift_right) return y < width ? a >> y : static_cast<T>(negative ? ~Bits{0} : 0);
  else if constexpr (Op == Opcode::bit_and) return a & b;
  else if constexpr (Op == Opcode::bit_or) return a | b;
  else if constexpr (Op == Opcode::bit_xor) return a ^ b;
  else if constexpr (Op == Opcode::multiply_high) return static_cast<T>((std::uint64_t{x} * y) >> 32U);
  else static_assert(Op != Op, "tensorkit: this op is not defined for integers");
  // clang-format on
}

/// IEEE arithmetic. `minimum` and `maximum` pass NaN on, and `round` sends ties to even.
TENSORKIT_MAY_CALL_HOST
template <Opcode Op>
TENSORKIT_HOST_DEVICE TENSORKIT_INLINE float real_op(float a, float b) {
  // clang-format off
  if constexpr (Op == Opcode::negate) return -a;
  else if constexpr (Op == Opcode::abs) return ::fabsf(a);
  else if constexpr (Op == Opcode::round_f16) return f16(a);
  else if constexpr (Op == Opcode::round_bf16) return bf16(a);
  else if constexpr (Op == Opcode::floor) return ::floorf(a);
  else if constexpr (Op == Opcode::round) return ::rintf(a);
  else if constexpr (Op == Opcode::exp) return ::expf(a);
  else if constexpr (Op == Opcode::expm1) return ::expm1f(a);
  else if constexpr (Op == Opcode::log) return ::logf(a);
  else if constexpr (Op == Opcode::log1p) return ::log1pf(a);
  else if constexpr (Op == Opcode::erf) return ::erff(a);
  else if constexpr (Op == Opcode::sqrt) return ::sqrtf(a);
  else if constexpr (Op == Opcode::rsqrt) return 1.0F / ::sqrtf(a);
  else if constexpr (Op == Opcode::sin) return ::sinf(a);
  else if constexpr (Op == Opcode::cos) return ::cosf(a);
  else if constexpr (Op == Opcode::tanh) return ::tanhf(a);
  else if constexpr (Op == Opcode::sigmoid) return 1.0F / (1.0F + ::expf(-a));
  else if constexpr (Op == Opcode::add) return a + b;
  else if constexpr (Op == Opcode::subtract) return a - b;
  else if constexpr (Op == Opcode::multiply) return a * b;
  else if constexpr (Op == Opcode::divide) return a / b;
  else if constexpr (Op == Opcode::minimum) return a < b || a != a ? a : b;
  else if constexpr (Op == Opcode::maximum) return a > b || a != a ? a : b;
  else if constexpr (Op == Opcode::pow) return ::powf(a, b);
  else static_assert(Op != Op, "tensorkit: this op is not defined for floats");
  // clang-format on
}

/// A bool for scalars, a lane mask for vectors.
template <Opcode Op, class T>
  requires(is_comparison(Op))
TENSORKIT_HOST_DEVICE TENSORKIT_INLINE auto compare(T a, T b) {
  // clang-format off
  if constexpr (Op == Opcode::equal) return a == b;
  else if constexpr (Op == Opcode::not_equal) return a != b;
  else if constexpr (Op == Opcode::less) return a < b;
  else return a <= b;
  // clang-format on
}

/// Any opcode with arguments, but `swap_pairs` and `require`, which reach beyond their element.
template <Opcode Op, Register Result, std::uint32_t Immediate = 0, Register A, Register B = A,
          Register C = A>
TENSORKIT_HOST_DEVICE TENSORKIT_INLINE Result scalar_op(A a, [[maybe_unused]] B b = {},
                                                        [[maybe_unused]] C c = {}) {
  if constexpr (Op == Opcode::convert) {
    return convert_scalar<Result>(a);
  } else if constexpr (Op == Opcode::select) {
    return a != 0 ? b : c;
  } else if constexpr (Op == Opcode::philox) {
    return philox<Immediate>(a, b, c,
                             [](A x, A y) { return integer_op<Opcode::multiply_high>(x, y); });
  } else if constexpr (is_comparison(Op)) {
    return compare<Op>(a, b) ? 1 : 0;
  } else if constexpr (std::integral<A>) {
    return integer_op<Op>(a, b);
  } else {
    return real_op<Op>(a, b);
  }
}

}  // namespace tensorkit::detail
