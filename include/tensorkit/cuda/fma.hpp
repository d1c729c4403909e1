#pragma once

#include "tensorkit/cuda/pack.hpp"
#include "tensorkit/cuda/tile.hpp"

// Products of tiles in f32, on the ordinary cores.

namespace tensorkit::cuda {

/// Shared memory serves a wide load twice as fast when lanes 1 or 2 apart read the same address.
/// With these quads the first holds for the rows' operands, and the second for the columns'.
template <int Strips, int Columns>
using FmaFragment = Fragment<Strips, Columns, 4>;

/// Four elements of a row, from a multiple of four on.
template <FloatElement T, int Rows>
__device__ Pack<float> four(Tile<Rows> tile, int row, int column) {
  return RawPack<T, true>::load([&](int) { return tile.template elements<BitsOf<T>>(row, column); })
      .unpack();
}

/// Where an even column of a fragment belongs if a lane has four in a row, which one load feeds.
template <class Sums>
__device__ int column_in_fours(int column) {
  return column / 16 * 16 + Sums::member() * 4 + column % 16 / 4;
}

/// Adds `left * right` to such a four, among the 16 columns from `column` on.
template <class Sums>
__device__ __forceinline__ void add_four(Sums& sums, int row, int column, float left,
                                         const Pack<float>& right) {
  sums.at(row, column) += left * right[0];
  sums.at(row, column + 1) += left * right[1];
  sums.at(row, column + 8) += left * right[2];
  sums.at(row, column + 9) += left * right[3];
}

/// sums += rows · columnsᵀ
template <FloatElement T, int Depth, class Sums, int Rows, int Columns>
__device__ __forceinline__ void add_along(Sums& sums, Tile<Rows> rows, Tile<Columns> columns) {
#pragma unroll 2
  for (int depth = 0; depth < Depth; depth += 4) {
    Pack<float> left[Sums::own_rows];
#pragma unroll
    for (int row = 0; row < Sums::own_rows; ++row) {
      left[row] = four<T>(rows.from(8 * row, 0), Sums::row_of(0), depth);
    }
    sums.each_in(0, [&](float& /*first*/, int column) {
      const Pack<float> right =
          four<T>(columns.from(column / 8 * 8, 0), Sums::column_of(column % 8), depth);
#pragma unroll
      for (int row = 0; row < Sums::own_rows; ++row) {
        float& sum = sums.at(row, column);
        sum = fmaf(left[row][1], right[1], fmaf(left[row][0], right[0], sum));
        sum = fmaf(left[row][3], right[3], fmaf(left[row][2], right[2], sum));
      }
    });
  }
}

}  // namespace tensorkit::cuda
