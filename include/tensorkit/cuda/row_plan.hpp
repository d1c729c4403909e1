#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "tensorkit/cuda/team.hpp"
#include "tensorkit/cuda/tile_copy.hpp"
#include "tensorkit/kernels/row.hpp"

// How a row launch is cut. A block copies a batch of rows into shared memory, where every phase
// reads them, so neither an odd width nor a narrow type changes how global memory is read. A team
// of neighbouring threads takes one row at a time. A wide row is cut into parts, one for each block
// of a cluster. What is still too wide passes through shared memory in tiles, once a phase.

namespace tensorkit::cuda {

inline constexpr std::int64_t min_row_threads = 128;
inline constexpr int max_row_threads = 512;
/// The threads that a multiprocessor has registers for.
inline constexpr std::int64_t resident_row_threads = 1024;
/// Rows are cut into parts until this many blocks fit a multiprocessor, so that one loads while
/// another computes.
inline constexpr std::int64_t row_blocks_wanted = 3;
/// A team is the least power of two that leaves a member no more packs of a row than this. Fewer
/// packs waste instructions on each row's sums, and more make a small launch slow.
inline constexpr std::int64_t short_row_packs = 12;
inline constexpr std::int64_t long_row_packs = 16;
/// Narrow rows are batched for as long as this many blocks still fit.
inline constexpr std::int64_t batched_row_blocks = 8;

inline constexpr int tile_alignment = 128;
/// The unit in which global memory is written.
inline constexpr std::int64_t sector_bytes = 32;

/// A port's room in shared memory.
struct TilePort {
  int offset = 0;  ///< In bytes.
  int pitch = 0;   ///< Elements from one row to the next.
  /// The batch is one run in global memory, and moves as one. An output that is not has no room
  /// here, and is written directly.
  bool one_run = false;
  bool stays = false;  ///< An input that all batches have in common.
};

/// The bytes of one element of every port of a kind.
constexpr std::int64_t element_bytes(const detail::Program& program, PortKind kind) {
  std::int64_t bytes = 0;
  for (std::size_t port = 0; port < program.port_count; ++port) {
    if (program.ports[port].kind == kind) bytes += size_of(program.ports[port].type);
  }
  return bytes;
}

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
  TENSORKIT_OUTLINE RowPlan(Context& context, const detail::Launch& launch, const void* kernel,
                            TilePort* ports)
      : width(launch.operands.front().layout.shape.back()),
        rows(launch.operands.front().layout.shape.count() / width) {
    const detail::Program& program = *launch.kernel->program;
    const cudaDeviceProp& device = context.properties();
    // What is left after the kernel's own variables and every port's alignment.
    const auto room = static_cast<std::int64_t>(device.sharedMemPerBlockOptin) - 3072;
    const bool has_clusters =
        device.clusterLaunch != 0 && is_built_for_sm90(context, launch.name, kernel);
    cut_rows(program, room, has_clusters);

    const bool has_totals = program.has(PortKind::total);
    const std::int64_t group = launch.parameters<detail::RowParameters>().group;
    const std::int64_t most_rows =
        has_totals ? group
                   : (std::min)(rows / (batched_row_blocks * device.multiProcessorCount), room);
    batch_rows = has_totals ? static_cast<int>((std::min<std::int64_t>)(teams(), group)) : teams();
    lay_out(launch, ports);
    while (2 * shared_bytes * batched_row_blocks <= room && 2 * batch_rows <= most_rows &&
           tiles == 1) {
      batch_rows *= 2;
      lay_out(launch, ports);
    }
    block_rows = has_totals ? static_cast<int>(group) : batch_rows;
  }

  TENSORKIT_HOST_DEVICE TENSORKIT_INLINE int teams() const { return threads >> team_bits; }

  Grid grid() const {
    return {detail::ceil_div(rows, block_rows) << part_bits, threads,
            static_cast<std::size_t>(shared_bytes), /*starts_early=*/true, 1 << part_bits};
  }

  std::int64_t width;
  std::int64_t rows;
  std::int64_t part_width = width;  ///< The last part of a row may be narrower.
  int part_bits = 0;
  int tile_width = 0;  ///< And so may the last tile of a part.
  int tiles = 1;       ///< If more than one, a batch is one row.
  int threads = 0;
  int team_bits = 0;
  int batch_rows = 1;
  int block_rows = 1;  ///< With totals, a block takes a whole group, batch by batch.
  int shared_bytes = 0;

