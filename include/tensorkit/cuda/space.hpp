#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

#include "tensorkit/cuda/machine.hpp"
#include "tensorkit/gpu/geometry.hpp"

// From positions in a launch's space to the elements of its operands. Each kernel has two forms:
// the dense one moves whole aligned packs, and the other takes any view. Addresses and strides
// have 64 bits. Positions in a kernel's inner loop have 32, and stay below `position_limit`.

namespace tensorkit::cuda {

inline constexpr std::int64_t position_limit = std::int64_t{1} << 31;

/// An extent that kernels divide by, with a multiplication and a shift.
struct Extent {
  Extent() = default;
  explicit Extent(std::int64_t count)
      : size(static_cast<std::uint64_t>(count)), shift(static_cast<int>(std::bit_width(size - 1))) {
    const std::uint64_t excess = (std::uint64_t{1} << shift) - size;
    if (excess != 0) fraction = static_cast<std::uint64_t>((__uint128_t{excess} << 64U) / size);
  }

  /// Returns `position % size`, and leaves the quotient in `position`, whose top bit is clear.
  template <std::unsigned_integral Position>
  TENSORKIT_DEVICE Position split(Position& position) const {
    const Position whole = position;
    if constexpr (sizeof(Position) == 8) {
      position = (__umul64hi(whole, fraction + 1) + whole) >> shift;
    } else {
      position = (__umulhi(whole, static_cast<Position>(fraction >> 32U) + 1) + whole) >> shift;
    }
    return whole - position * static_cast<Position>(size);
  }

  std::uint64_t size = 1;
  int shift = 0;
  std::uint64_t fraction = 0;  ///< 2^shift / size - 1, in units of 2^-64.
};

/// How the columns of the last axis form packs.
struct Packing {
  static Packing adjacent(std::int64_t width) {
    return {pack_size, 1, width / pack_size, pack_size, static_cast<int>(width % pack_size)};
  }

  /// With n packs, pack p holds columns p, p + n, p + 2n and p + 3n, so that neighbouring threads
  /// touch neighbouring elements lane by lane.
  static Packing interleaved(std::int64_t width) {
    const std::int64_t packs = gpu::packs_of(width);
    const auto lanes = static_cast<int>(width / packs);
    return {1, packs, width % packs, lanes + 1, lanes};
  }

  /// The same, counted from pack `first` and as far as 32-bit positions reach.
  TENSORKIT_DEVICE Packing from(std::uint64_t first) const {
    Packing rest = *this;
    rest.longer_packs = ::min(longer_packs - static_cast<std::int64_t>(first), position_limit);
    return rest;
  }

  template <bool Dense>
  TENSORKIT_DEVICE int lanes(std::uint32_t pack) const {
    if constexpr (Dense) return pack_size;
    return pack < static_cast<std::uint32_t>(longer_packs) ? longer_lanes : shorter_lanes;
  }

  std::int64_t pack_step;
  std::int64_t lane_step;
  std::int64_t longer_packs;  ///< These come first.
  int longer_lanes;
  int shorter_lanes;
};

/// A launch's shape, with the last axis counted in packs. The first extent is never needed.
struct Space {
  int rank = 0;
  Array<Extent, max_rank> extents{};
};

/// An operand in a Space, in bytes. For an index port, addresses are its values.
struct PortView {
  std::uint64_t address = 0;
  std::int64_t lane_stride = 0;
  Array<std::int64_t, max_rank> strides{};
};

TENSORKIT_OUTLINE inline void describe(std::span<const detail::Operand> operands,
                                       const Packing& packing, Space& space, PortView* views) {
  const Shape& shape = operands.front().layout.shape;
  const int last = shape.rank() - 1;
  space.rank = shape.rank();
  for (int axis = 1; axis <= last; ++axis) {
    space.extents[axis] = Extent(axis == last ? gpu::packs_of(shape[axis]) : shape[axis]);
  }
  for (const detail::Operand& operand : operands) {
    PortView& view = *views++;
    const bool is_index = operand.buffer == nullptr;
    view.address = is_index ? static_cast<std::uint64_t>(operand.layout.offset) : operand.address();
    for (int axis = 0; axis < operand.layout.rank(); ++axis) {
      view.strides[axis] = operand.layout.strides[axis] * (is_index ? 1 : size_of(operand.type));
    }
    view.lane_stride = view.strides[last] * packing.lane_step;
    view.strides[last] *= packing.pack_step;
  }
}

/// Whether the dense form of a map or a reduction can take these operands.
TENSORKIT_OUTLINE inline bool is_dense(const detail::Program& program,
                                       std::span<const detail::Operand> operands) {
  for (std::size_t port = 0; const detail::Operand& operand : operands) {
    const PortKind kind = program.ports[port++].kind;
    const bool by_pack = kind == PortKind::input || kind == PortKind::output;
    if (by_pack && !gpu::is_packed(operand)) return false;
  }
  return operands.front().layout.shape.back() % pack_size == 0;
}

/// The kernel parameter that holds a launch's operands.
template <Formula F>
struct Arguments {
  /// `operands` are the first ports, and the first of them has the space's shape.
  Arguments(Context& context, const detail::Launch& launch,
            std::span<const detail::Operand> operands, const Packing& packing)
      : uniforms(context, launch) {
    describe(operands, packing, space, ports.items);
  }

