#pragma once

#include <concepts>
#include <cstdint>

#include "tensorkit/cuda/tile.hpp"

// Products of tiles with `mma.sync`, each warp for itself.

namespace tensorkit::cuda {

/// A 16 by 16 matrix of 16-bit values across a warp, as four quarters of 8 by 8.
struct Square {
  std::uint32_t a, b, c, d;
};

/// How a factor lies in a tile: whether its sum runs along the tile's rows or down its columns.
enum class Factor : std::uint8_t { left_along, left_down, right_along, right_down };

/// The square at row `16 * down` and column `16 * across`. Of a right factor, the first two
/// quarters give eight columns of the product and the last two the next eight.
template <Factor F, int Rows>
__device__ Square load_square(Tile<Rows> tile, int down, int across) {
  constexpr bool across_first = F == Factor::left_down || F == Factor::right_along;
  const int row = across_first ? lane() % 8 + lane() / 16 * 8 : lane() % 16;
  const int half = across_first ? lane() / 8 % 2 : lane() / 16;
  const std::uint32_t address =
      shared_address(tile.from(16 * down, across / 4).chunk(row, across % 4 * 2 + half));
  Square s;
  if constexpr (F == Factor::left_down || F == Factor::right_down) {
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

/// sums += left · right, for eight columns whose two quarters are `upper` and `lower`.
template <HalfElement T>
__device__ void mma(float (&sums)[4], Square left, std::uint32_t upper, std::uint32_t lower) {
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

/// sums += left · right, from the squares `left_at(strip, depth)` and `right_at(depth, across)`.
template <HalfElement T, int Depth, int Strips, int Columns, class Left, class Right>
__device__ __forceinline__ void add_squares(Fragment<Strips, Columns>& sums, const Left& left_at,
                                            const Right& right_at) {
#pragma unroll
  for (int depth = 0; depth < Depth / 16; ++depth) {
    Square left[Strips];
#pragma unroll
    for (int strip = 0; strip < Strips; ++strip) left[strip] = left_at(strip, depth);
#pragma unroll
    for (int at = 0; at < Columns / 16; ++at) {
      const Square right = right_at(depth, at);
#pragma unroll
      for (int strip = 0; strip < Strips; ++strip) {
        mma<T>(sums.values[strip][2 * at], left[strip], right.a, right.b);
        mma<T>(sums.values[strip][2 * at + 1], left[strip], right.c, right.d);
      }
    }
  }
}

}  // namespace tensorkit::cuda
