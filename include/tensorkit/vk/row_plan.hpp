#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "tensorkit/kernels/row.hpp"
#include "tensorkit/vk/space.hpp"

namespace tensorkit::vulkan {

/// How shaders/row.glsl spreads a launch. Neighbouring threads form a team, which takes one row;
/// where totals are gathered, a group's teams take its rows in turn. The plan looks at no
/// strides, so the order of a row's sums is the same for every view.
struct RowPlan {
  RowPlan(const Context& context, const detail::Launch& launch)
      : width(launch.operands.front().layout.shape.back()),
        rows(launch.operands.front().layout.shape.count() / width),
        head(width) {
    const detail::Program& program = *launch.kernel->program;
    const bool has_totals = program.has(detail::PortKind::total);
    const Cut cut = context.is_software() ? software_cut(has_totals) : gpu_cut(program);
    const std::int64_t max_group = context.limits().max_group;
    spread.team = (std::min)(cut.team, max_group);
    spread.group = (std::max)(spread.team, gpu::least_row_threads);
    spread.interleaved = spread.ragged = width % gpu::pack_size != 0;
    const std::int64_t share = ceil_div(gpu::packs_of(width), spread.team);
    spread.packs = (std::min)(share, cut.held);
    if (const std::int64_t rest = share - spread.packs; rest > 0) {
      streamed = (std::min)(cut.streamed, rest);
      head -= detail::round_up(rest, streamed) * spread.team * gpu::pack_size;
    }
    group_rows =
        has_totals ? launch.parameters<detail::RowParameters>().group : spread.group / spread.team;
    groups = ceil_div(rows, group_rows);
    if (context.is_software()) require_short_loops(launch);
  }

  std::int64_t width;
  std::int64_t rows;
  std::int64_t group_rows = 0;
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

  /// Each array takes four registers a pack.
  Cut gpu_cut(const detail::Program& program) const {
    const auto is_array = [](const detail::Port& port) {
      return port.kind == detail::PortKind::input || port.kind == detail::PortKind::total;
    };
    const std::int64_t arrays =
        std::count_if(program.ports.begin(), program.ports.begin() + program.port_count, is_array);
    const std::int64_t packs = gpu::packs_of(width);
    const bool is_light =
        arrays <= 3 && program.length <= long_formula && !program.has(detail::PortKind::total);
    const std::int64_t wanted = is_light ? 8 : 4;
    const std::int64_t team = gpu::row_team(width, program.has(detail::PortKind::output), wanted);
    // Half of the largest group has twice the registers a thread, and may hold the whole row.
    constexpr std::int64_t half_group = 512;
    const std::int64_t deepest = arrays <= 2 && program.length <= short_formula ? 16 : wanted;
    if (team > half_group && (arrays > 2 || packs <= half_group * deepest)) {
      return {half_group, deepest, wanted / 2};
    }
    // A long formula on 16 bits waits for arithmetic, so holding more only takes longer to compile.
    const bool has_halves =
        std::any_of(program.ports.begin(), program.ports.begin() + program.input_count,
                    [](const detail::Port& port) { return size_of(port.type) == 2; });
    const bool streams = packs > 2 * half_group * wanted;
    if (streams && program.length > short_formula && has_halves) return {team, 2, 1};
    return {team, wanted, wanted / 2};
  }

  /// Compiling takes longer than most launches, so there are few cuts, and small ones. Teams
  /// that share a group hold all of their totals.
  Cut software_cut(bool has_totals) const {
    return {width <= (has_totals ? 32 : 1024) ? 8 : 256, 1, 1};
  }

  /// Mesa's software drivers silently end a thread's loops after 65,535 turns in all.
  void require_short_loops(const detail::Launch& launch) const {
    const auto phases = static_cast<std::int64_t>(launch.kernel->program->last_phase + 1);
    const std::int64_t stretches = (width - head) / (spread.team * gpu::pack_size);
    // Each of four values may be joined in runs of 8.
    const std::int64_t turns = ceil_div(group_rows, spread.group / spread.team);
    if (turns * (phases * (stretches + 2) + spread.team / 2) > 65535) {
      detail::fail(
          launch.name, ": ", rows, " rows of ", width,
          " columns are above the limit of a software Vulkan driver, 65535 turns of a loop");
    }
  }
};

}  // namespace tensorkit::vulkan
