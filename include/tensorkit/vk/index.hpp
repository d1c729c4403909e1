#pragma once

#include <concepts>
#include <cstdint>

#include "tensorkit/gpu/index.hpp"
#include "tensorkit/kernels/index.hpp"
#include "tensorkit/vk/context.hpp"
#include "tensorkit/vk/dispatch.hpp"
#include "tensorkit/vk/spirv/get_rows.hpp"
#include "tensorkit/vk/spirv/get_rows_back.hpp"
#include "tensorkit/vk/spirv/sort_hits.hpp"

// Each list of words below is in the order in which its shader declares them.

namespace tensorkit::vulkan {

/// Shaders divide with 31 bits.
inline void require_countable_pieces(const detail::Launch& launch, std::int64_t pieces) {
  if (pieces > std::int64_t{1} << 31U) {
    detail::fail(launch.name, ": ", pieces, " pieces of rows are above Vulkan's limit of 2^31");
  }
}

inline std::uint64_t fault_address(Context& context) {
  const Context::Lock held = context.lock();
  return context.fault_address();
}

/// As `element` in shaders/index.glsl reads it.
inline Words<>& add_view(Words<>& arguments, const detail::Operand& view) {
  const auto lowest = static_cast<std::uint64_t>(view.addresses().begin);
  return arguments.add_address(lowest).add(view.address() - lowest);
}

/// These are templates so that only their users carry the shaders.
template <std::same_as<detail::GatherKernel> Family>
void execute(Context& context, Family /*unused*/, const detail::Launch& launch) {
  const gpu::GatherGeometry geometry(context.limits(), launch);
  require_countable_pieces(launch, geometry.pieces);
  Words constants;
  constants.add(context.limits().group(), geometry.piece_bytes, geometry.batch_step != 0);
  Words arguments;
  add_view(arguments, launch.operands[0])
      .add_address(launch.operands[1].address())
      .add_address(launch.operands[2].address())
      .add_address(fault_address(context))
      .add(geometry.pieces, gpu::reachable_rows(launch.operands[0].layout.shape[1]))
      .add(geometry.batch_step, geometry.row_step, geometry.piece_step)
      .add(gpu::Divider(geometry.row_pieces), gpu::Divider(launch.operands[1].layout.shape[1]));
  context.dispatch(launch, {spirv::get_rows, constants, arguments, geometry.groups});
}

template <std::same_as<detail::SortHitsKernel> Family>
void execute(Context& context, Family /*unused*/, const detail::Launch& launch) {
  const gpu::SortGeometry geometry(context.limits(), launch);
  const auto pass = launch.parameters<detail::SortParameters>();
  const std::int64_t count = launch.operands[0].layout.shape[0];
  Words constants;
  constants.add(context.limits().group(), pass.run == 1);
  Words arguments;
  for (const detail::Operand& operand : launch.operands) arguments.add_address(operand.address());
  arguments.add(count, pass.run, pass.merged_run, geometry.group_hits, geometry.team);
  context.dispatch(launch, {spirv::sort_hits, constants, arguments, geometry.groups});
}

template <FloatElement T>
void execute(Context& context, detail::ScatterKernel<T> /*unused*/, const detail::Launch& launch) {
  const gpu::ScatterGeometry geometry(context.limits(), launch);
  require_countable_pieces(launch, geometry.threads);
  const detail::Layout& dy = launch.operands[0].layout;
  const detail::Layout& result = launch.operands[2].layout;
  Words constants;
  constants.add(context.limits().group(), launch.operands[0].type, geometry.packed,
                geometry.parameters.level == 0, geometry.thread_pieces);
  Words arguments;
  add_view(arguments, launch.operands[0]).add(dy.strides[0], dy.strides[1]);
  add_view(arguments, launch.operands[2]).add(result.strides[0], result.strides[1]);
  arguments.add_address(launch.operands[1].address())
      .add_address(launch.operands.size() > 3 ? launch.operands[3].address() : 0)
      .add_address(fault_address(context))
      .add(geometry.threads, geometry.levels.hits, geometry.levels.top, geometry.parameters.level)
      .add(geometry.parameters.onto_zeros, gpu::reachable_rows(result.shape[0]), geometry.width)
      .add(gpu::Divider(geometry.row_threads));
  context.dispatch(launch, {spirv::get_rows_back, constants, arguments, geometry.groups});
}

}  // namespace tensorkit::vulkan
