#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <limits>

#include "tensorkit/core/dtype.hpp"
#include "tensorkit/core/shape.hpp"
#include "tensorkit/cuda/target.hpp"
#include "tensorkit/cuda/tile.hpp"

// How the convolution kernels cut up their work. A block makes one tile of a matrix product, or a
// piece of that tile's sum, in steps of as many terms as fill `panel_bytes`.

namespace tensorkit::cuda::convolution {

/// The result's rows and columns are pixels and outputs, or outputs and the terms of a patch.
enum class Pass : std::uint8_t { forward, weight_gradient };

enum class Instruction : std::uint8_t { fma, mma, wgmma };

template <FloatElement T>
constexpr Instruction instruction_for(Target target) {
  if (std::same_as<T, float> || (std::same_as<T, bf16> && target == Target::sm_75)) {
    return Instruction::fma;
  }
  return target == Target::sm_90a ? Instruction::wgmma : Instruction::mma;
}

struct Tiling {
  int rows;  ///< Of the result, for one block.
  int columns;
  int warps_down;
  int warps_across;
  int stages;  ///< Steps whose factors fit in shared memory together.
  int blocks;  ///< That should fit in a multiprocessor's registers.
  int cycles;  ///< That a step takes a busy multiprocessor.
  /// A step's `wgmma` runs on into the next step, and so holds a second stage.
  bool overlaps = false;

  constexpr int threads() const { return warps_down * warps_across * warp_size; }
  constexpr int stage_bytes() const { return (rows + columns) * panel_bytes; }
  constexpr int shared_bytes() const { return stages * stage_bytes(); }
};

/// The tilings that a launch chooses from, each a kernel. `slim` is for few outputs. The cycles of
/// `wgmma` are measured on an H100, and the others are estimates from its peak rates.
template <FloatElement T, Pass P>
struct Tuned {
  using Element = T;
  static constexpr Pass pass = P;
  enum Size : std::uint8_t { slim, square, wide };
  static constexpr int sizes = std::same_as<T, float> ? 2 : 3;

  static constexpr Tiling tiling(Target target, int size) {
    constexpr bool forward = P == Pass::forward;
    const int stages = target == Target::sm_75 ? 2 : 3;
    const int blocks = target == Target::sm_75 ? 1 : 2;
    switch (instruction_for<T>(target)) {
      case Instruction::wgmma:
        if (size == wide) return {128, 256, 8, 1, 4, 1, forward ? 1500 : 1650, true};
        if (size == square) return {128, 128, 8, 1, 3, 2, forward ? 850 : 1030};
        return forward ? Tiling{128, 64, 8, 1, 3, 3, 650} : Tiling{64, 128, 4, 1, 3, 3, 700};
      case Instruction::mma:
        if (size == wide && target != Target::sm_75) return {128, 256, 2, 4, 2, 1, 2100};
        if (size != slim) return {128, 128, 4, 2, stages, blocks, 1200};
        return forward ? Tiling{128, 64, 4, 2, 2, blocks, 750}
                       : Tiling{64, 128, 2, 4, 2, blocks, 750};
      default:
        if (size != slim) return {128, 128, 2, 4, stages, 1, 5200};
        constexpr int few = panel_bytes / sizeof(T);
        return forward ? Tiling{128, few, 8, 1, 2, blocks, 60 * few}
                       : Tiling{few, 128, 1, 8, 2, blocks, 60 * few};
    }
  }
};

/// All that device code knows of one kernel at compile time.
template <class Policy, int Size>
struct Config {
  using Element = typename Policy::Element;
  static constexpr Tiling tiling = Policy::tiling(device_target, Size);
  static constexpr Instruction instruction = instruction_for<Element>(device_target);
  static constexpr bool forward = Policy::pass == Pass::forward;
  static constexpr Sum sum = forward ? Sum::along : Sum::down;
  static constexpr int depth = panel_bytes / sizeof(Element);
  static constexpr int rows = tiling.rows;
  static constexpr int columns = tiling.columns;
  static constexpr int warp_rows = rows / tiling.warps_down;
  static constexpr int warp_columns = columns / tiling.warps_across;
  static constexpr int threads = tiling.threads();
  static constexpr int stages = tiling.stages;
  static constexpr int stage_bytes = tiling.stage_bytes();
  static constexpr int blocks = tiling.blocks;
  static constexpr bool overlaps = tiling.overlaps;
  static_assert(tiling.shared_bytes() <= shared_limit(device_target));

