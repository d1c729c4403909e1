#pragma once

#include <algorithm>
#include <cstdint>

#include "tensorkit/kernels/reduce.hpp"
#include "tensorkit/vk/space.hpp"
#include "tensorkit/vk/spirv/argmax.hpp"
#include "tensorkit/vk/spirv/extreme.hpp"
#include "tensorkit/vk/spirv/sum.hpp"

namespace tensorkit::vulkan {

TENSORKIT_OUTLINE inline void run_reduce(Context& context, const Shader& shader,
                                         detail::Reducer reducer, DType value_type, DType sum_type,
                                         const detail::Launch& launch) {
  const detail::ReduceSpace space(launch);
  checked_packs(launch, space.shape);
  const gpu::ReduceGeometry geometry(context.limits(), space);
  const auto inputs = launch.operands.first(launch.operands.size() - 1);
  const detail::Operand& output = launch.operands.back();
  const Spread spread{
      .group = geometry.group,
      .packs = (std::min)(context.is_software() ? 2 : ceil_div(geometry.piece_steps, geometry.team),
                          packs_in_flight(context, inputs.size())),
      .team = geometry.team,
      .ragged = space.shape.back() % gpu::pack_size != 0};
  Constants constants;
  Words arguments;
  arguments.add(geometry.teams, geometry.steps, geometry.piece_steps, gpu::Divider(space.pieces),
                gpu::Divider(geometry.column_blocks));
  arguments.add_address(output.address()).add(space.parameters.divisor);
  add_space(context, launch, inputs, spread, constants, arguments);
  constants.add(reducer, value_type, sum_type, output.type, space.parameters.outer_rank,
                space.parameters.has_inner, geometry.columns);
  context.dispatch(launch, {.shader = shader,
                            .constants = constants,
                            .arguments = arguments,
                            .groups = geometry.groups,
                            .full_subgroups = shuffles(context, spread)});
}

template <detail::Reducer R, detail::Formula F>
void execute(Context& context, detail::ReduceKernel<R, F> /*unused*/,
             const detail::Launch& launch) {
  using detail::Reducer;
  constexpr DType type = widened(F::program.ports[F::program.input_count].type);
  constexpr const Shader& shader = R == Reducer::sum      ? spirv::sum
                                   : R == Reducer::argmax ? spirv::argmax
                                                          : spirv::extreme;
  run_reduce(context, shader, R, type, dtype_of<detail::Accumulator<R, ElementOf<type>>>, launch);
}

}  // namespace tensorkit::vulkan
