#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "tensorkit/kernels/map.hpp"
#include "tensorkit/vk/program_constants.hpp"
#include "tensorkit/vk/space.hpp"
#include "tensorkit/vk/spirv/map.hpp"
#include "tensorkit/vk/spirv/silu_back.hpp"

namespace tensorkit::vulkan {

/// What shaders/silu_back.comp can run, on f32 registers.
inline constexpr std::uint64_t basic_opcodes = [] {
  using enum detail::Opcode;
  return bit_of(load) | bit_of(scalar) | bit_of(constant) | bit_of(add) | bit_of(subtract) |
         bit_of(multiply) | bit_of(sigmoid);
}();

constexpr bool is_basic(const detail::Program& program) {
  for (std::size_t i = 0; i < program.length; ++i) {
    if (program.code[i].type != DType::f32) return false;
  }
  return (opcodes_of(program) & ~basic_opcodes) == 0;
}

TENSORKIT_OUTLINE inline void run_map(Context& context, const Shader& shader,
                                      const detail::Launch& launch) {
  const detail::Program& program = *launch.kernel->program;
  const Shape& shape = launch.operands.front().layout.shape;
  const std::int64_t packs = checked_packs(launch, shape);
  const auto outputs = launch.operands.subspan(program.input_count);
  const Spread spread{.group = context.limits().group(),
                      // A map that does not fill the device ends sooner on more threads.
                      .packs = packs <= context.limits().resident_threads
                                   ? 1
                                   : packs_in_flight(program.input_count),
                      .interleaved = !std::all_of(outputs.begin(), outputs.end(), gpu::is_packed) &&
                                     !program.uses(detail::Opcode::swap_pairs),
                      .ragged = shape.back() % gpu::pack_size != 0};
  Constants constants;
  Words arguments;
  arguments.add(packs);
  add_space(context, launch, launch.operands, spread, constants, arguments);
  context.dispatch(launch,
                   {shader, constants, arguments, ceil_div(packs, spread.group * spread.packs)});
}

template <detail::Formula F>
void execute(Context& context, detail::MapKernel<F> /*unused*/, const detail::Launch& launch) {
  if constexpr (is_basic(F::program)) {
    run_map(context, spirv::silu_back, launch);
  } else {
    run_map(context, spirv::map, launch);
  }
}

}  // namespace tensorkit::vulkan
