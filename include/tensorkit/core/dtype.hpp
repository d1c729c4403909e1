#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "tensorkit/core/half.hpp"

namespace tensorkit {

/// An element type as a value. The first four are also the types of a Program's registers.
enum class DType : std::uint8_t { f32, i32, u32, i64, f16, bf16, u8 };

using f16 = detail::Half<detail::Binary16>;  ///< IEEE 754 binary16.
using bf16 = detail::Half<detail::Brain16>;  ///< The upper half of a float.

template <class T>
concept HalfElement = std::same_as<T, f16> || std::same_as<T, bf16>;

template <class T>
concept FloatElement = std::same_as<T, float> || HalfElement<T>;

template <class T>
concept IntegerElement = std::same_as<T, std::int32_t> || std::same_as<T, std::uint32_t> ||
                         std::same_as<T, std::int64_t> || std::same_as<T, std::uint8_t>;

/// What a tensor can hold.
template <class T>
concept Element = FloatElement<T> || IntegerElement<T>;

template <Element T>
inline constexpr DType dtype_of = std::same_as<T, float>           ? DType::f32
                                  : std::same_as<T, std::int32_t>  ? DType::i32
                                  : std::same_as<T, std::uint32_t> ? DType::u32
                                  : std::same_as<T, std::int64_t>  ? DType::i64
                                  : std::same_as<T, f16>           ? DType::f16
                                  : std::same_as<T, bf16>          ? DType::bf16
                                                                   : DType::u8;

/// Calls `fn` with a zero of the C++ type that `type` stands for.
template <class Fn>
constexpr decltype(auto) with_element(DType type, Fn&& fn) {
  switch (type) {
    case DType::f32:
      return fn(float{});
    case DType::i32:
      return fn(std::int32_t{});
    case DType::u32:
      return fn(std::uint32_t{});
    case DType::i64:
      return fn(std::int64_t{});
    case DType::f16:
      return fn(f16{});
    case DType::bf16:
      return fn(bf16{});
    case DType::u8:
      break;
  }
  return fn(std::uint8_t{});
}

namespace detail {

template <std::size_t Index, class First, class... Rest>
struct NthType : NthType<Index - 1, Rest...> {};

template <class First, class... Rest>
struct NthType<0, First, Rest...> {
  using type = First;
};

}  // namespace detail

template <DType Type>
using ElementOf =
    typename detail::NthType<static_cast<std::size_t>(Type), float, std::int32_t, std::uint32_t,
                             std::int64_t, f16, bf16, std::uint8_t>::type;

/// Bytes per element.
constexpr std::int64_t size_of(DType type) {
  return with_element(type, [](auto zero) { return std::int64_t{sizeof(zero)}; });
}

constexpr bool is_float(DType type) {
  return type == DType::f32 || type == DType::f16 || type == DType::bf16;
}

/// The type in which elements are computed: narrow ones are widened on load.
constexpr DType widened(DType type) {
  if (is_float(type)) return DType::f32;
  return type == DType::u8 ? DType::u32 : type;
}

template <Element T>
using Widened = ElementOf<widened(dtype_of<T>)>;

constexpr std::string_view to_string(DType type) {
  constexpr std::array<std::string_view, 7> names{"f32", "i32", "u32", "i64", "f16", "bf16", "u8"};
  return names[static_cast<std::size_t>(type)];
}

}  // namespace tensorkit
