#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "tensorkit/cuda/team.hpp"
#include "tensorkit/cuda/tile_copy.hpp"
#include "tensorkit/kernels/row.hpp"

// How a row launch is cut. A block copies a batch of rows into shared memory, where every phase
// reads them, so neither an odd width nor a narrow type changes how global memory is read. A team
// of neighbouring threads takes one row at a time. A row too wide for shared memory passes through
// it in tiles, once a phase.

namespace tensorkit::cuda {

inline constexpr int max_row_threads = 1024;
inline constexpr std::int64_t min_row_threads = 128;
/// A team is the least power of two that leaves a member no more packs of a row than this.
inline constexpr std::int64_t row_packs_a_thread = 8;
/// Narrow rows are batched until a thread has this much to load.
inline constexpr std::int64_t row_bytes_a_thread = 128;

/// A port's room in shared memory.
struct TilePort {
  int offset = 0;  ///< In bytes.
  int pitch = 0;   ///< Elements from one row to the next.
  /// The batch is one run in global memory, and moves as one. An output that is not has no room
  /// here, and is written directly.
  bool one_run = false;
};

/// The step from each row to the next, if it is the same for all.
inline std::optional<std::int64_t> row_stride(const detail::Layout& layout) {
  const int last = layout.rank() - 2;
  for (int axis = 0; axis < last; ++axis) {
    if (layout.strides[axis] != layout.strides[axis + 1] * layout.shape[axis + 1]) return {};
  }
  return layout.strides[last];
}

struct RowPlan {
  /// Fills one of `ports` for each operand.
  TENSORKIT_OUTLINE RowPlan(const Context& context, const detail::Launch& launch, TilePort* ports)
      : width(launch.operands.front().layout.shape.back()),
        rows(launch.operands.front().layout.shape.count() / width),
        dense(width % pack_size == 0) {
    const detail::Program& program = *launch.kernel->program;
    cut_rows(context.properties(), program);
    batch_rows = teams() * rows_a_team(context.properties(), program);
    block_rows = program.has(PortKind::total)
                     ? static_cast<int>(launch.parameters<detail::RowParameters>().group)
                     : batch_rows;
    batch_rows = (std::min)(batch_rows, block_rows);
    for (std::size_t port = 0; const detail::Operand& operand : launch.operands) {
      ports[port] = place(program.ports[port].kind, operand);
      ++port;
    }
  }

  __host__ __device__ int teams() const { return threads >> team_bits; }

  Grid grid() const {
    return {detail::ceil_div(rows, block_rows), threads, static_cast<std::size_t>(shared_bytes),
            /*starts_early=*/true};
  }

  std::int64_t width;
  std::int64_t rows;
  bool dense;  ///< All packs are whole, and those of the outputs aligned.
  int threads = 0;
  int team_bits = 0;
  int tile_width = 0;  ///< The last tile of a row may be narrower.
  int tiles = 1;       ///< If more than one, a batch is one row.
  int batch_rows = 1;
  int block_rows = 1;  ///< With totals, a block takes a whole group, batch by batch.
  int shared_bytes = 0;

 private:
  /// What is left for rows, after the kernel's own variables and every port's alignment.
  static std::int64_t room(const cudaDeviceProp& device) {
    return static_cast<std::int64_t>(device.sharedMemPerBlockOptin) - 1024;
  }

  /// An upper bound on the shared memory that a team needs for each row of a batch.
  std::int64_t most_row_bytes(const detail::Program& program) const {
    std::int64_t bytes = 0;
    for (const PortKind kind : {PortKind::input, PortKind::output, PortKind::total}) {
      bytes += detail::round_up(width, vector_bytes) * element_bytes(program, kind);
    }
    return bytes;
  }

  /// Looks at no operand, so that the order of a row's sums is the same for every view.
  void cut_rows(const cudaDeviceProp& device, const detail::Program& program) {
    const std::int64_t column_bytes =
        (std::max<std::int64_t>)(element_bytes(program, PortKind::input) +
                                     element_bytes(program, PortKind::total),
                                 1);
    const std::int64_t widest = room(device) / column_bytes / vector_bytes * vector_bytes;
    tile_width = static_cast<int>((std::min)(width, widest));
    tiles = static_cast<int>(detail::ceil_div(width, tile_width));

    const auto team_for = [packs = gpu::packs_of(tile_width)](std::int64_t packs_a_thread) {
      return gpu::power_of_two_above(detail::ceil_div(packs, packs_a_thread));
    };
    // Fewer than 8 threads side by side would meet in the same banks.
    std::int64_t team =
        (std::max)(team_for(row_packs_a_thread), (std::min<std::int64_t>)(team_for(2), 8));
    // Where two blocks fit a multiprocessor's shared memory, they should fit its registers too.
    team = (std::min<std::int64_t>)(team, max_row_threads / (tile_width * 2 <= widest ? 2 : 1));
    while (team < min_row_threads &&
           min_row_threads / team * most_row_bytes(program) > room(device)) {
      team *= 2;
    }
    team_bits = std::countr_zero(static_cast<std::uint64_t>(team));
    threads = static_cast<int>((std::max)(team, min_row_threads));
  }

  int rows_a_team(const cudaDeviceProp& device, const detail::Program& program) const {
    const std::int64_t loaded = teams() * width * element_bytes(program, PortKind::input);
    const std::int64_t wanted = threads * row_bytes_a_thread / (std::max<std::int64_t>)(loaded, 1);
    const std::int64_t fitting = room(device) / (teams() * most_row_bytes(program) + 1);
    const std::int64_t spare = rows / (std::int64_t{8} * teams() * device.multiProcessorCount);
    return static_cast<int>((std::max<std::int64_t>)((std::min)({wanted, fitting, spare}), 1));
  }

  TilePort place(PortKind kind, const detail::Operand& operand) {
    const std::int64_t size = size_of(operand.type);
    const auto reserve = [&](std::int64_t count, std::int64_t pitch, bool one_run) {
      const TilePort port{shared_bytes, static_cast<int>(pitch), one_run};
      const std::int64_t bytes = ((count - 1) * pitch + tile_width) * size;
      shared_bytes += static_cast<int>(detail::round_up(bytes, vector_bytes)) + vector_bytes;
      return port;
    };
    const std::int64_t padded = detail::round_up(tile_width * size, vector_bytes) / size;
    if (kind == PortKind::total) return reserve(teams(), padded, false);
    if (kind != PortKind::input && kind != PortKind::output) return {};

    const bool aligned = width % pack_size != 0 || gpu::is_packed(operand);
    const std::int64_t stride = batch_rows == 1 ? 0 : row_stride(operand.layout).value_or(-1);
    const bool one_run = operand.layout.strides.back() == 1 && (stride == 0 || stride == width);
    if (kind == PortKind::input) {
      return one_run && aligned ? reserve(batch_rows, stride, true)
                                : reserve(batch_rows, padded, false);
    }
    dense = dense && aligned;
    // The stores of a narrow team would each fill only part of a sector.
    const bool narrow = (std::int64_t{1} << team_bits) * size * (dense ? pack_size : 1) < 128;
    return one_run && narrow && teams() > 1 ? reserve(batch_rows, stride, true) : TilePort{};
  }
};

}  // namespace tensorkit::cuda
