#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <utility>

#include "tensorkit/core/dtype.hpp"

// From a file's element types to a tensor's. It runs on the host, on the way to the device,
// so loading needs no kernel and no second copy on the device.

namespace tensorkit::detail {

/// Converts `count` elements at any alignment. False if an integer does not fit.
using Converter = bool (*)(const std::byte* from, std::byte* to, std::size_t count);

template <class From, Element To>
bool convert_elements(const std::byte* from, std::byte* to, std::size_t count) {
  constexpr std::size_t block = 256;  // A fixed length lets compilers vectorise at -O2.
  std::array<From, block> source{};
  std::array<To, block> target{};
  bool fits = true;
  for (std::size_t done = 0; done < count; done += block) {
    const std::size_t size = (std::min)(block, count - done);
    std::memcpy(source.data(), from + done * sizeof(From), size * sizeof(From));
    for (std::size_t i = 0; i < block; ++i) {
      if constexpr (FloatElement<To>) {
        target[i] = static_cast<To>(static_cast<float>(source[i]));
      } else {
        fits &= std::in_range<To>(source[i]);
        target[i] = static_cast<To>(source[i]);  // NOLINT(bugprone-signed-char-misuse): I8
      }
    }
    std::memcpy(to + done * sizeof(To), target.data(), size * sizeof(To));
  }
  return fits;
}

/// Null if the stored dtype cannot be read as `To`. Reals never become integers.
template <Element To>
Converter converter_from(std::string_view dtype) {
  if (dtype == "U8" || dtype == "BOOL") return &convert_elements<std::uint8_t, To>;
  if (dtype == "I8") return &convert_elements<std::int8_t, To>;
  if (dtype == "U16") return &convert_elements<std::uint16_t, To>;
  if (dtype == "I16") return &convert_elements<std::int16_t, To>;
  if (dtype == "U32") return &convert_elements<std::uint32_t, To>;
  if (dtype == "I32") return &convert_elements<std::int32_t, To>;
  if (dtype == "U64") return &convert_elements<std::uint64_t, To>;
  if (dtype == "I64") return &convert_elements<std::int64_t, To>;
  if constexpr (FloatElement<To>) {
    if (dtype == "F16") return &convert_elements<f16, To>;
    if (dtype == "BF16") return &convert_elements<bf16, To>;
    if (dtype == "F32") return &convert_elements<float, To>;
    if (dtype == "F64") return &convert_elements<double, To>;
  }
  return nullptr;
}

}  // namespace tensorkit::detail
