#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "tensorkit/gpu/geometry.hpp"
#include "tensorkit/vk/features.hpp"

// How a product is cut into groups, from its sizes and what the device reports.

namespace tensorkit::vulkan::product {

using detail::ceil_div;

/// A batch of m x k by k x n products.
struct Extents {
  std::int64_t batches;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
};

/// A group of threads computes an m x n tile, k terms a step, in parts of part_m x part_n.
struct Tiling {
  std::uint32_t group;
  std::uint32_t m;
  std::uint32_t n;
  std::uint32_t k;
  std::uint32_t part_m;
  std::uint32_t part_n;
  std::uint32_t resident;  ///< How many such groups a processor is expected to hold.
  MatrixShape matrix{};    ///< Empty for the shader that uses no cooperative matrices.

  bool is_cooperative() const { return matrix.m != 0; }

  std::int64_t tiles(const Extents& problem) const {
    return problem.batches * ceil_div(problem.m, m) * ceil_div(problem.n, n);
  }

  /// What the shader stages, in the order of the factors that takes most, or its sums if more.
  std::uint32_t shared_bytes() const {
    const std::uint32_t parts = m / part_m * (n / part_n);
    if (!is_cooperative()) {
      return 4 * (std::max)(k * (m + n), parts == group ? 0 : group * part_m * part_n);
    }
    const std::uint32_t padding = 8 * ((std::max)(m, k) + (std::max)(n, k));
    return (std::max)(2 * (k * (m + n) + padding), 4 * parts * matrix.m * (part_n + 8));
  }

  bool fits(const Features& features) const {
    if (group > features.max_group || shared_bytes() > features.shared_bytes) return false;
    // Every thread has the same number of packs to fetch and to store.
    return !is_cooperative() || (m * k % (8 * group) == 0 && n * k % (8 * group) == 0 &&
                                 matrix.m * part_n % (4 * features.subgroup_size) == 0);
  }
};

/// Those of shaders/matmul_plain.glsl that a device can run. The last three fit any. A software
/// driver takes seconds to compile those, and runs a shorter step as fast.
inline std::vector<Tiling> plain_tilings(const Features& features, bool software) {
  if (software) return {{32, 32, 16, 8, 4, 4, 1}};
  std::vector<Tiling> all{{256, 128, 128, 32, 8, 8, 2},
                          {128, 64, 64, 32, 4, 8, 4},
                          {128, 32, 32, 64, 4, 8, 4},
                          {128, 16, 16, 128, 4, 4, 5}};
  std::erase_if(all, [&](const Tiling& tiling) { return !tiling.fits(features); });
  return all;
}

/// Those of shaders/matmul_cooperative.glsl for factors of `type`: 2 x 2 subgroups, on the largest
/// matrices that the device has. A software driver takes seconds to compile any but a small part.
inline std::vector<Tiling> cooperative_tilings(const Features& features, DType type,
                                               bool software) {
  struct Part {  // In matrices.
    std::uint32_t down;
    std::uint32_t across;
    std::uint32_t deep;
    std::uint32_t resident;
  };
  MatrixShape shape;
  for (const MatrixShape& other : features.matrix_shapes) {
    const bool larger = other.m * other.n * other.k > shape.m * shape.n * shape.k;
    if (other.type == type && other.m % 8 == 0 && other.n % 8 == 0 && other.k % 8 == 0 && larger)
      shape = other;
  }
  if (shape.m == 0) return {};
  const std::vector<Part> parts =
      software
          ? std::vector<Part>{{1, 2, 2, 1}}
          : std::vector<Part>{{4, 4, 4, 2}, {4, 3, 4, 2}, {2, 3, 4, 4}, {2, 2, 4, 5}, {1, 1, 8, 6}};
  std::vector<Tiling> all;
  for (const Part& part : parts) {
    const std::uint32_t m = part.down * shape.m;
    const std::uint32_t n = part.across * shape.n;
    Tiling tiling{
        4 * features.subgroup_size, 2 * m, 2 * n, part.deep * shape.k, m, n, part.resident, shape};
    if (!tiling.fits(features) && part.deep > 1) tiling.k /= 2;
    if (tiling.fits(features)) all.push_back(tiling);
  }
  return all;
}

/// A tiling, and how many terms of each sum one group takes: a whole number of steps.
struct Plan {
  Tiling tiling;
  std::int64_t piece_terms;

  std::int64_t pieces(const Extents& problem) const { return ceil_div(problem.k, piece_terms); }
};

/// An estimate in clock cycles. A step waits for its loads, which the groups resident on a
/// processor do together, and then costs its traffic and arithmetic, which they do in turn.
inline double cycles_of(const Plan& plan, const Extents& problem, std::int64_t processors) {
  constexpr double load_latency = 1200;
  constexpr double join_latency = 7000;
  constexpr double per_staged_half = 0.06;
  constexpr double per_staged_float = 0.125;
  constexpr double per_multiplication = 0.01;
  constexpr double per_result = 0.1;
  constexpr double per_joined_result = 0.2;
  const Tiling& tiling = plan.tiling;
  const double area = tiling.m * tiling.n;
  const double lines = tiling.m + tiling.n;
  const double term = tiling.is_cooperative()
                          ? lines * per_staged_half
                          : lines * per_staged_float + area * per_multiplication;
  const std::int64_t pieces = plan.pieces(problem);
  const std::int64_t groups = ceil_div(tiling.tiles(problem) * pieces, processors);
  const std::int64_t rounds = plan.piece_terms / tiling.k + 1;
  const double waiting = load_latency * ceil_div(groups, tiling.resident) * rounds;
  const double working = groups * (plan.piece_terms * term + area * per_result);
  const double joined = 1.0 * pieces * problem.batches * problem.m * problem.n / processors;
  return waiting + working + (pieces > 1 ? join_latency + joined * per_joined_result : 0);
}

/// The plan that should be quickest. It splits sums where tiles alone would leave processors idle,
/// and long ones anyway, which keeps their rounding error small.
inline Plan choose_plan(const std::vector<Tiling>& tilings, const gpu::Limits& limits,
                        const Extents& problem) {
  constexpr std::int64_t threads_a_processor = 2048;
  constexpr std::int64_t max_partial_sums = std::int64_t{1} << 24;
  const std::int64_t processors = ceil_div(limits.resident_threads, threads_a_processor);
  const std::int64_t most_pieces =
      (std::max<std::int64_t>)(max_partial_sums / (problem.batches * problem.m * problem.n), 1);
  // Cooperative matrices add many terms at once.
  const std::int64_t long_sum = tilings.front().is_cooperative() ? 16384 : 2048;
  const std::int64_t fewest_pieces = (std::min)(ceil_div(problem.k, long_sum), most_pieces);

  Plan best{};
  double least = std::numeric_limits<double>::infinity();
  for (const Tiling& tiling : tilings) {
    // Splitting is tried for each number of groups on a processor.
    for (std::int64_t groups = 0; groups <= tiling.resident; ++groups) {
      const std::int64_t pieces =
          std::clamp(groups * processors / tiling.tiles(problem), fewest_pieces, most_pieces);
      const Plan plan{tiling, detail::round_up(ceil_div(problem.k, pieces), tiling.k)};
      if (const double cycles = cycles_of(plan, problem, processors); cycles < least) {
        least = cycles;
        best = plan;
      }
    }
  }
  return best;
}

}  // namespace tensorkit::vulkan::product
