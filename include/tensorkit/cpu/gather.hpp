#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "tensorkit/core/fault.hpp"
#include "tensorkit/cpu/context.hpp"
#include "tensorkit/cpu/lanes.hpp"
#include "tensorkit/cpu/tile.hpp"
#include "tensorkit/kernels/index.hpp"

namespace tensorkit::cpu {

/// Asks for the start of a row. The processor follows a longer one by itself.
TENSORKIT_INLINE void prefetch_row(const void* row, std::int64_t bytes) {
  constexpr std::int64_t line = line_bytes;
  for (std::int64_t at = 0; at < (std::min)(bytes, 8 * line); at += line) {
    __builtin_prefetch(static_cast<const std::byte*>(row) + at);
  }
}

/// Some columns of some rows of one table. Sizes and steps are in bytes.
struct GatherBlock {
  /// Calls `copy(to, from)` for each row.
  template <class Copy>
  void each_row(std::int64_t prefetched, Copy copy) const {
    const std::int64_t ahead = prefetched <= 128 ? 48 : 8;
    const GatherBlock block = *this;  // A copy cannot alias the bytes written.
    for (std::int64_t k = 0; k < block.count; ++k) {
      if (k + ahead < block.count && prefetched > 0) {
        const std::int64_t next = block.indices[k + ahead];
        if (next >= 0 && next < block.rows)
          prefetch_row(block.table + next * block.row_step, prefetched);
      }
      std::byte* to = block.result + k * block.result_step;
      const std::int32_t row = block.indices[k];
      if (row >= 0 && row < block.rows) [[likely]] {
        copy(to, block.table + row * block.row_step);
      } else {
        std::memset(to, 0, static_cast<std::size_t>(block.bytes));
        block.faults->report({detail::Fault::row, row});
      }
    }
  }

  /// In pieces of `Size` bytes, `step` apart in the table.
  template <std::int64_t Size>
  void copy_pieces(std::int64_t step) const {
    if (bytes == Size) {
      return each_row(0, [](std::byte* to, const std::byte* from) { std::memcpy(to, from, Size); });
    }
    each_row(1, [step, pieces = bytes / Size](std::byte* to, const std::byte* from) {
      for (std::int64_t i = 0; i < pieces; ++i) std::memcpy(to + i * Size, from + i * step, Size);
    });
  }

  void copy_pieces(std::int64_t size, std::int64_t step) const {
    if (size == 1) return copy_pieces<1>(step);
    if (size == 2) return copy_pieces<2>(step);
    if (size == 4) return copy_pieces<4>(step);
    if (size == 8) return copy_pieces<8>(step);
    copy_pieces<16>(step);
  }

  void copy_runs(bool past_cache) const {
    constexpr std::int64_t vector = sizeof(Words);
    const auto alignment = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(result));
    const std::int64_t run = bytes;
    if (past_cache && (alignment | run | result_step) % vector == 0) {
      each_row(run, [run](std::byte* to, const std::byte* from) {
        for (std::int64_t at = 0; at < run; at += vector) {
          Words words;
          std::memcpy(&words, from + at, vector);
          write_past_cache(to + at, words);
        }
      });
      finish_writes_past_cache();
    } else if (const std::int64_t piece = (std::min<std::int64_t>)(run & -run, 16);
               run <= 4 * piece) {
      copy_pieces(piece, piece);
    } else {
      each_row(run, [run](std::byte* to, const std::byte* from) {
        std::memcpy(to, from, static_cast<std::size_t>(run));
      });
    }
  }

  const std::byte* table;
  std::int64_t rows;
  std::int64_t row_step;
  const std::int32_t* indices;
  std::int64_t count;
  std::byte* result;
  std::int64_t result_step;
  std::int64_t bytes;
  FaultSlot* faults;
};

/// A template so that only its users compile it.
template <std::same_as<detail::GatherKernel> Family>
void execute(Context& context, Family /*unused*/, const Launch& launch) {
  const Operand& table = launch.operands[0];
  const Operand& result = launch.operands[2];
  const Strides& strides = table.layout.strides;
  const std::int64_t size = size_of(table.type);
  const std::int64_t count = result.layout.shape[1];
  const std::int64_t width = result.layout.shape[2];
  const std::int64_t task_columns = (std::min)(width, task_elements);
  const std::int64_t task_rows = 2 * task_elements / task_columns;
  const std::int64_t across = ceil_div(width, task_columns);
  const std::int64_t down = ceil_div(count, task_rows);
  const bool past_cache = result.layout.shape.count() >= least_past_cache_elements;
  FaultSlot faults;
  context.parallel_for(result.layout.shape[0] * down * across, [&](std::int64_t task) {
    const std::int64_t batch = task / (down * across);
    const Interval rows = part_of(count, task_rows, task / across % down);
    const Interval columns = part_of(width, task_columns, task % across);
    const std::int64_t first = batch * count + rows.begin;
    const GatherBlock block{
        .table = table.host() + (batch * strides[0] + columns.begin * strides[2]) * size,
        .rows = table.layout.shape[1],
        .row_step = strides[1] * size,
        .indices = launch.operands[1].host<std::int32_t>() + first,
        .count = rows.size(),
        .result = result.host() + (first * width + columns.begin) * size,
        .result_step = width * size,
        .bytes = columns.size() * size,
        .faults = &faults};
    strides[2] == 1 ? block.copy_runs(past_cache) : block.copy_pieces(size, strides[2] * size);
  });
  faults.raise_if_set();
}

}  // namespace tensorkit::cpu
