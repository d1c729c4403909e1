#pragma once

#include <algorithm>
#include <cstdint>

#include "tensorkit/core/dtype.hpp"
#include "tensorkit/cuda/target.hpp"
#include "tensorkit/cuda/team.hpp"
#include "tensorkit/cuda/tile.hpp"

// How the attention kernels cut up their work, for each kind of device code.

namespace tensorkit::cuda::fused_attention {

/// A block owns some rows of the score matrix and sweeps along their columns. The rows are queries,
/// except in `key_back`, which works on the transpose.
enum class Pass : std::uint8_t { forward, query_back, key_back };

struct Tiling {
  int warps;    ///< In a block. The same for both backward passes, which share a kernel.
  int strips;   ///< Of `strip_rows` rows, for each warp.
  int columns;  ///< In each step of the sweep.
  int stages;   ///< Steps whose operands fit in shared memory together.
  int blocks;   ///< That should fit in a multiprocessor's registers.
  bool holds;   ///< The operands of a warp's rows stay in registers.

  constexpr int threads() const { return warps * warp_size; }
  constexpr int rows() const { return warps * strips * strip_rows; }
};

/// A pass's shared memory, in bytes: its rows' operands, each stage's two operands, and in
/// `key_back` each stage's log-sum-exps and deltas.
struct SharedPlan {
  constexpr SharedPlan(const Tiling& tiling, Pass pass, int row_bytes)
      : resident(tiling.rows() * row_bytes),
        streamed(tiling.columns * row_bytes),
        stages_at(pass == Pass::forward ? resident : 2 * resident),
        statistics_at(stages_at + tiling.stages * 2 * streamed),
        total(statistics_at + (pass == Pass::key_back ? tiling.stages * 8 * tiling.columns : 0)) {}

  int resident;
  int streamed;
  int stages_at;
  int statistics_at;
  int total;
};

/// The columns of a result that one block makes. Two results of 256 would not fit in registers.
constexpr int result_width(Pass pass, int width) {
  return pass == Pass::key_back ? (std::min)(width, 128) : width;
}

/// The kernels for heads of up to `Width` elements; narrower ones are padded with zeros.
template <FloatElement T, int Width>
struct Tuned {
  using Element = T;
  static constexpr int width = Width;

  static constexpr Tiling tiling(Target target, Pass pass) {
    constexpr int row_bytes = Width * sizeof(T);
    const bool forward = pass == Pass::forward;
    if (target == Target::sm_75) {
      return {(std::min)(1024 / row_bytes, 4), 1, (std::min)(8192 / row_bytes, 32), 1, 1, false};
    }
    if (sizeof(T) == 4) {
      const int columns = (std::min)(16384 / row_bytes, 64);
      return {Width == 256 ? 2 : 4, 1, columns, forward ? 2 : 1, 2, false};
    }
    if (target == Target::sm_90a) {
      if (Width == 64) return {4, 1, 64, 2, forward ? 4 : 3, false};
      return {forward ? 8 : 4, 1, 64, 2, Width == 128 ? 2 : 1, false};
    }
    if (Width == 64) {
      if (pass == Pass::query_back) return {4, 2, 32, 2, 2, true};
      return {4, 1, 64, 2, forward ? 4 : 2, true};
    }
    if (Width == 128)
      return {4, forward ? 2 : 1, forward ? 32 : 64, 2, 2, pass == Pass::query_back};
    return {4, 1, forward ? 32 : 16, 2, 1, false};
  }
};

/// All that device code knows of one pass at compile time.
template <class Policy, Pass P>
struct Config {
  using Element = typename Policy::Element;
  static constexpr Tiling tiling = Policy::tiling(device_target, P);
  static constexpr Pass pass = P;
  static constexpr int width = Policy::width;
  static constexpr int result_columns = result_width(P, width);
  static constexpr int threads = tiling.threads();
  static constexpr int rows = tiling.rows();
  static constexpr int strips = tiling.strips;
  static constexpr int columns = tiling.columns;
  static constexpr int stages = tiling.stages;
  static constexpr int blocks = tiling.blocks;
  static constexpr bool holds = tiling.holds;
  static constexpr SharedPlan shared{tiling, P, width * sizeof(Element)};
  static_assert(shared.total <= shared_limit(device_target));
};

}  // namespace tensorkit::cuda::fused_attention
