#pragma once

#include <concepts>
#include <cstdint>

#include "tensorkit/cuda/attention_mma.hpp"
#include "tensorkit/cuda/attention_tile.hpp"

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

  static constexpr int team_warps = 4;

  __device__ WgmmaEngine(Tile<C::rows> rows, int warp)
      : rows_(rows.from(warp / team_warps * 64, 0)) {}

  __device__ __forceinline__ void start_scores(Scores& scores, Tile<C::columns> columns) const {
    // The first instruction overwrites the sums, so any value will do and none need be stored.
    scores.each([](float& sum, int, int) { asm volatile("" : "=f"(sum)); });
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int at = 0; at < C::columns / 64; ++at) {
#pragma unroll
      for (int depth = 0; depth < C::width / 16; ++depth) {
        multiply(&scores.values[0][8 * at], describe(rows_, 0, depth),
                 describe(columns, 64 * at, depth), depth != 0);
      }
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  __device__ __forceinline__ static void start_adding(Result& result, Scores& weights,
                                                      Tile<C::columns> columns) {
    Square left[C::columns / 16];
#pragma unroll
    for (int depth = 0; depth < C::columns / 16; ++depth) {
      Square& s = left[depth] = square_of<T>(weights, 0, depth);
      asm volatile("" : "+r"(s.a), "+r"(s.b), "+r"(s.c), "+r"(s.d));
    }
    pin(result);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int at = 0; at < C::result_columns / 64; ++at) {
#pragma unroll
      for (int depth = 0; depth < C::columns / 16; ++depth) {
        multiply(&result.values[0][8 * at], left[depth], describe(columns, 16 * depth, 4 * at));
      }
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  template <int Pending, class Sums>
  __device__ __forceinline__ static void await(Sums& sums) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
    pin(sums);
  }

  __device__ static int result_column(int column) { return Result::column_of(column); }

 private:
  using T = typename C::Element;

  /// Keeps the compiler from moving work on `sums` past this point, either way.
  template <class Sums>
  __device__ __forceinline__ static void pin(Sums& sums) {
    sums.each([](float& sum, int, int) { asm volatile("" : "+f"(sum)); });
  }

  /// The descriptor of a tile from `row` and column `16 * across` on: its address, 1,024 bytes from
  /// eight rows to the next eight, and the 128-byte swizzle. Bytes are counted in sixteens.
  template <int Rows>
  __device__ static std::uint64_t describe(Tile<Rows> tile, int row, int across) {
    constexpr std::uint64_t layout = std::uint64_t{1} << 62U | std::uint64_t{1024 / 16} << 32U;
    const std::uint32_t start = shared_address(tile.offset) % (1U << 18U) / 16;
    return layout | (start + (Tile<Rows>{0}.from(row, across / 4).offset / 16 + across % 4 * 2));
  }

#define TENSORKIT_SUMS(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define TENSORKIT_WGMMA_AS(types, factors, ...)                                                    \
  asm volatile(                                                                                    \
      "{ .reg .pred adds; setp.ne.b32 adds, %32, 0;"                                               \
      "wgmma.mma_async.sync.aligned.m64n64k16.f32." types                                          \
      " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, "              \
      "%17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, " factors "; }" \
      : TENSORKIT_SUMS(0), TENSORKIT_SUMS(1), TENSORKIT_SUMS(2), TENSORKIT_SUMS(3),                \
        TENSORKIT_SUMS(4), TENSORKIT_SUMS(5), TENSORKIT_SUMS(6), TENSORKIT_SUMS(7)                 \
      : "r"(int{adds}), __VA_ARGS__)
#define TENSORKIT_WGMMA(...)                      \
  if constexpr (std::same_as<T, f16>) {           \
    TENSORKIT_WGMMA_AS("f16.f16", __VA_ARGS__);   \
  } else {                                        \
    TENSORKIT_WGMMA_AS("bf16.bf16", __VA_ARGS__); \
  }

  /// The sum runs down the columns of the right factor's tile.
  __device__ __forceinline__ static void multiply(float (*sums)[4], Square left,
                                                  std::uint64_t right) {
    constexpr bool adds = true;
    TENSORKIT_WGMMA("{%33, %34, %35, %36}, %37, adds, 1, 1, 1", "r"(left.a), "r"(left.b),
                    "r"(left.c), "r"(left.d), "l"(right))
  }

  /// The sum runs along the rows of both tiles.
  __device__ __forceinline__ static void multiply(float (*sums)[4], std::uint64_t left,
                                                  std::uint64_t right, bool adds){
      TENSORKIT_WGMMA("%33, %34, adds, 1, 1, 0, 0", "l"(left), "l"(right))}

#undef TENSORKIT_WGMMA
#undef TENSORKIT_WGMMA_AS
#undef TENSORKIT_SUMS

  Tile<C::rows> rows_;
};

}  // namespace tensorkit::cuda::fused_attention
