#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "tensorkit/cpu/lanes.hpp"
#include "tensorkit/cpu/matmul_pack.hpp"

// The product of packed blocks, in vector registers.

namespace tensorkit::cpu::product {

#if defined(EIGEN_VECTORIZE_AVX512) || defined(__aarch64__)
inline constexpr int register_count = 32;
#else
inline constexpr int register_count = 16;
#endif

/// The sums of a strip of a's rows and a panel of b's columns take three quarters of the registers.
inline constexpr int strip_rows = register_count / 4;
inline constexpr int panel_vectors = 3;
inline constexpr int panel_columns = panel_vectors * lane_count;
/// A strip of a block stays in the first-level cache, and a tile's panels in the second.
inline constexpr int block_words = 256;
inline constexpr int max_tile_rows = 256;
inline constexpr int max_tile_columns = 384;

/// Some rows of a and some columns of b, packed, over at most `block_words` of the sum.
struct Block {
  float* strips;  ///< [row][block_words]
  float* panels;  ///< [panel][block_words][panel_columns]
  float* sums;    ///< [row][width]
  int rows;
  int columns;
  int width;

  /// Where the first word of a column lies.
  float* panel_column(unsigned column) const {
    const unsigned within = column % panel_columns;
    return panels + (column - within) * block_words + within;
  }
};

template <int Terms>
TENSORKIT_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
#ifdef __AVX512BF16__
  if constexpr (Terms == 2) return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
#endif
  if constexpr (sizeof(Packet) == sizeof(Floats)) {
    return (Floats)Eigen::internal::pmadd((Packet)a, (Packet)b, (Packet)sum);
  } else {
    return a * b + sum;
  }
}

/// Keeps the bits, which need not be those of a float.
TENSORKIT_INLINE Floats splat_word(const float& word) {
  return (Floats)splat(std::bit_cast<std::uint32_t>(word));
}

TENSORKIT_INLINE void add_to(float* sums, Floats totals, bool first) {
  store(sums, first ? totals : load(sums) + totals);
}

/// Multiplies a strip by the first `Vectors` of a panel, and stores that in `sums` or adds it.
template <int Terms, std::size_t Vectors>
__attribute__((flatten, noinline)) void multiply_strip(const float* strip, const float* panel,
                                                       int words, float* sums, int sums_leading,
                                                       bool first) {
  std::array<Floats, strip_rows * Vectors> totals;
  for_each_constant<strip_rows * Vectors>([&](auto i) { totals[i] = Floats{}; });
  for (const float* end = strip + words; strip != end; ++strip, panel += panel_columns) {
    std::array<Floats, Vectors> b;
    for_each_constant<Vectors>([&](auto v) { b[v] = load(panel + v * lane_count); });
    for_each_constant<strip_rows>([&](auto row) {
      const Floats a = splat_word(strip[row * block_words]);
      for_each_constant<Vectors>([&](auto v) {
        totals[row * Vectors + v] = multiply_add<Terms>(a, b[v], totals[row * Vectors + v]);
      });
    });
  }
  for_each_constant<strip_rows * Vectors>([&](auto i) {
    add_to(sums + int{i / Vectors} * sums_leading + i % Vectors * lane_count, totals[i], first);
  });
}

/// Adds the block's product to its sums, or if it is the `first` stores it there.
template <int Terms>
void multiply_in_vectors(const Block& block, int words, bool first) {
  constexpr std::array kernels{&multiply_strip<Terms, 1>, &multiply_strip<Terms, 2>,
                               &multiply_strip<Terms, panel_vectors>};
  for (int row = 0; row < block.rows; row += strip_rows) {
    for (int column = 0; column < block.columns; column += panel_columns) {
      const int vectors =
          (std::min)(detail::ceil_div(block.columns - column, lane_count), panel_vectors);
      kernels[static_cast<std::size_t>(vectors - 1)](
          block.strips + row * block_words, block.panel_column(column), words,
          block.sums + row * block.width + column, block.width, first);
    }
  }
}

/// The same for a block of one row, which uses each word of b once: b is read where it is stored.
template <FloatElement T>
__attribute__((flatten, noinline)) void multiply_row(const Block block, const Lines<T, true> b,
                                                     bool first) {
  constexpr int together = 4;
  for (int column = 0; column < block.columns; column += together) {
    std::array<Floats, together> totals{};
    for (int word = 0; word < b.words(); word += lane_count) {
      const Floats a = load(block.strips + word);
      for_each_constant<together>([&](auto i) {
        totals[i] = multiply_add<terms_per_word<T>>(a, b.at(column + int{i}, word), totals[i]);
      });
    }
    for_each_constant<together>([&](auto i) {
      const float total = fold_lanes<float>(totals[i], [](auto x, auto y) { return x + y; });
      float& sum = block.sums[column + int{i}];
      sum = first ? total : sum + total;
    });
  }
}

template <FloatElement T>
__attribute__((flatten, noinline)) void multiply_row(const Block block, const Lines<T, false> b,
                                                     bool first) {
  std::array<Floats, max_tile_columns / lane_count> totals{};
  const auto vectors = static_cast<std::size_t>(detail::ceil_div(block.columns, lane_count));
  for (int word = 0; word < b.word_lines(); ++word) {
    const Floats a = splat_word(block.strips[word]);
    for (std::size_t v = 0; v < vectors; ++v) {
      totals[v] = multiply_add<terms_per_word<T>>(a, b.at(word, static_cast<int>(v) * lane_count),
                                                  totals[v]);
    }
  }
  for (std::size_t v = 0; v < vectors; ++v) add_to(block.sums + v * lane_count, totals[v], first);
}

}  // namespace tensorkit::cpu::product
