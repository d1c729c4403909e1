#pragma once

#include "tensorkit/cuda/attention_tiling.hpp"
#include "tensorkit/cuda/fma.hpp"
#include "tensorkit/cuda/tile.hpp"

namespace tensorkit::cuda::fused_attention {

/// The two products that attention is made of, in f32 on the ordinary cores. The engines for the
/// tensor cores have the same members.
template <class C>
class FmaEngine {
 public:
  using Scores = FmaFragment<C::strips, C::columns>;
  using Result = FmaFragment<C::strips, C::result_columns>;

  /// How many warps must make the same calls.
  static constexpr int team_warps = 1;

  /// `rows` is the block's left operand for `start_scores`.
  __device__ FmaEngine(Tile<C::rows> rows, int warp)
      : rows_(rows.from(warp * C::strips * strip_rows, 0)) {}

  /// scores = rows · columnsᵀ
  __device__ __forceinline__ void start_scores(Scores& scores, Tile<C::columns> columns) const {
    scores = {};
    add_along<T, C::width>(scores, rows_, columns);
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
              four<T>(columns.from(column / 8 * 8, 0), 2 * owner + column % 8, result_column(at));
#pragma unroll
          for (int row = 0; row < Scores::own_rows; ++row) {
            add_four(result, row, at, left[row], right);
          }
        }
      });
    }
  }

  /// Waits for all but the last `Pending` products started, after which `sums` may be used.
  template <int Pending, class Sums>
  __device__ static void await(Sums& /*sums*/) {}

  /// Where an even column of a `Result` belongs.
  __device__ static int result_column(int column) { return column_in_fours<Result>(column); }

 private:
  using T = typename C::Element;

  Tile<C::rows> rows_;
};

}  // namespace tensorkit::cuda::fused_attention
