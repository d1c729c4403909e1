#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "tensorkit/cpu/lanes.hpp"
#include "tensorkit/cpu/matmul_amx.hpp"
#include "tensorkit/cpu/matmul_pack.hpp"
#include "tensorkit/cpu/matmul_tile.hpp"

// The small products inside attention, on the words of matmul_pack.hpp. Unlike matmul's, their left
// factor has any strides, so that a block of keys or of scores serves as its own transpose.

namespace tensorkit::cpu::attention {

/// A product's rows are a multiple of this.
inline constexpr int row_step = 4;
/// With six rows of sums, these take three quarters of the registers.
inline constexpr int panel_vectors = product::register_count / 8;

/// Words in rows, each of which is a whole number of vectors.
struct Matrix {
  float* data = nullptr;
  int leading = 0;

  float* at(int row, int column = 0) const { return data + row * leading + column; }
};

/// A left factor, whose words are read one at a time.
struct Factor {
  const float* data;
  int row_stride;
  int word_stride;
};

inline Factor as_stored(const Matrix& matrix) { return {matrix.data, matrix.leading, 1}; }
inline Factor as_transposed(const Matrix& matrix) { return {matrix.data, 1, matrix.leading}; }

struct Extents {
  int rows;
  int columns;
  int terms;
};

enum class Result : bool { replace, add };

template <int Terms, std::size_t Rows, std::size_t Vectors>
__attribute__((flatten, noinline)) void multiply_panel(Factor a, Matrix b, int words, Matrix c,
                                                       Result result) {
  std::array<Floats, Rows * Vectors> totals;
  for_each_constant<Rows * Vectors>([&](auto i) { totals[i] = Floats{}; });
  for (; words > 0; --words, a.data += a.word_stride, b.data += b.leading) {
    std::array<Floats, Vectors> right;
    for_each_constant<Vectors>([&](auto v) { right[v] = load(b.data + v * lane_count); });
    for_each_constant<Rows>([&](auto row) {
      const float& word = a.data[std::ptrdiff_t{row} * a.row_stride];
      const auto left = (Floats)splat(__builtin_bit_cast(std::uint32_t, word));
      for_each_constant<Vectors>([&](auto v) {
        Floats& total = totals[row * Vectors + v];
        total = product::multiply_add<Terms>(left, right[v], total);
      });
    });
  }
  for_each_constant<Rows * Vectors>([&](auto i) {
    float* to = c.at(int{i / Vectors}, int{i % Vectors * lane_count});
    store(to, result == Result::add ? load(to) + totals[i] : totals[i]);
  });
}

template <int Terms>
void multiply_in_vectors(Factor a, Matrix b, Matrix c, Extents size, Result result) {
  static constexpr auto kernels = []<std::size_t... V>(std::index_sequence<V...>) {
    return std::array{
        std::pair{&multiply_panel<Terms, 6, V + 1>, &multiply_panel<Terms, row_step, V + 1>}...};
  }(std::make_index_sequence<panel_vectors>{});
  const int words = detail::ceil_div(size.terms, Terms);
  const int tall_rows = size.rows / 12 * 12;
  for (int column = 0; column < size.columns; column += panel_vectors * lane_count) {
    const int vectors =
        (std::min)(detail::ceil_div(size.columns - column, lane_count), panel_vectors);
    const auto [tall, low] = kernels[static_cast<std::size_t>(vectors - 1)];
    for (int row = 0; row < size.rows; row += row < tall_rows ? 6 : row_step) {
      (row < tall_rows ? tall : low)({a.data + row * a.row_stride, a.row_stride, a.word_stride},
                                     {b.at(0, column), b.leading}, words,
                                     {c.at(row, column), c.leading}, result);
    }
  }
}

#ifdef TENSORKIT_AMX
/// Terms that fill a register of the matrix unit.
inline constexpr int square_terms = 2 * product::amx::side;

/// For whole squares of bf16 pairs, and a left factor as stored. Registers 0 to 3 hold a row of
/// squares of sums, 4 a square of a, and the others squares of b.
inline void multiply_in_squares(Factor a, Matrix b, Matrix c, Extents size, Result result) {
  constexpr int side = product::amx::side;
  const auto bytes = [](int words) { return words * int{sizeof(float)}; };
  // GCC does not know that the loads below read memory.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  _tile_loadconfig(&product::amx::configuration);
  for (int column = 0; column < size.columns; column += 4 * side) {
    const int squares = detail::ceil_div(size.columns - column, side);
    for (int row = 0; row < size.rows; row += side) {
      // A register's number must be a literal.
      // clang-format off
#define TENSORKIT_EACH_SQUARE(step) step(0, 5); if (squares > 1) { step(1, 6); } if (squares > 2) { step(2, 7); } if (squares > 3) { step(3, 5); }
#define TENSORKIT_ZERO(sums, unused) _tile_zero(sums)
#define TENSORKIT_LOAD(sums, unused) _tile_loadd(sums, c.at(row, column + (sums) * side), bytes(c.leading))
#define TENSORKIT_STORE(sums, unused) _tile_stored(sums, c.at(row, column + (sums) * side), bytes(c.leading))
#define TENSORKIT_ADD(sums, right) _tile_loadd(right, b.at(word, column + (sums) * side), bytes(b.leading)); _tile_dpbf16ps(sums, 4, right)
      // clang-format on
      if (result == Result::add) {
        TENSORKIT_EACH_SQUARE(TENSORKIT_LOAD)
      } else {
        TENSORKIT_EACH_SQUARE(TENSORKIT_ZERO)
      }
      for (int word = 0; word < size.terms / 2; word += side) {
        _tile_loadd(4, a.data + row * a.row_stride + word, bytes(a.row_stride));
        TENSORKIT_EACH_SQUARE(TENSORKIT_ADD)
      }
      TENSORKIT_EACH_SQUARE(TENSORKIT_STORE)
#undef TENSORKIT_EACH_SQUARE
#undef TENSORKIT_ZERO
#undef TENSORKIT_LOAD
#undef TENSORKIT_STORE
#undef TENSORKIT_ADD
    }
  }
  _tile_release();
  std::atomic_signal_fence(std::memory_order_seq_cst);
}
#else
inline constexpr int square_terms = row_step;
#endif

/// c = a · b, or c += a · b. Columns are computed in whole vectors. Pairs need `a` as stored.
template <int Terms>
void multiply(Factor a, Matrix b, Matrix c, Extents size, Result result) {
#ifdef TENSORKIT_AMX
  constexpr int side = product::amx::side;
  const int rows = size.rows / side * side;
  const int terms = size.terms / square_terms * square_terms;
  if (Terms == 2 && rows != 0 && terms != 0 && product::amx::is_allowed()) {
    multiply_in_squares(a, b, c, {rows, size.columns, terms}, result);
    if (terms != size.terms) {
      multiply_in_vectors<Terms>({a.data + terms / 2, a.row_stride, 1},
                                 {b.at(terms / 2), b.leading}, c,
                                 {rows, size.columns, size.terms - terms}, Result::add);
    }
    a.data += rows * a.row_stride;
    c.data = c.at(rows);
    size.rows -= rows;
  }
#endif
  multiply_in_vectors<Terms>(a, b, c, size, result);
}

/// `row_step` rows of one vector each.
using Rows = std::array<Floats, row_step>;

/// Stores `rows` at (`row`, `column`) of a right factor, whose terms run down its columns.
template <int Terms>
TENSORKIT_INLINE void store_right(const Matrix& to, int row, int column, const Rows& rows) {
  for_each_constant<row_step / Terms>([&](auto i) {
    Floats words = rows[i];
#ifdef __AVX512BF16__
    if constexpr (Terms == 2) {
      const auto halves = (__m512i)_mm512_cvtne2ps_pbh(rows[2 * i + 1], rows[2 * i]);
      const Ints order = lane_numbers() | (lane_numbers() + lane_count) << 16;
      words = (Floats)_mm512_permutexvar_epi16((__m512i)order, halves);
    }
#endif
    store(to.at(row / Terms + int{i}, column), words);
  });
}

/// The same for a left factor, whose terms run along its rows.
template <int Terms>
TENSORKIT_INLINE void store_left(const Matrix& to, int row, int column, const Rows& rows) {
  for_each_constant<row_step>([&](auto i) {
    float* at = to.at(row + int{i}, column / Terms);
#ifdef __AVX512BF16__
    if constexpr (Terms == 2) return _mm256_storeu_ps(at, (__m256)_mm512_cvtneps_pbh(rows[i]));
#endif
    store(at, rows[i]);
  });
}

}  // namespace tensorkit::cpu::attention
