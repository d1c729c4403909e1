#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "tensorkit/core/launch.hpp"
#include "tensorkit/cpu/lanes.hpp"
#include "tensorkit/cpu/matmul_amx.hpp"
#include "tensorkit/cpu/matmul_block.hpp"
#include "tensorkit/cpu/matmul_pack.hpp"
#include "tensorkit/cpu/memory.hpp"
#include "tensorkit/kernels/matmul.hpp"

// One thread's part of a product. Every element is summed term by term within a block of
// `block_words`, and then block by block, so its bits do not depend on the tile that it falls in.

namespace tensorkit::cpu::product {

/// In the thread's own memory, with room for kernels to run past the last row and column.
inline Block new_block(int rows, int columns) {
  thread_local Scratch scratch;
  const int height = detail::round_up(rows, 2 * lane_count);
  const int width = detail::round_up(columns + lane_count, panel_columns);
  float* strips = scratch.get<float>((height + 1 + width) * block_words + height * width);
  float* panels = strips + (height + 1) * block_words;
  return {strips, panels, panels + width * block_words, rows, columns, width};
}

template <FloatElement T, bool AlongSum>
void pack_strips(float* strips, const Lines<T, AlongSum>& a) {
  const auto put = [strips](int row, int word, Floats words) {
    store(strips + row * block_words + word, words);
  };
  if constexpr (AlongSum) {
    copy_block<strip_rows>(a, put);
  } else {
    transpose_block(a, put);
  }
}

template <FloatElement T, bool AlongSum>
void pack_panels(const Block& block, const Lines<T, AlongSum>& b) {
  const auto put = [block](int word, int column, Floats words) {
    store(block.panel_column(column) + word * panel_columns, words);
  };
  if constexpr (AlongSum) {
    transpose_block(b, put);
  } else {
    copy_block<terms_per_word<T> == 2 ? lane_count : 1>(b, put);
  }
}

/// Adds the product of `depth` packed terms to the block's sums, or if it is the `first` stores it.
template <FloatElement T>
void multiply_packed(const Block& block, int depth, bool first) {
  const int words = detail::ceil_div(depth, terms_per_word<T>);
#ifdef TENSORKIT_AMX
  if (terms_per_word<T> == 2 && amx::is_allowed()) return amx::multiply(block, words, first);
#endif
  multiply_in_vectors<terms_per_word<T>>(block, words, first);
}

/// Rounds a row of sums into place, after adding `addend` unless it is null.
template <FloatElement Out, FloatElement Addend>
TENSORKIT_INLINE void write_sums(Out* to, const float* sums, const Addend* addend, int columns,
                                 bool past_cache = false) {
  for (int column = 0; column < columns; column += lane_count) {
    const int count = (std::min)(columns - column, lane_count);
    Floats value = load(sums + column);
    if (addend != nullptr) value += load(addend + column, count);
    store(to + column, value, count, past_cache);
  }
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
        block_(new_block(static_cast<int>(rows.size()), static_cast<int>(columns.size()))) {}

  void compute() const {
    constexpr int block_terms = block_words * terms_per_word<T>;
    for (std::int64_t term = 0; term < problem_.k; term += block_terms) {
      const auto depth = static_cast<int>((std::min<std::int64_t>)(problem_.k - term, block_terms));
      pack_rows(term, depth);
      const T* b = address<T>(1, problem_.b, term, first_column_);
      if (problem_.b.by_columns) {
        multiply(Lines<T, true>{b, problem_.b.leading, block_.columns, depth}, depth, term == 0);
      } else {
        multiply(Lines<T, false>{b, problem_.b.leading, depth, block_.columns}, depth, term == 0);
      }
    }
    problem_.result_type == DType::f32 ? finish<float>() : finish<T>();
  }

 private:
  template <class Element>
  Element* address(std::size_t operand, const detail::MatrixStorage& storage, std::int64_t row,
                   std::int64_t column) const {
    return launch_.operands[operand].host<Element>() + batch_ * storage.batch_stride +
           row * storage.row_stride() + column * storage.column_stride();
  }

  void pack_rows(std::int64_t term, int depth) const {
    const T* from = address<T>(0, problem_.a, first_row_, term);
    if (problem_.a.by_columns) {
      pack_strips(block_.strips, Lines<T, false>{from, problem_.a.leading, depth, block_.rows});
    } else {
      pack_strips(block_.strips, Lines<T, true>{from, problem_.a.leading, block_.rows, depth});
    }
  }

  template <bool AlongSum>
  void multiply(const Lines<T, AlongSum>& b, int depth, bool first) const {
    if (problem_.m == 1) return multiply_row(block_, b, first);
    pack_panels(block_, b);
    multiply_packed<T>(block_, depth, first);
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

  template <FloatElement Out, FloatElement Addend>
  void write(const Addend* addend, std::int64_t addend_leading) const {
    for (int row = 0; row < block_.rows; ++row) {
      write_sums(address<Out>(result_operand, problem_.result, first_row_ + row, first_column_),
                 block_.sums + row * block_.width,
                 addend != nullptr ? addend + row * addend_leading : nullptr, block_.columns);
    }
  }

  static constexpr std::size_t result_operand = detail::MatmulProblem::result_operand;

  const detail::Launch& launch_;
  const detail::MatmulProblem& problem_;
  std::int64_t batch_;
  std::int64_t first_row_;
  std::int64_t first_column_;
  Block block_;
};

}  // namespace tensorkit::cpu::product
