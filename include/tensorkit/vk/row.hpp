#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "tensorkit/kernels/row.hpp"
#include "tensorkit/vk/row_plan.hpp"
#include "tensorkit/vk/space.hpp"
#include "tensorkit/vk/spirv/rms_norm_back.hpp"
#include "tensorkit/vk/spirv/row.hpp"

namespace tensorkit::vulkan {

TENSORKIT_OUTLINE inline void run_rows(Context& context, const Shader& shader,
                                       const detail::Launch& launch) {
  const detail::Program& program = *launch.kernel->program;
  const Shape& shape = launch.operands.front().layout.shape;
  checked_packs(launch, shape);
  const RowPlan plan(context, launch);
  const Spread& spread = plan.spread;

  // A total joins the space as one row. The shader adds the offset of its group's.
  std::array<detail::Operand, detail::Program::max_ports> ports;
  for (std::size_t port = 0; port < program.port_count; ++port) {
    ports[port] = launch.operands[port];
    if (program.ports[port].kind != detail::PortKind::total) continue;
    detail::Layout& layout = ports[port].layout;
    layout = detail::broadcast(launch.name,
                               detail::Layout::contiguous({shape.back()}, layout.offset), shape);
  }

  Constants constants;
  Words arguments;
  arguments.add(plan.rows, plan.group_rows, plan.head);
  add_space(context, launch, std::span(ports).first(program.port_count), spread, constants,
            arguments);
  constants.add(plan.streamed);
  context.dispatch(launch, {.shader = shader,
                            .constants = constants,
                            .arguments = arguments,
                            .groups = plan.groups,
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