  Uniforms<F> uniforms;
  Space space;
  Array<PortView, F::program.port_count> ports;
};

template <std::unsigned_integral Count>
TENSORKIT_DEVICE std::uint64_t stepped(std::uint64_t address, Count steps, std::int64_t stride) {
  return address + steps * static_cast<std::uint64_t>(stride);
}

/// A pack's place in every operand.
template <Formula F>
struct Cursor {
  Array<std::uint64_t, F::program.port_count> addresses;
  std::uint32_t pack;  ///< Along the last axis, if 32-bit positions have moved it along that.

  TENSORKIT_DEVICE static Cursor start(const Arguments<F>& arguments) {
    Cursor cursor{};
#pragma unroll
    for (std::size_t port = 0; port < F::program.port_count; ++port) {
      cursor.addresses[port] = arguments.ports[port].address;
    }
    return cursor;
  }

  template <std::unsigned_integral Position>
  TENSORKIT_DEVICE void advance(const Arguments<F>& arguments, int axis, Position steps) {
#pragma unroll
    for (std::size_t port = 0; port < F::program.port_count; ++port) {
      addresses[port] = stepped(addresses[port], steps, arguments.ports[port].strides[axis]);
    }
    if constexpr (sizeof(Position) == 4) pack = axis == arguments.space.rank - 1 ? steps : pack;
  }
};

/// Moves each cursor by its row-major position within the axes [first, last). Several move at
/// once, so that their loads can follow with no branch between.
template <Formula F, class Position, std::size_t Count>
TENSORKIT_DEVICE void advance(const Arguments<F>& arguments, int first, int last,
                              Array<Position, Count> positions, Array<Cursor<F>, Count>& cursors) {
#pragma unroll 1
  for (int axis = last - 1; axis > first; --axis) {
    // Hides the trip count, from which the compiler would unroll a loop that seldom runs.
    asm("" : "+r"(axis));
#pragma unroll
    for (std::size_t k = 0; k < Count; ++k) {
      cursors[k].advance(arguments, axis, arguments.space.extents[axis].split(positions[k]));
    }
  }
#pragma unroll
  for (std::size_t k = 0; k < Count; ++k) cursors[k].advance(arguments, first, positions[k]);
}

/// The cursor at any position within the first `axes` axes.
template <Formula F>
TENSORKIT_DEVICE Cursor<F> locate(const Arguments<F>& arguments, int axes, std::uint64_t position) {
  Array<Cursor<F>, 1> cursor{{Cursor<F>::start(arguments)}};
  advance(arguments, 0, axes, Array<std::uint64_t, 1>{{position}}, cursor);
  return cursor[0];
}

/// Where a lane of the pack at `cursor` lies.
template <class Port, Formula F>
TENSORKIT_DEVICE std::uint64_t lane_address(const Arguments<F>& arguments, const Cursor<F>& cursor,
                                            int lane) {
  return stepped(cursor.addresses[Port::index], static_cast<std::uint32_t>(lane),
                 arguments.ports[Port::index].lane_stride);
}

template <Formula F, bool Dense>
TENSORKIT_DEVICE void fetch_row_inputs(const Cursor<F>& cursor, Inputs<F, Dense>& inputs) {
  for_ports<F, PortKind::row_input>([&]<class Port>(Port) {
    using T = typename Port::Stored;
    detail::slot<Port::index>(inputs) = widen<T>(*elements_at<T>(cursor.addresses[Port::index]));
  });
}

/// Starts the loads of one pack of every input, of which port p has `lanes_of(p)` lanes. Missing
/// lanes repeat the last one.
template <bool Dense, Formula F, class Lanes>
TENSORKIT_DEVICE Inputs<F, Dense> fetch(const Arguments<F>& arguments, const Cursor<F>& cursor,
                                        Lanes lanes_of) {
  Inputs<F, Dense> inputs;
  fetch_row_inputs(cursor, inputs);
  for_ports<F, PortKind::input, PortKind::index>([&]<class Port>(Port) {
    using T = typename Port::Stored;
    const int last_lane = lanes_of(Port::index) - 1;
    const auto address = [&](int lane) {
      return lane_address<Port>(arguments, cursor,
                                Dense || lane == 0 ? lane : ::min(lane, last_lane));
    };
    auto& fetched = detail::slot<Port::index>(inputs);
    if constexpr (Port::kind == PortKind::index) {
      fetched = make_pack([&](int lane) { return static_cast<T>(address(lane)); });
    } else {
      fetched = Fetched<Port, Dense>::load([&](int lane) { return elements_at<T>(address(lane)); });
    }
  });
  return inputs;
}

}  // namespace tensorkit::cuda
