#pragma once

#include "tensorkit/cuda/attention_tile.hpp"

namespace tensorkit::cuda::fused_attention {

/// The two products that attention is made of, in f32 on the ordinary cores. The engines for the
/// tensor cores have the same members.
template <class C>
class FmaEngine {
 public:
  // Shared memory serves a wide load twice as fast when lanes 1 or 2 apart read the same address.
  // With these quads the first holds for the rows' operands, and the second for the columns'.
  using Scores = Fragment<C::strips, C::columns, 4>;
  using Result = Fragment<C::strips, C::result_columns, 4>;

  /// How many warps must make the same calls.
  static constexpr int team_warps = 1;

  /// `rows` is the block's left operand for `start_scores`.
  __device__ FmaEngine(Tile<C::rows> rows, int warp)
      : rows_(rows.from(warp * C::strips * strip_rows, 0)) {}

  /// scores = rows · columnsᵀ
  __device__ __forceinline__ void start_scores(Scores& scores, Tile<C::columns> columns) const {
    scores = {};
#pragma unroll 2
    for (int depth = 0; depth < C::width; depth += 4) {
      Pack<float> left[Scores::own_rows];
#pragma unroll
      for (int row = 0; row < Scores::own_rows; ++row) {
        left[row] = four(rows_.from(8 * row, 0), Scores::row_of(0), depth);
      }
      scores.each_in(0, [&](float& /*first*/, int column) {
        const Pack<float> right =
            four(columns.from(column / 8 * 8, 0), Scores::column_of(column % 8), depth);
#pragma unroll
        for (int row = 0; row < Scores::own_rows; ++row) {
          float& sum = scores.at(row, column);
          sum = fmaf(left[row][1], right[1], fmaf(left[row][0], right[0], sum));
          sum = fmaf(left[row][3], right[3], fmaf(left[row][2], right[2], sum));
        }
      });
    }
  }

  /// result += weights · columns
  __device__ __forceinline__ static void start_adding(Result& result, Scores& weights,
                                                      Tile<C::columns> columns) {
#pragma unroll 1
    for (int owner = 0; owner < 4; ++owner) {
      weights.each_in(0, [&](float& /*first*/, int column) {
        float left[Scores::own_rows];
#pragma unroll
        for (int row = 0; row < Scores::own_rows; ++row) {
          left[row] = Scores::from_member(weights.at(row, column), owner);
        }
#pragma unroll
        for (int at = 0; at < C::result_columns; at += 16) {
          const Pack<float> right =
              four(columns.from(column / 8 * 8, 0), 2 * owner + column % 8, result_column(at));
#pragma unroll
          for (int row = 0; row < Scores::own_rows; ++row) {
            result.at(row, at) += left[row] * right[0];
            result.at(row, at + 1) += left[row] * right[1];
            result.at(row, at + 8) += left[row] * right[2];
            result.at(row, at + 9) += left[row] * right[3];
          }
        }
      });
    }
  }

  /// Waits for all but the last `Pending` products started, after which `sums` may be used.
  template <int Pending, class Sums>
  __device__ static void await(Sums& /*sums*/) {}

  /// Where an even column of a `Result` belongs. A lane has four in a row, which one load feeds.
  __device__ static int result_column(int column) {
    return column / 16 * 16 + Result::member() * 4 + column % 16 / 4;
  }

 private:
  template <int Rows>
  __device__ static Pack<float> four(Tile<Rows> tile, int row, int column) {
    using T = typename C::Element;
    return RawPack<T, true>::load(
               [&](int) { return tile.template elements<BitsOf<T>>(row, column); })
        .unpack();
  }

  Tile<C::rows> rows_;
};

}  // namespace tensorkit::cuda::fused_attention
