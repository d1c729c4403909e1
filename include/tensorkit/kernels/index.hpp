#pragma once

#include <cstdint>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/dtype.hpp"

// Picking rows by index, and adding them back. Adding back needs no atomics: the indices are
// sorted, so that all hits on a row are neighbours and one thread can sum them in a fixed order.
// No operand is empty, and every output is apart from the inputs.

namespace tensorkit::detail {

/// result[b, k] = table[b, indices[b, k]], bit for bit. A bad index gives zeros and `Fault::row`.
///
/// Operands:
///   0. The table, [batches, rows, width], of any type and strides. `rows` alone may be 0.
///   1. The indices, contiguous i32 [batches, count].
///   2. The result, contiguous [batches, count, width].
struct GatherKernel {};

/// An index and where it stood. As an unsigned number, a negative index is above every row.
struct alignas(8) Hit {
  std::uint32_t row;
  std::uint32_t position;
};

inline constexpr std::int64_t max_hits = std::int64_t{1} << 30;

/// Both are powers of two, and the second is the larger.
struct SortParameters {
  std::int64_t run = 1;
  std::int64_t merged_run = 1;
};

/// One pass of a stable sort of hits by row: from sorted runs of one length to longer ones.
///
/// Operands, both contiguous:
///   0. If `run` is 1, the indices, i32 [count]. Else hits, u32 [count, 2].
///   1. Hits, u32 [count, 2].
struct SortHitsKernel {};

/// The levels of partial sums that bound both the rounding error and the work of one thread, when
/// a row is hit often. Level 0 is dy in sorted order. Entry e of level l covers the 32^l hits from
/// e * 32^l on: it is the sum of those that go to the row of the hit before them.
struct HitLevels {
  static constexpr int bits = 5;
  /// One thread may have to add a whole top level.
  static constexpr std::int64_t most_on_top = 256;

  explicit constexpr HitLevels(std::int64_t count) : hits(static_cast<std::uint32_t>(count)) {
    while (entries(top) > most_on_top) ++top;
  }

  TENSORKIT_HOST_DEVICE constexpr std::uint32_t entries(int level) const {
    return ((hits - 1) >> (level * bits)) + 1;
  }

  /// Where a level above 0 starts, when they are stored one after another.
  TENSORKIT_HOST_DEVICE constexpr std::uint32_t start(int level) const {
    std::uint32_t total = 0;
    for (int below = 1; below < level; ++below) total += entries(below);
    return total;
  }

  /// The end of the entries of `level` that lie in the same entry of the next level as `hit`.
  TENSORKIT_HOST_DEVICE constexpr std::uint32_t block_end(int level, std::uint32_t hit) const {
    const std::uint32_t end = ((hit >> ((level + 1) * bits)) + 1) << bits;
    return level == top || end > entries(level) ? entries(level) : end;
  }

  std::uint32_t hits;
  int top = 0;
};

struct ScatterParameters {
  /// The level to write, or 0 to add to the target.
  int level = 0;
  /// The target is all zeros, and need not be read.
  bool onto_zeros = false;
};

/// Writes one level of partial sums, or adds each row's total to the target. A row's total is the
/// sum, level by level, of the entries from its first hit to the end of that hit's block. With a
/// bad index it leaves the whole target alone, and reports `Fault::row_gradient`.
///
/// Operands:
///   0. dy, [count, width], of type T and any strides.
///   1. Its hits, sorted, contiguous u32 [count, 2].
///   2. The level, contiguous f32 [entries, width]; or the target, f32 [rows, width], with any
///      strides that repeat no element. `rows` may be 0.
///   3. If there are any, the levels above 0 that are written already: contiguous f32.
template <FloatElement T>
struct ScatterKernel {};

}  // namespace tensorkit::detail
