#pragma once

#include "tensorkit/cuda/attention_mma.hpp"
#include "tensorkit/cuda/tile.hpp"
#include "tensorkit/cuda/wgmma.hpp"

namespace tensorkit::cuda::fused_attention {

/// `FmaEngine`'s products with Hopper's `wgmma`. Four warps make 64 by 64 sums together, reading
/// the tiles where they lie, and go on with other work meanwhile.
template <class C>
class WgmmaEngine {
  // ptxas 13.0 overwrites a left factor that is kept in registers from one step to the next.
  static_assert(!C::holds);
  static_assert(C::strips == 1 && C::threads % 128 == 0 && C::columns % 64 == 0);

 public:
  using Scores = Fragment<1, C::columns>;
  using Result = Fragment<1, C::result_columns>;

  static constexpr int team_warps = wgmma::team_warps;

  __device__ WgmmaEngine(Tile<C::rows> rows, int warp)
      : rows_(rows.from(warp / team_warps * 64, 0)) {}

  __device__ __forceinline__ void start_scores(Scores& scores, Tile<C::columns> columns) const {
    // The first instruction overwrites the sums, so any value will do and none need be stored.
    scores.each([](float& sum, int, int) { asm volatile("" : "=f"(sum)); });
    wgmma::begin_batch();
#pragma unroll
    for (int at = 0; at < C::columns / 64; ++at) {
#pragma unroll
      for (int depth = 0; depth < C::width / 16; ++depth) {
        wgmma::multiply<T, 64, Sum::along>(&scores.values[0][8 * at],
                                           wgmma::describe(rows_, 0, depth),
                                           wgmma::describe(columns, 64 * at, depth), depth != 0);
      }
    }
    wgmma::commit_batch();
  }

  __device__ __forceinline__ static void start_adding(Result& result, Scores& weights,
                                                      Tile<C::columns> columns) {
    Square left[C::columns / 16];
#pragma unroll
    for (int depth = 0; depth < C::columns / 16; ++depth) {
      Square& s = left[depth] = square_of<T>(weights, 0, depth);
      asm volatile("" : "+r"(s.a), "+r"(s.b), "+r"(s.c), "+r"(s.d));
    }
    wgmma::pin(result);
    wgmma::begin_batch();
#pragma unroll
    for (int at = 0; at < C::result_columns / 64; ++at) {
#pragma unroll
      for (int depth = 0; depth < C::columns / 16; ++depth) {
        wgmma::multiply<T>(&result.values[0][8 * at], left[depth],
                           wgmma::describe(columns, 16 * depth, 4 * at));
      }
    }
    wgmma::commit_batch();
  }

  template <int Pending, class Sums>
  __device__ __forceinline__ static void await(Sums& sums) {
    wgmma::await_batches<Pending>();
    wgmma::pin(sums);
  }

  __device__ static int result_column(int column) { return Result::column_of(column); }

 private:
  using T = typename C::Element;

  Tile<C::rows> rows_;
};

}  // namespace tensorkit::cuda::fused_attention
