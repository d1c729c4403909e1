#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "tensorkit/cuda/machine.hpp"
#include "tensorkit/gpu/geometry.hpp"

// From positions in a launch's space to the elements of its operands. Each kernel has two forms.
// The dense one moves whole aligned packs and counts in 32 bits; the other takes any view.

namespace tensorkit::cuda {

template <bool Dense>
using Offset = std::conditional_t<Dense, std::int32_t, std::int64_t>;

inline constexpr std::int64_t dense_limit = std::int64_t{1} << 31;
/// How far past the end a thread may count before it finds that it has no work.
inline constexpr std::int64_t max_overshoot = std::int64_t{1} << 20;

/// An extent that kernels divide by.
struct Extent {
  Extent() = default;
  explicit Extent(std::int64_t count) : size(count), divider((std::min)(count, dense_limit)) {}

  /// Returns `index % size`, and leaves the quotient in `index`, which is not negative.
  template <std::integral Index>
  __device__ Index split(Index& index) const {
    const Index whole = index;
    if (sizeof(Index) == 8 && std::int64_t{whole} >= dense_limit) {
      index = static_cast<Index>(whole / size);
    } else {
      const auto low = static_cast<std::uint32_t>(whole);
      index = static_cast<Index>((__umulhi(low, divider.multiplier) + low) >> divider.shift);
    }
    return whole - index * static_cast<Index>(size);
  }

  std::int64_t size = 1;
  gpu::Divider divider;
};

/// A launch's shape, with the last axis counted in packs.
struct Space {
  int rank = 0;
  Packing<std::int64_t> packing{};
  Array<Extent, max_rank> extents{};
};

/// An operand in a Space. Strides are in elements.
struct PortView {
  std::uint64_t address = 0;  ///< For an index port, its first value.
  std::int64_t lane_stride = 0;
  Array<std::int64_t, max_rank> strides{};
};

TENSORKIT_OUTLINE inline void describe(std::span<const detail::Operand> operands,
                                       const Packing<std::int64_t>& packing, Space& space,
                                       PortView* views) {
  const Shape& shape = operands.front().layout.shape;
  const int last = shape.rank() - 1;
  space.rank = shape.rank();
  space.packing = packing;
  for (int axis = 1; axis <= last; ++axis) {
    space.extents[axis] = Extent(axis == last ? packing.packs : shape[axis]);
  }
  for (const detail::Operand& operand : operands) {
    PortView& view = *views++;
    view.address = operand.buffer != nullptr ? operand.address()
                                             : static_cast<std::uint64_t>(operand.layout.offset);
    std::copy(operand.layout.strides.begin(), operand.layout.strides.end(), view.strides.items);
    view.lane_stride = view.strides[last] * packing.lane_step;
    view.strides[last] *= packing.pack_step;
  }
}

/// Whether the dense form of a map or a reduction can take these operands.
TENSORKIT_OUTLINE inline bool is_dense(const detail::Program& program,
                                       std::span<const detail::Operand> operands) {
  const Shape& shape = operands.front().layout.shape;
  if (shape.back() % pack_size != 0 || shape.count() >= dense_limit - max_overshoot) return false;
  for (std::size_t port = 0; const detail::Operand& operand : operands) {
    const PortKind kind = program.ports[port++].kind;
    const bool by_pack = kind == PortKind::input || kind == PortKind::output;
    if (by_pack && !gpu::is_packed(operand)) return false;
    if (operand.layout.span().size() >= dense_limit) return false;
  }
  return true;
}

/// The kernel parameter that holds a launch's operands.
template <Formula F>
struct Arguments {
  /// `operands` are the first ports, and the first of them has the space's shape.
  Arguments(Context& context, const detail::Launch& launch,
            std::span<const detail::Operand> operands, const Packing<std::int64_t>& packing)
      : uniforms(context, launch) {
    describe(operands, packing, space, ports.items);
  }

  Uniforms<F> uniforms;
  Space space;
  Array<PortView, F::program.port_count> ports;
};

/// A pack's place in every operand.
template <Formula F, std::integral Index>
struct Cursor {
  Array<Index, F::program.port_count> offsets{};
  Index pack = 0;  ///< Along the last axis.

