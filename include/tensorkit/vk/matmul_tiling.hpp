#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "tensorkit/gpu/geometry.hpp"
#include "tensorkit/kernels/matmul.hpp"
#include "tensorkit/vk/features.hpp"

// How a product is cut into groups, from its sizes and what the device reports.

namespace tensorkit::vulkan::product {

using detail::ceil_div;
using detail::MatmulProblem;

/// The constants of shaders/matmul.glsl that say who computes what.
struct Tiling {
  std::uint32_t group;
  std::uint32_t m;
  std::uint32_t n;
  std::uint32_t k;
  std::uint32_t part_m;
  std::uint32_t part_n;
  std::uint32_t stages = 1;
  MatrixShape matrix{};  ///< Empty for the shader that uses no cooperative matrices.

  bool is_cooperative() const { return matrix.m != 0; }

  std::int64_t tiles(const MatmulProblem& problem) const {
    return problem.batches * ceil_div(problem.m, m) * ceil_div(problem.n, n);
  }

  /// With the factors in whichever order needs the most.
  std::uint32_t shared_bytes() const {
    if (!is_cooperative())
      return (std::max)(k * (m + n), group * part_m * part_n * (m * n != group * part_m * part_n)) *
             4;
    const std::uint32_t staged = (k * (m + n) + 8 * ((std::max)(m, k) + (std::max)(n, k))) * 2;
    return (std::max)(stages * staged, m / part_m * (n / part_n) * matrix.m * (part_n + 8) * 4);
  }
};

/// Those that a device can run on factors of `type`, largest first.
inline std::vector<Tiling> tilings(const Features& features, DType type) {
  std::vector<Tiling> all;
  for (const MatrixShape& shape : features.matrix_shapes) {
    if (shape.type != type || !all.empty()) continue;
    const std::uint32_t lanes = features.subgroup_size;
    for (const std::uint32_t side : {4, 2}) {
      all.push_back({4 * lanes, 2 * side * shape.m, 2 * side * shape.n, 4 * shape.k, side * shape.m,
                     side * shape.n, 1, shape});
    }
  }
  if (all.empty()) {
    all = {{256, 128, 128, 32, 8, 8},
           {128, 64, 64, 16, 4, 8},
           {128, 16, 16, 128, 4, 4},
           {128, 16, 16, 64, 4, 4}};
  }
  std::erase_if(all, [&](const Tiling& tiling) {
    return tiling.group > features.max_group || tiling.shared_bytes() > features.shared_bytes;
  });
  return all;
}

/// A tiling, and how many terms of each sum one group takes.
struct Plan {
  Tiling tiling;
  std::int64_t piece_terms;

  std::int64_t pieces(const MatmulProblem& problem) const {
    return ceil_div(problem.k, piece_terms);
  }
};

inline Plan choose_plan(const Features& features, const gpu::Limits& limits,
                        const MatmulProblem& problem) {
  const std::int64_t processors = ceil_div(limits.resident_threads, 2048);
  const std::vector<Tiling> all = tilings(features, problem.type);
  const std::int64_t most_pieces = ceil_div(problem.k, 1024);
  Tiling best = all.back();
  for (const Tiling& tiling : all) {
    if (tiling.tiles(problem) * most_pieces >= processors &&
        (tiling.m == all.back().m || (problem.m * 2 > tiling.m && problem.n * 2 > tiling.n))) {
      best = tiling;
      break;
    }
  }
  const std::int64_t pieces =
      std::clamp<std::int64_t>(2 * processors / best.tiles(problem), 1, most_pieces);
  return {best, detail::round_up(ceil_div(problem.k, pieces), best.k)};
}

}  // namespace tensorkit::vulkan::product
