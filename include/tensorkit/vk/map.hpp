#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "tensorkit/gpu/map_tiles.hpp"
#include "tensorkit/kernels/map.hpp"
#include "tensorkit/vk/space.hpp"
#include "tensorkit/vk/spirv/map.hpp"
#include "tensorkit/vk/spirv/silu_back.hpp"

namespace tensorkit::vulkan {

/// Whether shaders/silu_back.comp has all of a Program's steps.
constexpr bool is_basic(const detail::Program& program) {
  using enum detail::Opcode;
  constexpr std::array basic_opcodes{load, scalar, constant, add, subtract, multiply, sigmoid};
  return std::all_of(program.code.begin(), program.code.begin() + program.length,
                     [&](const auto& step) {
                       return step.type == DType::f32 &&
                              std::count(basic_opcodes.begin(), basic_opcodes.end(), step.op) != 0;
                     });
}

/// Past this many instructions arithmetic hides the wait for memory, and copies only cost
/// compiling.
inline constexpr std::size_t long_program = 40;

TENSORKIT_OUTLINE inline void run_map(Context& context, const Shader& shader,
                                      const detail::Launch& launch) {
  const detail::Program& program = *launch.kernel->program;
  const Shape& shape = launch.operands.front().layout.shape;
  const gpu::MapTiles tiles(launch, context.limits().group());
  const std::int64_t real_packs = checked_packs(launch, shape);
  const std::int64_t packs = tiles.are_used() ? tiles.count * context.limits().group() : real_packs;
  const auto outputs = launch.operands.subspan(program.input_count);
  // A map that does not fill the device ends sooner on more threads.
  const bool is_light = packs > context.limits().resident_threads && program.length <= long_program;
  const std::int64_t most_packs = gpu::MapTiles::most_packs / (std::max)(tiles.inputs(), 1);
  const Spread spread{
      .group = context.limits().group(),
      .packs = is_light ? (std::min)(packs_in_flight(context, program.input_count), most_packs) : 1,
      .interleaved = !std::all_of(outputs.begin(), outputs.end(), gpu::is_packed) &&
                     !program.uses(detail::Opcode::swap_pairs),
      .ragged = shape.back() % gpu::pack_size != 0};
  Constants constants;
  Words arguments;
  arguments.add(packs);
  if (tiles.are_used()) {
    arguments.add(shape[-2], gpu::Divider(tiles.go_down() ? tiles.down : tiles.across),
                  gpu::Divider(tiles.go_down() ? tiles.across : tiles.down), tiles.go_down());
  }
  add_space(context, launch, launch.operands, spread, constants, arguments);
  if (tiles.are_used()) constants.add(tiles.crosswise, tiles.inputs(), tiles.packs);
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
