#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>

#include "tensorkit/core/shape.hpp"
#include "tensorkit/vk/features.hpp"

// How attention is cut into groups, from a head's width and what the device reports.

namespace tensorkit::vulkan::attention {

using detail::ceil_div;
using detail::round_up;

enum class Method : std::uint8_t {
  portable,
  cooperative,  ///< Scores become factors by way of shared memory.
  converting,   ///< They do so in registers, with VK_NV_cooperative_matrix2.
};

/// The constants of shaders/attention.glsl that say who computes what.
struct Tiling {
  Method method;
  std::uint32_t group;
  std::uint32_t own;
  std::uint32_t step;
  std::uint32_t columns;
  std::uint32_t depth;
  MatrixShape matrix{};
};

inline Tiling portable_tiling(const Features& features, std::uint32_t width, bool software) {
  // One pipeline for all widths, since such a driver takes long over each.
  if (software) return {Method::portable, 128, 32, 64, 64, 16};
  // The smaller depth fits 16 KiB of shared memory.
  const std::uint32_t depth = features.shared_bytes >= 32768 ? 32 : 16;
  return {Method::portable, 128, 32, 64, width <= 64 ? 64U : 128U, depth};
}

/// What shaders/attention_cooperative.glsl declares.
inline std::uint32_t shared_bytes(const Tiling& tiling, std::uint32_t subgroups) {
  const std::uint32_t rows = subgroups * tiling.matrix.m;
  const std::uint32_t score_bytes = tiling.method == Method::converting ? 4 : 4 + 2;
  return 2 * tiling.step * (tiling.depth + 8) * 2 + rows * (tiling.step + 8) * score_bytes +
         (std::max)(2 * tiling.step, rows) * 4;
}

inline std::optional<Tiling> cooperative_tiling(const Features& features, const MatrixShape& shape,
                                                std::uint32_t width, bool software) {
  constexpr std::uint32_t subgroups = 4;
  const auto divides_16 = [](std::uint32_t extent) { return extent == 8 || extent == 16; };
  if (!divides_16(shape.m) || !divides_16(shape.n) || !divides_16(shape.k) ||
      shape.m > features.subgroup_size || subgroups * features.subgroup_size > features.max_group) {
    return std::nullopt;
  }
  // Wider heads overflow the registers, and at a depth of 192 an H200 gave wrong gradients.
  if (width > 128) return std::nullopt;
  const std::uint32_t depth = round_up(width, 32);
  Tiling tiling{
      features.cooperative_matrix2 && shape.n == shape.k ? Method::converting : Method::cooperative,
      subgroups * features.subgroup_size,
      subgroups * shape.m,
      depth <= 64 ? 64U : 32U,
      depth,
      depth,
      shape};
  if (software) {
    // Such a driver spells out every product, and takes minutes to compile larger tiles.
    if (width > 32) return std::nullopt;
    tiling.step = tiling.columns = 16;
    tiling.depth = round_up(width, 16);
  }
  for (; tiling.step >= 16; tiling.step /= 2) {
    if (shared_bytes(tiling, subgroups) <= features.shared_bytes) return tiling;
  }
  return std::nullopt;
}

/// A software driver ends a shader's loops once they have made 65,535 rounds in all.
inline std::int64_t most_software_steps(const Tiling& tiling, std::int64_t width) {
  constexpr std::int64_t most_rounds = 65000;
  // A step makes up to two products of each kind. The test that ends a loop counts as a round.
  const std::int64_t stagings = ceil_div(width, tiling.depth) + 1 + tiling.step / tiling.depth + 1;
  return most_rounds / (1 + 2 * stagings * (1 + tiling.depth / 4 + 1));
}

inline Tiling choose_tiling(const Features& features, DType type, std::uint32_t width,
                            bool software) {
  for (const MatrixShape& shape : features.matrix_shapes) {
    if (shape.type != type) continue;
    if (const auto tiling = cooperative_tiling(features, shape, width, software)) return *tiling;
  }
  return portable_tiling(features, width, software);
}

}  // namespace tensorkit::vulkan::attention
