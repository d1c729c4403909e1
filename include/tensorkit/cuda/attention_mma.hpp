#pragma once

#include "tensorkit/cuda/attention_tiling.hpp"
#include "tensorkit/cuda/mma.hpp"
#include "tensorkit/cuda/tile.hpp"

namespace tensorkit::cuda::fused_attention {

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
        held_[index] = load_square<Factor::left_along>(rows_, index / depth, index % depth);
      }
    }
  }

  __device__ Square at(int strip, int across) const {
    return C::holds ? held_[strip * depth + across]
                    : load_square<Factor::left_along>(rows_, strip, across);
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
    add_squares<T, C::width>(
        scores, [&](int strip, int depth) { return rows_.at(strip, depth); },
        [&](int depth, int at) { return load_square<Factor::right_along>(columns, at, depth); });
  }

  __device__ __forceinline__ static void start_adding(Result& result, Scores& weights,
                                                      Tile<C::columns> columns) {
    add_squares<T, C::columns>(
        result, [&](int strip, int depth) { return square_of<T>(weights, strip, depth); },
        [&](int depth, int at) { return load_square<Factor::right_down>(columns, depth, at); });
  }

  template <int Pending, class Sums>
  __device__ static void await(Sums& /*sums*/) {}

  __device__ static int result_column(int column) { return Result::column_of(column); }

 private:
  using T = typename C::Element;

  LeftSquares<C> rows_;
};

}  // namespace tensorkit::cuda::fused_attention
