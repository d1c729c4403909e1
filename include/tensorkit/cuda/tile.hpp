#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorkit/cuda/pack.hpp"
#include "tensorkit/cuda/target.hpp"
#include "tensorkit/cuda/team.hpp"

// Pieces of matrices, in registers and in shared memory.

namespace tensorkit::cuda {

inline constexpr int strip_rows = 16;

__device__ inline int lane() { return static_cast<int>(threadIdx.x % warp_size); }

/// A warp's `Strips` * 16 rows of a matrix. A quad of lanes shares two rows of each strip, and each
/// of its members has two of every eight columns. Lanes are in one quad if they differ only in bit
/// 0 and in `QuadBit`; by default this is how the tensor cores leave their sums.
template <int Strips, int Columns, int QuadBit = 2>
struct Fragment {
  static_assert(QuadBit == 2 || QuadBit == 4);
  static constexpr int own_rows = 2 * Strips;

  __device__ static int quad() {
    return QuadBit == 2 ? lane() / 4 : lane() / 8 * 2 + lane() / 2 % 2;
  }
  __device__ static int member() {
    return QuadBit == 2 ? lane() % 4 : lane() / 4 % 2 * 2 + lane() % 2;
  }

  /// The `value` of one member of this lane's quad.
  __device__ static float from_member(float value, int index) {
    return __shfl_sync(~0U, value, (lane() & ~(QuadBit + 1)) + index % 2 + index / 2 * QuadBit);
  }

  /// Combines the values of a quad.
  template <class Fn>
  __device__ static float across_quad(float value, const Fn& fn) {
    value = fn(value, __shfl_xor_sync(~0U, value, 1));
    return fn(value, __shfl_xor_sync(~0U, value, QuadBit));
  }

  /// The position in the warp's piece of what `each` calls `row` and `column`.
  __device__ static int row_of(int row) { return 8 * row + quad(); }
  __device__ static int column_of(int column) { return column + 2 * member(); }

  __device__ float& at(int row, int column) {
    return values[row / 2][column / 8][row % 2 * 2 + column % 2];
  }

  /// Calls `fn(value, column)` for what this lane has of one of its rows.
  template <class Fn>
  __device__ __forceinline__ void each_in(int row, const Fn& fn) {
#pragma unroll
    for (int column = 0; column < Columns; column += 8) {
      fn(at(row, column), column);
      fn(at(row, column + 1), column + 1);
    }
  }

  /// Calls `fn(value, row, column)` for all that this lane has.
  template <class Fn>
  __device__ __forceinline__ void each(const Fn& fn) {
#pragma unroll
    for (int row = 0; row < own_rows; ++row) {
      each_in(row, [&](float& value, int column) { fn(value, row, column); });
    }
  }

  float values[Strips][Columns / 8][4];
};

/// The block's shared memory. `wgmma` takes the swizzle from address bits, hence the alignment.
__device__ inline std::byte* shared_memory() {
  extern __shared__ __align__(1024) std::byte tile_memory[];
  return tile_memory;
}

/// The address that PTX instructions take for this offset into it.
__device__ inline std::uint32_t shared_address(int offset) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(shared_memory())) + offset;
}

/// Starts a copy to shared memory. Unless `present`, it reads nothing and writes zeros.
template <class Unit>
__device__ void start_copy(int offset, const void* source, bool present) {
  if constexpr (device_target == Target::sm_75) {
    *reinterpret_cast<Unit*>(shared_memory() + offset) =
        present ? *static_cast<const Unit*>(source) : Unit{};
  } else if constexpr (sizeof(Unit) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(offset)),
                 "l"(source), "r"(present ? 16 : 0));
  } else {
    static_assert(sizeof(Unit) == 4);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(offset)),
                 "l"(source), "r"(present ? 4 : 0));
  }
}

/// Closes a batch of copies.
__device__ inline void commit_copies() {
  if constexpr (device_target != Target::sm_75) asm volatile("cp.async.commit_group;");
}

/// A barrier, after which all but the block's last `Pending` batches can be read.
template <int Pending>
__device__ void await_copies() {
  if constexpr (device_target != Target::sm_75) {
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
  }
  if constexpr (device_target == Target::sm_90a) {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  __syncthreads();
}

inline constexpr int chunk_bytes = 16;
inline constexpr int panel_bytes = 128;

/// Rows in global memory, as a block copies them: eight threads to a row, a chunk each.
struct GlobalRows {
  __device__ static int own_row() { return static_cast<int>(threadIdx.x / 8); }
  __device__ static int own_chunk() { return static_cast<int>(threadIdx.x % 8); }

  std::byte* own;  ///< This thread's first chunk.
  std::int64_t stride;
  int count;  ///< Later rows do not exist,
  int width;  ///< and nor do later bytes of a row.
};

/// Whether the sum of a product runs along the rows of its factors' tiles, or down their columns.
enum class Sum : std::uint8_t { along, down };

/// `Rows` rows in shared memory, cut into panels 128 bytes wide. The 16-byte chunks of each row of
/// a panel are permuted by the row's number, so that reads down a column meet no bank twice.
template <int Rows>
struct Tile {
  /// The part from this row, a multiple of 8, and this panel on.
  __device__ Tile from(int row, int panel) const {
    return {offset + (panel * Rows + row) * panel_bytes};
  }

  /// The offset of a chunk of the first panel.
  __device__ int chunk(int row, int index) const {
    return offset + row * panel_bytes + (index ^ (row & 7)) * chunk_bytes;
  }

  /// A row's elements from `column` to the end of their chunk.
  template <class T>
  __device__ T* elements(int row, unsigned column) const {
    const unsigned byte = column * sizeof(T);
    const int start = from(0, byte / panel_bytes).chunk(row, byte % panel_bytes / chunk_bytes);
    return reinterpret_cast<T*>(shared_memory() + start + byte % chunk_bytes);
  }

  /// The block starts to fill the tile, with zeros for what does not exist.
  template <int Threads, int Bytes>
  __device__ void start_fetch(const GlobalRows& rows) const {
    each_chunk<Threads, Bytes>(rows, [](int here, const std::byte* there, bool present) {
      start_copy<uint4>(here, there, present);
    });
  }

  template <int Threads, int Bytes>
  __device__ void store(const GlobalRows& rows) const {
    each_chunk<Threads, Bytes>(rows, [](int here, std::byte* there, bool present) {
      if (present)
        *reinterpret_cast<uint4*>(there) = *reinterpret_cast<uint4*>(shared_memory() + here);
    });
  }

  int offset;

 private:
  template <int Threads, int Bytes, class Fn>
  __device__ __forceinline__ void each_chunk(const GlobalRows& rows, const Fn& fn) const {
    constexpr int rows_at_once = Threads / 8;
    const int row = GlobalRows::own_row();
    const int index = GlobalRows::own_chunk();
    if (rows_at_once > Rows && row >= Rows) return;
    std::byte* there = rows.own;
#pragma unroll
    for (int done = 0; done < Rows; done += rows_at_once, there += rows_at_once * rows.stride) {
#pragma unroll
      for (int panel = 0; panel < Bytes / panel_bytes; ++panel) {
        fn(from(done / 8 * 8, panel).chunk(done % 8 + row, index), there + panel * panel_bytes,
           row < rows.count - done && index * chunk_bytes < rows.width - panel * panel_bytes);
      }
    }
  }
};

}  // namespace tensorkit::cuda
