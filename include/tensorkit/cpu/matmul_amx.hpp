#pragma once

// The product of packed bf16 blocks on Intel's matrix unit, in programs compiled for one.

#include "tensorkit/cpu/matmul_block.hpp"

#if defined(__AMX_BF16__) && defined(__AVX512BF16__) && defined(EIGEN_VECTORIZE_AVX512) && \
    defined(__linux__) && !defined(TENSORKIT_NO_AMX)
#define TENSORKIT_AMX

#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>

namespace tensorkit::cpu::product::amx {

/// Linux wants to be asked, once, since the unit's registers enlarge every signal's stack frame.
inline bool is_allowed() {
  constexpr int request_permission = 0x1023;
  constexpr int tile_data = 18;
  static const bool allowed = syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
  return allowed;
}

/// All eight registers hold squares of 16 x 16 words.
inline constexpr int side = 16;

struct alignas(64) Configuration {
  std::array<std::uint8_t, 16> palette{1};
  std::array<std::uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
  std::array<std::uint8_t, 16> rows{side, side, side, side, side, side, side, side};
};

inline constexpr Configuration configuration;

/// Like `multiply_in_vectors`, for a block whose words are filled up with zeros to whole squares.
/// Registers 0 to 3 hold 2 x 2 squares of sums, 4 and 5 rows of a, and 6 and 7 columns of b.
inline void multiply(const Block& block, int words, bool first) {
  constexpr int strip_bytes = block_words * sizeof(float);
  constexpr int panel_bytes = panel_columns * sizeof(float);
  const int sums_bytes = block.width * int{sizeof(float)};
  // GCC does not know that the loads below read memory.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  _tile_loadconfig(&configuration);
  for (int row = 0; row < block.rows; row += 2 * side) {
    const float* strip = block.strips + row * block_words;
    for (int column = 0; column < block.columns; column += 2 * side) {
      const float* left = block.panel_column(column);
      const float* right = block.panel_column(column + side);
      float* upper = block.sums + row * block.width + column;
      float* lower = upper + side * block.width;
      if (first) {
        _tile_zero(0);
        _tile_zero(1);
        _tile_zero(2);
        _tile_zero(3);
      } else {
        _tile_loadd(0, upper, sums_bytes);
        _tile_loadd(1, upper + side, sums_bytes);
        _tile_loadd(2, lower, sums_bytes);
        _tile_loadd(3, lower + side, sums_bytes);
      }
      for (int word = 0; word < words; word += side) {
        _tile_loadd(4, strip + word, strip_bytes);
        _tile_stream_loadd(6, left + word * panel_columns, panel_bytes);
        _tile_dpbf16ps(0, 4, 6);
        _tile_stream_loadd(7, right + word * panel_columns, panel_bytes);
        _tile_dpbf16ps(1, 4, 7);
        _tile_loadd(5, strip + side * block_words + word, strip_bytes);
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
      }
      _tile_stored(0, upper, sums_bytes);
      _tile_stored(1, upper + side, sums_bytes);
      _tile_stored(2, lower, sums_bytes);
      _tile_stored(3, lower + side, sums_bytes);
    }
  }
  _tile_release();
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

}  // namespace tensorkit::cpu::product::amx

#endif
