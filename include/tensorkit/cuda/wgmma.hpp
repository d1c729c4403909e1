#pragma once

#include <concepts>
#include <cstdint>

#include "tensorkit/cuda/mma.hpp"
#include "tensorkit/cuda/tile.hpp"

// Products of tiles with Hopper's `wgmma`. A team of warps makes 64 rows of sums, 16 to a warp. It
// reads the tiles where they lie, and goes on with other work meanwhile.

namespace tensorkit::cuda::wgmma {

inline constexpr int team_warps = 4;

__device__ __forceinline__ void begin_batch() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void commit_batch() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits for all but the team's last `Pending` batches.
template <int Pending>
__device__ __forceinline__ void await_batches() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving work on `sums` past this point, either way.
template <class Sums>
__device__ __forceinline__ void pin(Sums& sums) {
  sums.each([](float& sum, int, int) { asm volatile("" : "+f"(sum)); });
}

/// The descriptor of a tile from `row` and column `16 * across` on: its address, 1,024 bytes from
/// eight rows to the next eight, and the 128-byte swizzle. Bytes are counted in sixteens.
template <int Rows>
__device__ std::uint64_t describe(Tile<Rows> tile, int row, int across) {
  constexpr std::uint64_t layout = std::uint64_t{1} << 62U | std::uint64_t{1024 / 16} << 32U;
  const std::uint32_t start = shared_address(tile.offset) % (1U << 18U) / 16;
  return layout | (start + (Tile<Rows>{0}.from(row, across / 4).offset / 16 + across % 4 * 2));
}

/// For a sum down the columns of all a tile's panels, from `row` on: adds the distance between
/// them.
template <int Rows>
__device__ std::uint64_t describe_panels(Tile<Rows> tile, int row) {
  return describe(tile, row, 0) | std::uint64_t{Rows * panel_bytes / 16} << 16U;
}

// An instruction names each of a lane's sums. These give the names, and the operands behind them.
#define TENSORKIT_NAMES_64                                                 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TENSORKIT_NAMES_128                                                                      \
  TENSORKIT_NAMES_64                                                                             \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, " \
  "%50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TENSORKIT_NAMES_256                                                                      \
  TENSORKIT_NAMES_128                                                                            \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, " \
  "%82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, "   \
  "%100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, "   \
  "%115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define TENSORKIT_SUMS_8(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define TENSORKIT_SUMS_32(i)                                                 \
  TENSORKIT_SUMS_8(i), TENSORKIT_SUMS_8((i) + 1), TENSORKIT_SUMS_8((i) + 2), \
      TENSORKIT_SUMS_8((i) + 3)
#define TENSORKIT_SUMS_64(i) TENSORKIT_SUMS_32(i), TENSORKIT_SUMS_32((i) + 4)
#define TENSORKIT_SUMS_128(i) TENSORKIT_SUMS_64(i), TENSORKIT_SUMS_64((i) + 8)
#define TENSORKIT_SUMS_256(i) TENSORKIT_SUMS_128(i), TENSORKIT_SUMS_128((i) + 16)

// `first` names the operand after the sums, which is `adds`.
#define TENSORKIT_WGMMA_AS(types, columns, first, factors, ...)              \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " first                 \
               ", 0;"                                                        \
               "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." types \
               " {" TENSORKIT_NAMES_##columns "}, " factors "; }"            \
               : TENSORKIT_SUMS_##columns(0)                                 \
               : "r"(int{adds}), __VA_ARGS__)
#define TENSORKIT_WGMMA(...)                      \
  if constexpr (std::same_as<T, f16>) {           \
    TENSORKIT_WGMMA_AS("f16.f16", __VA_ARGS__);   \
  } else {                                        \
    TENSORKIT_WGMMA_AS("bf16.bf16", __VA_ARGS__); \
  }

/// Adds 16 terms to 64 columns of sums. The sum runs down the columns of the right factor's tile.
template <HalfElement T>
__device__ __forceinline__ void multiply(float (*sums)[4], Square left, std::uint64_t right) {
  constexpr bool adds = true;
  TENSORKIT_WGMMA(64, "%32", "{%33, %34, %35, %36}, %37, adds, 1, 1, 1", "r"(left.a), "r"(left.b),
                  "r"(left.c), "r"(left.d), "l"(right));
}

/// The same with both factors in tiles. Unless it `adds`, it overwrites the sums.
template <HalfElement T, int Columns, Sum S>
__device__ __forceinline__ void multiply(float (*sums)[4], std::uint64_t left, std::uint64_t right,
                                         bool adds) {
#define TENSORKIT_TILES "l"(left), "l"(right), "n"(int{S == Sum::down})
  if constexpr (Columns == 64) {
    TENSORKIT_WGMMA(64, "%32", "%33, %34, adds, 1, 1, %35, %35", TENSORKIT_TILES);
  } else if constexpr (Columns == 128) {
    TENSORKIT_WGMMA(128, "%64", "%65, %66, adds, 1, 1, %67, %67", TENSORKIT_TILES);
  } else {
    static_assert(Columns == 256);
    TENSORKIT_WGMMA(256, "%128", "%129, %130, adds, 1, 1, %131, %131", TENSORKIT_TILES);
  }
}

#undef TENSORKIT_TILES
#undef TENSORKIT_WGMMA
#undef TENSORKIT_WGMMA_AS
#undef TENSORKIT_SUMS_256
#undef TENSORKIT_SUMS_128
#undef TENSORKIT_SUMS_64
#undef TENSORKIT_SUMS_32
#undef TENSORKIT_SUMS_8
#undef TENSORKIT_NAMES_256
#undef TENSORKIT_NAMES_128
#undef TENSORKIT_NAMES_64

}  // namespace tensorkit::cuda::wgmma
