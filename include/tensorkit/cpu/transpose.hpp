#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "tensorkit/core/config.hpp"
#include "tensorkit/cpu/lanes.hpp"

// Transposing in registers.

namespace tensorkit::cpu {

/// Calls `fn` with each constant in [0, Count), so that arrays that it indexes stay in registers.
template <std::size_t Count, class Fn>
TENSORKIT_INLINE void for_each_constant(const Fn& fn) {
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    (fn(std::integral_constant<std::size_t, I>{}), ...);
  }(std::make_index_sequence<Count>{});
}

using Square = std::array<Floats, lane_count>;

/// Lanes of `a` and `b` in turn, from lane `First` of each.
template <std::size_t First, std::size_t... Lane>
TENSORKIT_INLINE Floats interleave(Floats a, Floats b, std::index_sequence<Lane...> /*unused*/) {
#ifdef __NVCC__  // It loses the expansion in the builtin's arguments.
  return Floats{(Lane % 2 == 0 ? a[First + Lane / 2] : b[First + Lane / 2])...};
#else
  return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * lane_count)...);
#endif
}

/// Each round moves one bit of an element's line number into its lane number.
TENSORKIT_INLINE void transpose(Square& square) {
  constexpr std::size_t half = lane_count / 2;
  constexpr std::make_index_sequence<lane_count> lanes;
  for_each_constant<std::bit_width(half)>([&](auto /*round*/) {
    const Square before = square;
    for_each_constant<half>([&](auto i) {
      square[2 * i] = interleave<0>(before[i], before[i + half], lanes);
      square[2 * i + 1] = interleave<half>(before[i], before[i + half], lanes);
    });
  });
}

/// Copies `lines` lines of `length` elements, so that each becomes a column. Steps count bytes from
/// line to line. It asks for what follows each line, which a processor would not foresee.
template <class Word>
  requires(sizeof(Word) == 2 || sizeof(Word) == 4)
void copy_transposed(const std::byte* from, std::int64_t from_step, std::byte* to,
                     std::int64_t to_step, std::int64_t lines, std::int64_t length) {
  constexpr std::int64_t size = sizeof(Word);
  constexpr std::int64_t per_vector = sizeof(Floats) / size;
  for (std::int64_t line = 0; line < lines; line += lane_count) {
    const int height = lanes_at(line, lines);
    for (std::int64_t at = 0; at < length; at += per_vector) {
      const std::int64_t width = (std::min)(length - at, per_vector);
      Square square{};
      for (int i = 0; i < height; ++i) {
        const std::byte* source = from + (line + i) * from_step + at * size;
        prefetch_ahead(source, static_cast<std::uintptr_t>(length * size));
        Floats& lanes = square[static_cast<std::size_t>(i)];
        if (width == per_vector) {
          std::memcpy(&lanes, source, sizeof lanes);
        } else {
          lanes = (Floats)read_part<Lanes<Word, per_vector>>(
              source, static_cast<std::size_t>(width * size));
        }
      }
      transpose(square);
      std::byte* target = to + at * to_step + line * size;
      for (std::int64_t i = 0; i < width; ++i, target += to_step) {
        // Two 16-bit elements have travelled in each lane.
        const Words words = (Words)square[static_cast<std::size_t>(i * size / 4)] >>
                            static_cast<unsigned>(i * size % 4 * 8);
        store_lanes(target, __builtin_convertvector(words, Lanes<Word>), height);
      }
    }
  }
}

}  // namespace tensorkit::cpu
