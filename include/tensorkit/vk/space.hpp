#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "tensorkit/core/launch.hpp"
#include "tensorkit/expr/program.hpp"
#include "tensorkit/gpu/geometry.hpp"
#include "tensorkit/vk/context.hpp"
#include "tensorkit/vk/dispatch.hpp"

// The constants and arguments that the families with a Program share: those of shaders/packs.glsl,
// interpreter.glsl and space.glsl.

namespace tensorkit::vulkan {

using detail::ceil_div;
using Constants = Words<max_constants>;

/// How a launch's packs are spread over threads.
struct Spread {
  std::int64_t group = 1;
  std::int64_t packs = 1;  ///< That a thread loads before it uses any.
  std::int64_t team = 1;
  bool interleaved = false;
  bool ragged = false;
};

/// Whether teams exchange values by shuffles, which only a shader's narrow variant holds.
inline bool shuffles(const Context& context, const Spread& spread) {
  return spread.team > 1 && context.features().subgroups && context.features().narrow_storage;
}

inline void add_spread(const Context& context, const Spread& spread, Constants& constants) {
  constants.add(spread.group, shuffles(context, spread) ? context.features().subgroup_size : 1,
                context.is_software(), spread.packs, spread.team, spread.interleaved,
                spread.ragged);
}

/// Call after the family's own arguments.
inline void add_program_arguments(Context& context, const detail::Launch& launch,
                                  Words<>& arguments) {
  const detail::Program& program = *launch.kernel->program;
  arguments.add(launch.scalars.first(program.scalar_words));
  if (program.uses(detail::Opcode::require)) {
    const auto held = context.lock();
    arguments.add_address(context.fault_address());
  }
}

/// Fewer than usual where inputs would crowd the registers, or would only take longer to compile.
inline std::int64_t packs_in_flight(const Context& context, std::size_t varying_inputs) {
  return varying_inputs <= 2 && !context.is_software() ? gpu::packs_in_flight
         : varying_inputs <= 5                         ? 2
                                                       : 1;
}

/// Shaders count packs in 31 bits, and columns in 32.
inline std::int64_t checked_packs(const detail::Launch& launch, const Shape& shape) {
  const std::int64_t packs = shape.count() / shape.back() * gpu::packs_of(shape.back());
  if (packs >= std::int64_t{1} << 31U || shape.back() > (std::int64_t{1} << 32U) - 4) {
    detail::fail(launch.name, ": ", shape.count(),
                 " positions are above Vulkan's limit for one op: 2^32 in a row, and 2^31 packs of "
                 "four in all");
  }
  return packs;
}

/// How an operand is reached along the last axis.
enum class Walk : std::uint8_t { packed, uniform, dense, strided };

inline Walk walk_of(const detail::Operand& operand, const Spread& spread) {
  if (operand.layout.strides.back() == 0) return Walk::uniform;
  const bool packed = !spread.interleaved && operand.type != DType::i64 && gpu::is_packed(operand);
  const bool dense = operand.layout.strides.back() == 1;
  return packed ? Walk::packed : dense ? Walk::dense : Walk::strided;
}

/// Describes `ports`, which have one shape, and the launch's scalars.
inline void add_space(Context& context, const detail::Launch& launch,
                      std::span<const detail::Operand> ports, const Spread& spread,
                      Constants& constants, Words<>& arguments) {
  const Shape& shape = ports.front().layout.shape;
  const int last = shape.rank() - 1;
  std::uint32_t walks = 0;
  bool has_last_strides = false;
  bool has_starts = false;
  for (std::size_t port = 0; port < ports.size(); ++port) {
    const Walk walk = walk_of(ports[port], spread);
    const Strides& strides = ports[port].layout.strides;
    walks |= static_cast<std::uint32_t>(walk) << 2 * port;
    has_last_strides |= walk == Walk::strided;
    has_starts |= *std::min_element(strides.begin(), strides.end()) < 0;
  }
  add_spread(context, spread, constants);
  constants.add(shape.rank(), walks, has_last_strides, has_starts);

  add_program_arguments(context, launch, arguments);
  arguments.add(shape.back());
  for (int axis = 1; axis <= last; ++axis) {
    arguments.add(gpu::Divider(axis == last ? gpu::packs_of(shape[axis]) : shape[axis]));
  }
  for (const detail::Operand& port : ports) {
    // An index counts as a view of bytes at address 0.
    const std::int64_t size = port.buffer != nullptr ? size_of(port.type) : 1;
    const detail::Interval reach = port.buffer != nullptr ? port.addresses() : port.layout.span();
    if (static_cast<std::uint64_t>(reach.size()) > addressable_bytes) {
      detail::fail(launch.name, ": an operand's offsets are above Vulkan's limit of 2^32");
    }
    arguments.add_address(static_cast<std::uint64_t>(reach.begin));
    for (int axis = 0; axis < last + (has_last_strides ? 1 : 0); ++axis) {
      arguments.add(port.layout.strides[axis] * size);
    }
    if (has_starts) arguments.add((port.layout.offset - port.layout.span().begin) * size);
  }
}

}  // namespace tensorkit::vulkan
