#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "tensorkit/kernels/row.hpp"
#include "tensorkit/vk/space.hpp"

namespace tensorkit::vulkan {

/// How shaders/row.glsl spreads a launch. Neighbouring threads form a team, which takes
/// `rows_per_team` rows in turn: more than one only where totals are gathered. The plan looks at no
/// strides, so the order of a row's sums is the same for every view.
struct RowPlan {
  RowPlan(const Context& context, const detail::Launch& launch)
      : width(launch.operands.front().layout.shape.back()),
        rows(launch.operands.front().layout.shape.count() / width),
        rows_per_team(launch.parameters<detail::RowParameters>().group),
        head(width) {
    const Cut cut = context.is_software() ? software_cut() : gpu_cut(*launch.kernel->program);
    const std::int64_t max_group = context.limits().max_group;
    spread.team = (std::min)(cut.team, max_group);
    spread.group = (std::max)(spread.team, (std::min<std::int64_t>)(128, max_group));
    spread.interleaved = spread.ragged = width % gpu::pack_size != 0;
    const std::int64_t share = ceil_div(gpu::packs_of(width), spread.team);
    spread.packs = (std::min)(share, cut.held);
    if (const std::int64_t rest = share - spread.packs; rest > 0) {
      streamed = (std::min)(cut.streamed, rest);
      head -= detail::round_up(rest, streamed) * spread.team * gpu::pack_size;
    }
    groups = ceil_div(ceil_div(rows, rows_per_team), spread.group / spread.team);
    if (context.is_software()) require_short_loops(launch);
  }

  std::int64_t width;
  std::int64_t rows;
  std::int64_t rows_per_team;
  std::int64_t head;          ///< The columns that stay in registers.
  std::int64_t streamed = 0;  ///< Packs a thread in each stretch after them.
  Spread spread;
  std::int64_t groups = 0;

 private:
  /// The threads a row; and the most packs that each holds, and then loads at a time.
  struct Cut {
    std::int64_t team;
    std::int64_t held;
    std::int64_t streamed;
  };

  /// A driver unrolls only so much, and what it leaves rolled runs many times slower. So a formula
  /// of more instructions than these holds fewer packs.
  static constexpr std::size_t short_formula = 16;
  static constexpr std::size_t long_formula = 36;

  /// Small teams spend the least on joining, but each array takes four registers a pack.
  Cut gpu_cut(const detail::Program& program) const {
    const auto is_array = [](const detail::Port& port) {
      return port.kind == detail::PortKind::input || port.kind == detail::PortKind::total;
    };
    const std::int64_t arrays =
        std::count_if(program.ports.begin(), program.ports.begin() + program.port_count, is_array);
    const std::int64_t packs = gpu::packs_of(width);
    const std::int64_t wanted = arrays <= 3 && program.length <= long_formula ? 8 : 4;
    // Fewer threads than this would each touch a memory line of their own.
    const std::int64_t least = (std::min<std::int64_t>)(gpu::power_of_two_above(packs),
                                                        width % gpu::pack_size == 0 ? 4 : 8);
    const std::int64_t team = (std::max)(gpu::power_of_two_above(ceil_div(packs, wanted)), least);
    // Half of the largest group has twice the registers a thread, and may hold the whole row.
    constexpr std::int64_t half_group = 512;
    const std::int64_t deepest = arrays <= 2 && program.length <= short_formula ? 16 : wanted;
    if (team > half_group && (arrays > 2 || packs <= half_group * deepest)) {
      return {half_group, deepest, wanted / 2};
    }
    return {team, wanted, wanted / 2};
  }

  /// Compiling takes longer than most launches, so there are few cuts, and small ones.
  Cut software_cut() const { return {width <= 1024 ? 8 : 256, 1, 1}; }

  /// Mesa's software drivers silently end a thread's loops after 65,535 turns in all.
  void require_short_loops(const detail::Launch& launch) const {
    const auto phases = static_cast<std::int64_t>(launch.kernel->program->last_phase + 1);
    const std::int64_t stretches = (width - head) / (spread.team * gpu::pack_size);
    // Each of four values may be joined in runs of 8.
    if (rows_per_team * (phases * (stretches + 2) + spread.team / 2) > 65535) {
      detail::fail(
          launch.name, ": ", rows, " rows of ", width,
          " columns are above the limit of a software Vulkan driver, 65535 turns of a loop");
    }
  }
};

}  // namespace tensorkit::vulkan
