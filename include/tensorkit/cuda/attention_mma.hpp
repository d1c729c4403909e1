#pragma once

#include <concepts>
#include <cstdint>

#include "tensorkit/cuda/attention_tile.hpp"

namespace tensorkit::cuda::fused_attention {

/// A 16 by 16 matrix of 16-bit values across a warp, as four quarters of 8 by 8.
struct Square {
  std::uint32_t a, b, c, d;
};

/// How a factor lies in a tile: whether its sum runs along the tile's rows or down its columns.
enum class Factor : std::uint8_t { left, right_along, right_down };

/// The square at row `16 * down` and column `16 * across`. Of a right factor, the first two
/// quarters give eight columns of the product and the last two the next eight.
template <Factor F, int Rows>
__device__ Square load_square(Tile<Rows> tile, int down, int across) {
  const int row = F == Factor::right_along ? lane() % 8 + lane() / 16 * 8 : lane() % 16;
  const int half = F == Factor::right_along ? lane() / 8 % 2 : lane() / 16;
  const std::uint32_t address =
      shared_address(tile.from(16 * down, across / 4).chunk(row, across % 4 * 2 + half));
  Square s;
  if constexpr (F == Factor::right_down) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(s.a), "=r"(s.b), "=r"(s.c), "=r"(s.d)
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(s.a), "=r"(s.b), "=r"(s.c), "=r"(s.d)
                 : "r"(address));
  }
  return s;
}

/// Columns [16 * across, 16 * across + 16) of a strip, rounded, as a left factor.
template <HalfElement T, int Strips, int Columns>
__device__ Square square_of(const Fragment<Strips, Columns>& fragment, int strip, int across) {
  const float(&low)[4] = fragment.values[strip][2 * across];
  const float(&high)[4] = fragment.values[strip][2 * across + 1];
  return {narrow_pair<T>(low[0], low[1]), narrow_pair<T>(low[2], low[3]),
          narrow_pair<T>(high[0], high[1]), narrow_pair<T>(high[2], high[3])};
}

/// A warp's rows of a tile as left factors: kept in registers if `C::holds`, else loaded on use.
template <class C>
class LeftSquares {
 public:
  __device__ LeftSquares(Tile<C::rows> rows, int warp)
      : rows_(rows.from(warp * C::strips * strip_rows, 0)) {
    if constexpr (C::holds) {
#pragma unroll
      for (int index = 0; index < C::strips * depth; ++index) {
        held_[index] = load_square<Factor::left>(rows_, index / depth, index % depth);
      }
    }
  }

  __device__ Square at(int strip, int across) const {
    return C::holds ? held_[strip * depth + across]
                    : load_square<Factor::left>(rows_, strip, across);
  }

  static constexpr int depth = C::width / 16;

 private:
  Tile<C::rows> rows_;
  Square held_[C::strips * depth];
};

/// `FmaEngine`'s products with `mma.sync`, each warp for itself.
template <class C>
class MmaEngine {
 public:
  using Scores = Fragment<C::strips, C::columns>;
  using Result = Fragment<C::strips, C::result_columns>;

  static constexpr int team_warps = 1;

  __device__ MmaEngine(Tile<C::rows> rows, int warp) : rows_(rows, warp) {}

  __device__ __forceinline__ void start_scores(Scores& scores, Tile<C::columns> columns) const {
    scores = {};
    multiply<C::width>(
        scores, [&](int strip, int depth) { return rows_.at(strip, depth); },
        [&](int depth, int at) { return load_square<Factor::right_along>(columns, at, depth); });
  }

  __device__ __forceinline__ static void start_adding(Result& result, Scores& weights,
                                                      Tile<C::columns> columns) {
    multiply<C::columns>(
        result, [&](int strip, int depth) { return square_of<T>(weights, strip, depth); },
        [&](int depth, int at) { return load_square<Factor::right_down>(columns, depth, at); });
  }

  template <int Pending, class Sums>
  __device__ static void await(Sums& /*sums*/) {}

  __device__ static int result_column(int column) { return Result::column_of(column); }

 private:
  using T = typename C::Element;

  template <int Depth, int Columns, class Left, class Right>
  __device__ __forceinline__ static void multiply(Fragment<C::strips, Columns>& sums,
                                                  const Left& left_at, const Right& right_at) {
#pragma unroll
    for (int depth = 0; depth < Depth / 16; ++depth) {
      Square left[C::strips];
#pragma unroll
      for (int strip = 0; strip < C::strips; ++strip) left[strip] = left_at(strip, depth);
#pragma unroll
      for (int at = 0; at < Columns / 16; ++at) {
        const Square right = right_at(depth, at);
#pragma unroll
        for (int strip = 0; strip < C::strips; ++strip) {
          mma(sums.values[strip][2 * at], left[strip], right.a, right.b);
          mma(sums.values[strip][2 * at + 1], left[strip], right.c, right.d);
        }
      }
    }
  }

  __device__ static void mma(float (&sums)[4], Square left, std::uint32_t upper,
                             std::uint32_t lower) {
// NOLINTBEGIN(bugprone-macro-parentheses): asm takes a bare string
#define TENSORKIT_MMA(instruction)                                 \
  asm(instruction                                                  \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
      : "r"(left.a), "r"(left.b), "r"(left.c), "r"(left.d), "r"(upper), "r"(lower))
    // NOLINTEND(bugprone-macro-parentheses)
    if constexpr (std::same_as<T, bf16>) {
      TENSORKIT_MMA(
          "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
          "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};");
    } else if constexpr (device_target == Target::sm_75) {
      TENSORKIT_MMA(
          "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
          "{%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
          "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
          "{%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};");
    } else {
      TENSORKIT_MMA(
          "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
          "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};");
    }
#undef TENSORKIT_MMA
  }

  LeftSquares<C> rows_;
};

}  // namespace tensorkit::cuda::fused_attention
