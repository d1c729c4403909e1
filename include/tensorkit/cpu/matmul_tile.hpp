#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "tensorkit/core/launch.hpp"
#include "tensorkit/cpu/lanes.hpp"
#include "tensorkit/cpu/matmul_pack.hpp"
#include "tensorkit/cpu/memory.hpp"
#include "tensorkit/kernels/matmul.hpp"

// One thread's part of a product. Every element is summed term by term within a block of
// `block_words`, and then block by block, so its bits do not depend on the tile that it falls in.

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
      const auto a = (Floats)splat(__builtin_bit_cast(std::uint32_t, strip[row * block_words]));
      for_each_constant<Vectors>([&](auto v) {
        totals[row * Vectors + v] = multiply_add<Terms>(a, b[v], totals[row * Vectors + v]);
      });
    });
  }
  for_each_constant<strip_rows * Vectors>([&](auto i) {
    float* to = sums + int{i / Vectors} * sums_leading + i % Vectors * lane_count;
    store(to, first ? totals[i] : load(to) + totals[i]);
  });
}

/// Some rows and columns of one matrix of the result.
template <FloatElement T>
class Tile {
 public:
  Tile(const detail::Launch& launch, const detail::MatmulProblem& problem, std::int64_t batch,
       detail::Interval rows, detail::Interval columns)
      : launch_(launch),
        problem_(problem),
        batch_(batch),
        first_row_(rows.begin),
        first_column_(columns.begin),
        rows_(static_cast<int>(rows.size())),
        columns_(static_cast<int>(columns.size())),
        width_(detail::round_up(columns_, panel_columns)) {
    thread_local Scratch scratch;
    const int height = detail::round_up(rows_, (std::max)(strip_rows, lane_count));
    strips_ = scratch.get<float>((height + width_) * block_words + height * width_);
    panels_ = strips_ + height * block_words;
    sums_ = panels_ + width_ * block_words;
  }

  void compute() const {
    constexpr int block_terms = block_words * terms;
    for (std::int64_t term = 0; term < problem_.k; term += block_terms) {
      const auto depth = static_cast<int>((std::min<std::int64_t>)(problem_.k - term, block_terms));
      pack_panels(term, depth);
      pack_strips(term, depth);
      multiply_block(detail::ceil_div(depth, terms), term == 0);
    }
    problem_.result_type == DType::f32 ? finish<float>() : finish<T>();
  }

 private:
  static constexpr int terms = terms_per_word<T>;

  template <class Element>
  Element* address(std::size_t operand, const detail::MatrixStorage& storage, std::int64_t row,
                   std::int64_t column) const {
    return launch_.operands[operand].host<Element>() + batch_ * storage.batch_stride +
           row * storage.row_stride() + column * storage.column_stride();
  }

  void pack_strips(std::int64_t term, int depth) const {
    const T* from = address<T>(0, problem_.a, first_row_, term);
    const auto put = [to = strips_](int row, int word, Floats words) {
      store(to + row * block_words + word, words);
    };
    if (problem_.a.by_columns) {
      transpose_block(Lines<T, false>{from, problem_.a.leading, depth, rows_}, put);
    } else {
      copy_block<strip_rows>(Lines<T, true>{from, problem_.a.leading, rows_, depth}, put);
    }
  }

  void pack_panels(std::int64_t term, int depth) const {
    const T* from = address<T>(1, problem_.b, term, first_column_);
    const auto put = [to = panels_](int word, unsigned column, Floats words) {
      const unsigned within = column % panel_columns;
      store(to + (column - within) * block_words + word * panel_columns + within, words);
    };
    if (problem_.b.by_columns) {
      transpose_block(Lines<T, true>{from, problem_.b.leading, columns_, depth}, put);
    } else {
      copy_block<1>(Lines<T, false>{from, problem_.b.leading, depth, columns_}, put);
    }
  }

  void multiply_block(int words, bool first) const {
    constexpr std::array kernels{&multiply_strip<terms, 1>, &multiply_strip<terms, 2>,
                                 &multiply_strip<terms, panel_vectors>};
    for (int row = 0; row < rows_; row += strip_rows) {
      for (int column = 0; column < columns_; column += panel_columns) {
        const int vectors =
            (std::min)(detail::ceil_div(columns_ - column, lane_count), panel_vectors);
        kernels[static_cast<std::size_t>(vectors - 1)](
            strips_ + row * block_words, panels_ + column * block_words, words,
            sums_ + row * width_ + column, width_, first);
      }
    }
  }

  template <FloatElement Out>
  void finish() const {
    if (!problem_.has_bias) {
      const auto* old = address<float>(result_operand, problem_.result, first_row_, first_column_);
      return write<Out>(problem_.accumulates ? old : nullptr, problem_.result.leading);
    }
    const detail::Operand& bias = launch_.operands[detail::MatmulProblem::bias_operand];
    if (bias.type == DType::f32) return write<Out>(bias.host<const float>() + first_column_, 0);
    write<Out>(bias.host<const T>() + first_column_, 0);
  }

  /// Rounds the sums into the result, after adding `addend` unless it is null.
  template <FloatElement Out, FloatElement Addend>
  void write(const Addend* addend, std::int64_t addend_leading) const {
    const int columns = columns_;
    for (int row = 0; row < rows_; ++row) {
      Out* to = address<Out>(result_operand, problem_.result, first_row_ + row, first_column_);
      const float* sums = sums_ + row * width_;
      for (int column = 0; column < columns; column += lane_count) {
        const int count = (std::min)(columns - column, lane_count);
        Floats value = load(sums + column);
        if (addend != nullptr) value += load(addend + row * addend_leading + column, count);
        store(to + column, value, count);
      }
    }
  }

  static constexpr std::size_t result_operand = detail::MatmulProblem::result_operand;

  const detail::Launch& launch_;
  const detail::MatmulProblem& problem_;
  std::int64_t batch_;
  std::int64_t first_row_;
  std::int64_t first_column_;
  int rows_;
  int columns_;
  int width_;  // of a row of sums
  float* strips_;
  float* panels_;
  float* sums_;
};

}  // namespace tensorkit::cpu::product
