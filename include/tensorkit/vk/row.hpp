#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "tensorkit/kernels/row.hpp"
#include "tensorkit/vk/space.hpp"
#include "tensorkit/vk/spirv/rms_norm_back.hpp"
#include "tensorkit/vk/spirv/row.hpp"

namespace tensorkit::vulkan {

TENSORKIT_OUTLINE inline void run_rows(Context& context, const Shader& shader,
                                       const detail::Launch& launch) {
  const detail::Program& program = *launch.kernel->program;
  const Shape& shape = launch.operands.front().layout.shape;
  checked_packs(launch, shape);
  const gpu::RowGeometry geometry(context.limits(), launch);
  const std::int64_t share = ceil_div(gpu::packs_of(geometry.width), geometry.team);
  const Spread spread{.group = geometry.group,
                      .packs = (std::min)(share, gpu::packs_in_flight),
                      .team = geometry.team,
                      .interleaved = geometry.interleaved(),
                      .ragged = geometry.interleaved()};
  const std::int64_t streamed = (std::min<std::int64_t>)(share - spread.packs, 2);

  // A total joins the space as one row. The shader adds the offset of its team's.
  std::array<detail::Operand, detail::Program::max_ports> ports;
  for (std::size_t port = 0; port < program.port_count; ++port) {
    ports[port] = launch.operands[port];
    if (program.ports[port].kind != detail::PortKind::total) continue;
    detail::Layout& layout = ports[port].layout;
    layout = detail::broadcast(launch.name,
                               detail::Layout::contiguous({geometry.width}, layout.offset), shape);
  }

  Constants constants;
  Words arguments;
  arguments.add(geometry.rows, geometry.rows_per_team);
  add_space(context, launch, std::span(ports).first(program.port_count), spread, constants,
            arguments);
  constants.add(streamed);
  context.dispatch(launch, {.shader = shader,
                            .constants = constants,
                            .arguments = arguments,
                            .groups = geometry.groups,
                            .full_subgroups = shuffles(context, spread)});
}

template <detail::Formula F>
void execute(Context& context, detail::RowKernel<F> /*unused*/, const detail::Launch& launch) {
  if constexpr (F::program.has(detail::PortKind::total)) {
    run_rows(context, spirv::rms_norm_back, launch);
  } else {
    run_rows(context, spirv::row, launch);
  }
}

}  // namespace tensorkit::vulkan