  bool dense = false;  ///< All packs are whole, and those of the outputs aligned.

 private:
  /// Looks at no operand, so that the order of a row's sums is the same for every view.
  void cut_rows(const detail::Program& program, std::int64_t room, bool has_clusters) {
    using detail::ceil_div;
    const std::int64_t column_bytes =
        (std::max<std::int64_t>)(element_bytes(program, PortKind::input) +
                                     element_bytes(program, PortKind::total),
                                 1);
    const std::int64_t widest = room / column_bytes / vector_bytes * vector_bytes;
    while (has_clusters && part_width * row_blocks_wanted > widest &&
           (1 << part_bits) < ClusterExchange::max_blocks) {
      ++part_bits;
      part_width = detail::round_up(ceil_div(width, 1 << part_bits), vector_bytes);
    }
    tile_width = static_cast<int>((std::min)(part_width, widest));
    tiles = static_cast<int>(ceil_div(part_width, tile_width));

    const std::int64_t packs = gpu::packs_of(tile_width);
    std::int64_t team = gpu::power_of_two_above(
        ceil_div(packs, packs < long_row_packs * 16 ? short_row_packs : long_row_packs));
    if (width % pack_size == 0) {
      // Rows whose length has a power of two as a factor start in the same few banks.
      const std::int64_t pack_bytes = pack_size * size_of(program.ports[0].type);
      team = (std::max)(team, (std::min<std::int64_t>)(packs & -packs, 16) * pack_bytes / 32);
    }
    // The blocks that fit a multiprocessor's shared memory should fit its registers too.
    const std::int64_t blocks = (std::min<std::int64_t>)(widest / tile_width, 4);
    team = (std::min<std::int64_t>)({team, max_row_threads,
                                     resident_row_threads / gpu::power_of_two_above(blocks)});
    const std::int64_t row_bytes = detail::round_up(part_width, vector_bytes) *
                                   (column_bytes + element_bytes(program, PortKind::output));
    while (team < min_row_threads && (part_bits > 0 || min_row_threads / team * row_bytes > room)) {
      team *= 2;
    }
    team_bits = std::countr_zero(static_cast<std::uint64_t>(team));
    threads = static_cast<int>((std::max)(team, min_row_threads));
  }

  void lay_out(const detail::Launch& launch, TilePort* ports) {
    shared_bytes = 0;
    dense = width % pack_size == 0;
    for (std::size_t port = 0; port < launch.operands.size(); ++port) {
      ports[port] = place(launch.kernel->program->ports[port].kind, launch.operands[port]);
    }
  }

  TilePort place(PortKind kind, const detail::Operand& operand) {
    const std::int64_t size = size_of(operand.type);
    const std::int64_t padded =
        detail::round_up(tile_width, (std::max<std::int64_t>)(vector_bytes / size, pack_size));
    const auto reserve = [&](std::int64_t count, std::int64_t pitch, bool one_run) {
      const bool stays = one_run && tiles == 1 && row_stride(operand.layout) == 0;
      const TilePort port{shared_bytes, static_cast<int>(pitch), one_run, stays};
      const std::int64_t bytes = ((count - 1) * pitch + padded) * size;
      shared_bytes += static_cast<int>(detail::round_up(bytes + vector_bytes, tile_alignment));
      return port;
    };
    if (kind == PortKind::total) return reserve(teams(), padded, false);
    if (kind != PortKind::input && kind != PortKind::output) return {};

    const bool aligned = width % pack_size != 0 || gpu::is_packed(operand);
    const std::int64_t stride = batch_rows == 1 ? 0 : row_stride(operand.layout).value_or(-1);
    const bool one_run =
        operand.layout.strides.back() == 1 && (stride == 0 || stride == tile_width);
    if (kind == PortKind::input) {
      return one_run && aligned ? reserve(batch_rows, stride, true)
                                : reserve(batch_rows, padded, false);
    }
    dense = dense && aligned;
    // A narrow team's own stores would fill only parts of sectors.
    const std::int64_t stored = (size << team_bits) * (dense ? pack_size : 1);
    const bool narrow = stored < sector_bytes * (dense && width * size % sector_bytes == 0 ? 1 : 4);
    return one_run && narrow && teams() > 1 ? reserve(batch_rows, stride, true) : TilePort{};
  }
};

}  // namespace tensorkit::cuda
