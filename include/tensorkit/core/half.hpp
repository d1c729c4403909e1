#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

namespace tensorkit::detail {

/// Bit-level conversions, written so that `Bits` and `Real` may be scalars or SIMD vectors.
/// Narrowing rounds to nearest, ties to even, and keeps NaN a NaN.
struct Binary16 {
  template <class Bits, class Real>
  static constexpr Bits narrow(Real value) {
    const auto bits = std::bit_cast<Bits>(value);
    const Bits magnitude = bits & 0x7FFFFFFFU;
    // Adding 0.5 aligns a subnormal's digits with the low end of the mantissa, and rounds them.
    const Bits subnormal = std::bit_cast<Bits>(std::bit_cast<Real>(magnitude) + 0.5F) - 0x3F000000U;
    const Bits normal = (magnitude - 0x38000000U + 0xFFFU + ((magnitude >> 13U) & 1U)) >> 13U;
    const Bits finite = magnitude < 0x38800000U ? subnormal : normal;
    const Bits special = magnitude > 0x7F800000U ? Bits{} + 0x7E00U : Bits{} + 0x7C00U;
    return ((bits >> 16U) & 0x8000U) | (magnitude < 0x47800000U ? finite : special);
  }

  template <class Real, class Bits>
  static constexpr Real widen(Bits bits) {
    const Bits magnitude = (bits & 0x7FFFU) << 13U;
    const Real subnormal = std::bit_cast<Real>(magnitude + 0x38800000U) - 0x1p-14F;
    const Bits normal = magnitude < 0x0F800000U ? magnitude + 0x38000000U : magnitude | 0x7F800000U;
    const Bits wide = magnitude < 0x00800000U ? std::bit_cast<Bits>(subnormal) : normal;
    return std::bit_cast<Real>(wide | ((bits & 0x8000U) << 16U));
  }
};

struct Brain16 {
  template <class Bits, class Real>
  static constexpr Bits narrow(Real value) {
    const auto bits = std::bit_cast<Bits>(value);
    const Bits rounded = bits + 0x7FFFU + ((bits >> 16U) & 1U);
    return ((bits & 0x7FFFFFFFU) > 0x7F800000U ? bits | 0x00400000U : rounded) >> 16U;
  }

  template <class Real, class Bits>
  static constexpr Real widen(Bits bits) {
    return std::bit_cast<Real>(bits << 16U);
  }
};

/// A 16-bit storage format. It has no arithmetic of its own: it widens to float.
template <class Encoding>
struct Half {
  using encoding = Encoding;

  std::uint16_t bits;

  Half() = default;

  template <class Number>
    requires std::is_arithmetic_v<Number>
  constexpr explicit Half(Number value)
      : bits(static_cast<std::uint16_t>(
            Encoding::template narrow<std::uint32_t>(static_cast<float>(value)))) {}

  constexpr operator float() const { return Encoding::template widen<float>(std::uint32_t{bits}); }
};

}  // namespace tensorkit::detail