  /// One step of the factor that has this many of the result's rows, or of its columns.
  template <int Lines>
  using Factor = Tile<forward ? Lines : depth>;
};

/// A result of [groups, rows, columns].
struct Product {
  std::int64_t groups;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t steps;       ///< Of the whole sum,
  std::int64_t most_steps;  ///< and the most that a block may take.

  std::int64_t sums() const { return groups * rows * columns; }
  std::int64_t fewest_pieces() const { return detail::ceil_div(steps, most_steps); }
  std::int64_t tiles(const Tiling& tiling) const {
    return groups * detail::ceil_div(rows, tiling.rows) * detail::ceil_div(columns, tiling.columns);
  }
};

inline Product product_of(Pass pass, DType type, std::int64_t groups, std::int64_t pixels,
                          std::int64_t outputs, std::int64_t terms) {
  constexpr std::int64_t most_pixels = 16384;  // Bounds the rounding error of a gradient.
  const std::int64_t depth = panel_bytes / size_of(type);
  if (pass == Pass::weight_gradient) {
    return {groups, outputs, terms, detail::ceil_div(pixels, depth), most_pixels / depth};
  }
  const std::int64_t steps = detail::ceil_div(terms, depth);
  return {groups, pixels, outputs, steps, steps};
}

/// A size of tile, and the pieces that each tile's sum is cut into.
struct Plan {
  Plan(const Product& product, int tile_size, std::int64_t most_pieces)
      : size(tile_size),
        piece_steps(detail::ceil_div(product.steps, most_pieces)),
        pieces(detail::ceil_div(product.steps, piece_steps)) {}

  int size;
  std::int64_t piece_steps;
  std::int64_t pieces;
};

/// The steps that the busiest multiprocessor takes, with a few more for each block's start and end.
inline std::int64_t steps_in_turn(const Product& product, const Tiling& tiling, const Plan& plan,
                                  std::int64_t multiprocessors) {
  const std::int64_t waves = detail::ceil_div(product.tiles(tiling) * plan.pieces, multiprocessors);
  return waves * (plan.piece_steps + 3);
}

inline std::int64_t estimated_cycles(const Product& product, const Tiling& tiling, const Plan& plan,
                                     std::int64_t multiprocessors) {
  constexpr std::int64_t cycles_to_start_joining = 4000;
  constexpr std::int64_t sums_joined_a_cycle = 2;
  const std::int64_t cycles = steps_in_turn(product, tiling, plan, multiprocessors) * tiling.cycles;
  if (plan.pieces == 1) return cycles;
  return cycles + cycles_to_start_joining +
         product.sums() * plan.pieces / (sums_joined_a_cycle * multiprocessors);
}

/// Tries each size with the fewest pieces allowed, and with as many as fill the last wave of blocks
/// or one wave more.
template <class Policy>
Plan quickest_plan(const Product& product, Target target, std::int64_t multiprocessors) {
  const std::int64_t fewest = product.fewest_pieces();
  Plan best(product, 0, fewest);
  std::int64_t best_cycles = (std::numeric_limits<std::int64_t>::max)();
  for (int size = 0; size < Policy::sizes; ++size) {
    const Tiling tiling = Policy::tiling(target, size);
    const std::int64_t tiles = product.tiles(tiling);
    const std::int64_t room = detail::round_up(tiles * fewest, multiprocessors);
    for (const std::int64_t pieces : {fewest, room / tiles, (room + multiprocessors) / tiles}) {
      const Plan plan(product, size, pieces);
      const std::int64_t cycles = estimated_cycles(product, tiling, plan, multiprocessors);
      if (cycles >= best_cycles) continue;
      best = plan;
      best_cycles = cycles;
    }
  }
  return best;
}

}  // namespace tensorkit::cuda::convolution