  __device__ void advance(const Arguments<F>& arguments, int axis, Index steps) {
#pragma unroll
    for (std::size_t port = 0; port < F::program.port_count; ++port) {
      offsets[port] += steps * static_cast<Index>(arguments.ports[port].strides[axis]);
    }
    if (axis == arguments.space.rank - 1) pack = steps;
  }
};

/// Moves each cursor by its row-major position within the axes [first, last), of which there is
/// at least one. Several move at once, so that their loads can follow with no branch between.
template <Formula F, class Index, std::size_t Count>
__device__ __forceinline__ void advance(const Arguments<F>& arguments, int first, int last,
                                        Array<Index, Count> positions,
                                        Array<Cursor<F, Index>, Count>& cursors) {
#pragma unroll 1
  for (int axis = last - 1; axis > first; --axis) {
#pragma unroll
    for (std::size_t k = 0; k < Count; ++k) {
      cursors[k].advance(arguments, axis, arguments.space.extents[axis].split(positions[k]));
    }
  }
#pragma unroll
  for (std::size_t k = 0; k < Count; ++k) cursors[k].advance(arguments, first, positions[k]);
}

/// The cursor at a position within the first `axes` axes, of which there may be none.
template <Formula F, std::integral Index>
__device__ __forceinline__ Cursor<F, Index> locate(const Arguments<F>& arguments, int axes,
                                                   Index position) {
  Array<Cursor<F, Index>, 1> cursor{};
  advance(arguments, 0, axes, Array<Index, 1>{{position}}, cursor);
  return cursor[0];
}

template <bool Dense>
__device__ __forceinline__ int lanes_of(const Space& space, Offset<Dense> pack) {
  return Dense ? pack_size : space.packing.lanes(pack);
}

/// Where a port's pack starts.
template <class Port, Formula F, class Index>
__device__ __forceinline__ auto* pointer_to(const Arguments<F>& arguments,
                                            const Cursor<F, Index>& cursor) {
  return elements_at<typename Port::Stored>(arguments.ports[Port::index].address) +
         cursor.offsets[Port::index];
}

/// The values of an index port, from `offset` on.
template <class Port, class Index>
__device__ __forceinline__ auto index_pack(const PortView& view, Index offset, Index lane_stride) {
  using T = typename Port::Stored;
  const std::uint64_t first = view.address + static_cast<std::uint64_t>(offset);
  return make_pack([&](int lane) { return static_cast<T>(first + lane * lane_stride); });
}

template <Formula F, bool Dense, class Index>
__device__ __forceinline__ void fetch_row_inputs(const Arguments<F>& arguments,
                                                 const Cursor<F, Index>& cursor,
                                                 Inputs<F, Dense>& inputs) {
  for_ports<F, PortKind::row_input>([&]<class Port>(Port) {
    detail::slot<Port::index>(inputs) =
        splat_pack(widen<typename Port::Stored>(*pointer_to<Port>(arguments, cursor)));
  });
}

/// Starts the loads of one pack of every input.
template <bool Dense, Formula F>
__device__ __forceinline__ Inputs<F, Dense> fetch(const Arguments<F>& arguments,
                                                  const Cursor<F, Offset<Dense>>& cursor) {
  Inputs<F, Dense> inputs;
  fetch_row_inputs(arguments, cursor, inputs);
  for_ports<F, PortKind::input, PortKind::index>([&]<class Port>(Port) {
    const PortView& view = arguments.ports[Port::index];
    const auto lane_stride = static_cast<Offset<Dense>>(view.lane_stride);
    auto& fetched = detail::slot<Port::index>(inputs);
    if constexpr (Port::kind == PortKind::index) {
      fetched = index_pack<Port>(view, cursor.offsets[Port::index], lane_stride);
    } else {
      fetched = Fetched<Port, Dense>::load(pointer_to<Port>(arguments, cursor), lane_stride,
                                           lanes_of<Dense>(arguments.space, cursor.pack));
    }
  });
  return inputs;
}

}  // namespace tensorkit::cuda
