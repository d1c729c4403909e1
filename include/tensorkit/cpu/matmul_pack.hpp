#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include "tensorkit/core/shape.hpp"
#include "tensorkit/cpu/lanes.hpp"
#include "tensorkit/cpu/transpose.hpp"

// Copying a block of a factor into the form in which it is multiplied: 32-bit words, each of which
// holds one term of the sum as an f32, or two as bf16 where the processor multiplies such pairs.

namespace tensorkit::cpu::product {

#if defined(__AVX512BF16__) && defined(EIGEN_VECTORIZE_AVX512)
inline constexpr bool multiplies_bf16_pairs = true;
#else
inline constexpr bool multiplies_bf16_pairs = false;
#endif

template <FloatElement T>
inline constexpr int terms_per_word = std::same_as<T, bf16> && multiplies_bf16_pairs ? 2 : 1;

/// A block of a factor as it is stored: `count` lines of `length` contiguous elements.
template <FloatElement T, bool AlongSum>
struct Lines {
  static constexpr int terms = terms_per_word<T>;

  const T* data;
  std::int64_t leading;
  int count;
  int length;

  /// The same block, counted in words.
  int word_lines() const { return AlongSum ? count : detail::ceil_div(count, terms); }
  int words() const { return AlongSum ? detail::ceil_div(length, terms) : length; }

  /// A vector of words, of which those outside the block are zero.
  TENSORKIT_INLINE Floats at(int line, int word) const {
    if (line >= word_lines()) return Floats{};
    if constexpr (terms == 1) {
      return load(data + line * leading + word, (std::min)(length - word, lane_count));
    } else if constexpr (AlongSum) {
      const T* from = data + line * leading + word * 2;
      const int left = length - word * 2;
      if (left >= lane_count * 2) return load(reinterpret_cast<const float*>(from));
      return read_part<Floats>(from, static_cast<std::size_t>(left) * sizeof(T));
    } else {
      const auto widened = [&](int index) {
        if (index >= count) return Words{};
        return (Words)load(data + index * leading + word, (std::min)(length - word, lane_count));
      };
      return (Floats)(widened(line * 2) >> 16U | widened(line * 2 + 1));
    }
  }
};

/// Hands each vector of the block to `put(line, word, vector)`. Zeros fill up the last vector of a
/// line, and the lines to a multiple of `LineMultiple`.
template <int LineMultiple, class Block, class Put>
__attribute__((flatten, noinline)) void copy_block(const Block block, const Put put) {
  const int lines = detail::round_up(block.word_lines(), LineMultiple);
  for (int line = 0; line < lines; ++line) {
    for (int word = 0; word < block.words(); word += lane_count) {
      put(line, word, block.at(line, word));
    }
  }
}

/// The same for the block's transpose, filled up to whole squares.
template <class Block, class Put>
__attribute__((flatten, noinline)) void transpose_block(const Block block, const Put put) {
  for (int line = 0; line < block.word_lines(); line += lane_count) {
    for (int word = 0; word < block.words(); word += lane_count) {
      Square square;
      for_each_constant<lane_count>([&](auto i) { square[i] = block.at(line + int{i}, word); });
      transpose(square);
      for_each_constant<lane_count>([&](auto i) { put(word + int{i}, line, square[i]); });
    }
  }
}

}  // namespace tensorkit::cpu::product
