#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "tensorkit/core/fault.hpp"
#include "tensorkit/cuda/launch.hpp"
#include "tensorkit/cuda/pack.hpp"
#include "tensorkit/gpu/index.hpp"
#include "tensorkit/kernels/index.hpp"

// The kernels of kernels/index.hpp, laid out as gpu/index.hpp says.

namespace tensorkit::cuda::indexing {

using detail::Fault;
using detail::Hit;
using detail::HitLevels;

inline constexpr int in_flight = gpu::packs_in_flight;
inline constexpr int block_threads = 256;

/// Neighbouring values that one instruction moves.
template <class T, int Count>
struct alignas(sizeof(T) * Count) Piece {
  Array<T, Count> values;
};

/// Divides numbers below a bound: by a multiply, where that bound allows.
class Quotient {
 public:
  Quotient(std::int64_t divisor, std::int64_t bound)
      : divisor_(divisor), narrow_(bound <= std::int64_t{1} << 31U) {
    if (narrow_) divider_ = gpu::Divider(divisor);
  }

  __device__ std::int64_t of(std::int64_t n) const {
    if (!narrow_) return n / divisor_;
    const auto low = static_cast<std::uint32_t>(n);
    return (__umulhi(low, divider_.multiplier) + low) >> divider_.shift;
  }

 private:
  std::int64_t divisor_;
  gpu::Divider divider_;
  bool narrow_;
};

template <class T>
T* pointer_to(const detail::Operand& operand) {
  return reinterpret_cast<T*>(operand.address());  // NOLINT(performance-no-int-to-ptr)
}

struct GatherArguments {
  gpu::GatherGeometry geometry;
  const std::byte* table;
  const std::uint32_t* indices;
  void* result;
  detail::FaultRecord* faults;
  std::uint32_t rows;
  Quotient by_row_pieces;
  Quotient by_count;
};

template <class Word>
__global__ void __launch_bounds__(block_threads) gather(const GatherArguments a) {
  await_earlier_kernels();
  const gpu::GatherGeometry& geometry = a.geometry;
  const std::int64_t first = std::int64_t{blockIdx.x} * (block_threads * in_flight) + threadIdx.x;
  std::uint32_t rows[in_flight];
  std::int64_t offsets[in_flight];
#pragma unroll
  for (int i = 0; i < in_flight; ++i) {
    const std::int64_t piece = ::min(first + i * block_threads, geometry.pieces - 1);
    const std::int64_t k = a.by_row_pieces.of(piece);
    rows[i] = a.indices[k];
    offsets[i] = (piece - k * geometry.row_pieces) * geometry.piece_step;
    if (geometry.batch_step != 0) offsets[i] += a.by_count.of(k) * geometry.batch_step;
  }
  Word words[in_flight]{};
#pragma unroll
  for (int i = 0; i < in_flight; ++i) {
    if (rows[i] >= a.rows) continue;
    words[i] = *reinterpret_cast<const Word*>(a.table + offsets[i] + rows[i] * geometry.row_step);
  }
#pragma unroll
  for (int i = 0; i < in_flight; ++i) {
    const std::int64_t piece = first + i * block_threads;
    if (piece < geometry.pieces) static_cast<Word*>(a.result)[piece] = words[i];
    if (rows[i] >= a.rows) report(a.faults, Fault::row, static_cast<std::int32_t>(rows[i]));
  }
}

struct SortArguments {
  const std::uint32_t* from;
  Hit* to;
  std::uint32_t count;
  std::uint32_t run;
  std::uint32_t merged_run;
  std::uint32_t block_hits;
  std::uint32_t team;
};

template <bool FromIndices>
__global__ void __launch_bounds__(block_threads) sort_hits(const SortArguments a) {
  constexpr std::uint32_t stride = FromIndices ? 1 : 2;
  __shared__ std::uint32_t places[block_threads];
  await_earlier_kernels();
  const std::uint32_t run = FromIndices ? 1 : a.run;
  const std::uint32_t slot = threadIdx.x & (a.block_hits - 1);
  const std::uint32_t member = threadIdx.x / a.block_hits;
  const std::uint32_t self = ::min(blockIdx.x * a.block_hits + slot, a.count - 1);
  const std::uint32_t begin = self & ~(a.merged_run - 1);
  const std::uint32_t end = ::min(begin + a.merged_run, a.count);
  const Hit hit{a.from[self * stride], FromIndices ? self : a.from[self * stride + 1]};
  const std::uint64_t key = std::uint64_t{hit.row} << 32U | self;

  std::uint32_t place = 0;
  for (std::uint32_t start = begin + member * in_flight * run; start < end;
       start += a.team * in_flight * run) {
    std::uint32_t before[in_flight]{};
    for (std::uint32_t step = run; step != 0; step /= 2) {
#pragma unroll
      for (std::uint32_t i = 0; i < in_flight; ++i) {
        const std::uint32_t probe = start + i * run + before[i] + step - 1;
        const std::uint64_t row = a.from[::min(probe, end - 1) * stride];
        if (probe < end && before[i] < run && (row << 32U | probe) < key) before[i] += step;
      }
    }
    for (const std::uint32_t count : before) place += count;
  }
  places[threadIdx.x] = place;
  __syncthreads();
  if (member != 0 || blockIdx.x * a.block_hits + slot >= a.count) return;
  for (std::uint32_t other = 1; other < a.team; ++other) {
    place += places[other * a.block_hits + slot];
  }
  a.to[begin + place] = hit;
}

struct ScatterArguments {
  gpu::ScatterGeometry geometry;
  const void* dy;
  const Hit* hits;
  float* result;
  const float* sums;
  detail::FaultRecord* faults;
  std::uint32_t rows;
  std::int64_t dy_row_stride;
  std::int64_t dy_column_stride;
  std::int64_t result_row_stride;
  std::int64_t result_column_stride;
  Quotient by_row_threads;
};

template <class T, int Count>
__device__ void add_to(Piece<float, Count>& total, const Piece<T, Count>& piece) {
#pragma unroll
  for (int i = 0; i < Count; ++i)
    total.values[i] += widen<T>(detail::bits_as<BitsOf<T>>(piece.values[i]));
}

/// Adds to `total` the entries [first, end) of `level` that go to `row`, and returns whether all
/// did. `find(entry, hit)` says where an entry's piece is.
template <class T, int Count, class Find>
__device__ bool add_entries(Piece<float, Count>& total, const Hit* hits, std::uint32_t row,
                            int level, std::uint32_t first, std::uint32_t end, Find find) {
  bool all = true;
  for (; all && first < end; first += in_flight) {
    Hit found[in_flight];
#pragma unroll
    for (std::uint32_t i = 0; i < in_flight; ++i) {
      found[i] = hits[::min(first + i, end - 1) << (level * HitLevels::bits)];
    }
    Piece<T, Count> pieces[in_flight]{};
#pragma unroll
    for (std::uint32_t i = 0; i < in_flight; ++i) {
      if (found[i].row != row || first + i >= end) continue;
      pieces[i] = *reinterpret_cast<const Piece<T, Count>*>(find(first + i, found[i]));
    }
#pragma unroll
    for (int i = 0; i < in_flight; ++i) add_to(total, pieces[i]);
    all = found[in_flight - 1].row == row;
  }
  return all;
}

template <class T, int Count, bool ToTarget>
__global__ void __launch_bounds__(block_threads) scatter(const ScatterArguments a) {
  using Sum = Piece<float, Count>;
  await_earlier_kernels();
  const gpu::ScatterGeometry& geometry = a.geometry;
  const HitLevels& levels = geometry.levels;
  const std::int64_t thread = std::int64_t{blockIdx.x} * block_threads + threadIdx.x;
  if (thread >= geometry.threads) return;
  const auto item = static_cast<std::uint32_t>(a.by_row_threads.of(thread));
  const std::int64_t first_column = (thread - item * geometry.row_threads) * Count;
  const std::int64_t column_step = geometry.row_threads * Count;
  const int written = ToTarget ? 0 : geometry.parameters.level;
  const std::uint32_t hit = item << (written * HitLevels::bits);
  const Hit own = a.hits[hit];
  const bool starts_row = hit == 0 || a.hits[hit - 1].row != own.row;

  const auto dy_at = [&](Hit from, std::int64_t column) {
    return static_cast<const T*>(a.dy) + from.position * a.dy_row_stride +
           column * a.dy_column_stride;
  };
  const auto result_at = [&](std::int64_t column) -> Sum& {
    return *reinterpret_cast<Sum*>(a.result + (ToTarget ? own.row : item) * a.result_row_stride +
                                   column * a.result_column_stride);
  };
  const auto add_level = [&](Sum& total, int level, std::uint32_t first, std::int64_t column) {
    const std::uint32_t end = levels.block_end(level, hit);
    if (level == 0) {
      return add_entries<T>(total, a.hits, own.row, 0, first, end,
                            [&](std::uint32_t, Hit found) { return dy_at(found, column); });
    }
    const float* sums = a.sums + levels.start(level) * geometry.width + column;
    return add_entries<float>(
        total, a.hits, own.row, level, first, end,
        [&](std::uint32_t entry, Hit) { return sums + entry * geometry.width; });
  };

  if constexpr (ToTarget) {
    const bool ends_row = hit + 1 == levels.hits || a.hits[hit + 1].row != own.row;
    if (const std::uint32_t highest = a.hits[levels.hits - 1].row; highest >= a.rows) {
      if (thread == 0) report(a.faults, Fault::row_gradient, static_cast<std::int32_t>(highest));
      return;
    }
    if (!starts_row) return;
    const bool reads_target = !geometry.parameters.onto_zeros;
    if (ends_row) {  // The row's only hit: all the thread's pieces can be in flight at once.
      Piece<T, Count> pieces[in_flight]{};
      Sum totals[in_flight]{};
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const std::int64_t column = first_column + i * column_step;
        if (column >= geometry.width) break;
        pieces[i] = *reinterpret_cast<const Piece<T, Count>*>(dy_at(own, column));
        if (reads_target) totals[i] = result_at(column);
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const std::int64_t column = first_column + i * column_step;
        if (column >= geometry.width) break;
        add_to(totals[i], pieces[i]);
        result_at(column) = totals[i];
      }
      return;
    }
#pragma unroll 1
    for (std::int64_t column = first_column; column < geometry.width; column += column_step) {
      Sum old{};
      if (reads_target) old = result_at(column);
      Sum total{};
      bool more = add_level(total, 0, hit, column);
      for (int level = 1; more && level <= levels.top; ++level) {
        Sum part{};
        more = add_level(part, level, (hit >> (level * HitLevels::bits)) + 1, column);
        add_to(total, part);
      }
      add_to(total, old);
      result_at(column) = total;
    }
  } else {
    Sum total{};
    if (!starts_row) add_level(total, written - 1, item << HitLevels::bits, first_column);
    result_at(first_column) = total;
  }
}

inline Grid grid_of(std::int64_t blocks) {
  return {.blocks = blocks, .threads = block_threads, .starts_early = true};
}

}  // namespace tensorkit::cuda::indexing

namespace tensorkit::cuda {

template <std::same_as<detail::GatherKernel> Family>
void execute(Context& context, Family /*unused*/, const detail::Launch& launch) {
  using namespace indexing;
  const gpu::GatherGeometry geometry(context.limits(), launch);
  const auto kernel = geometry.piece_bytes == 16  ? gather<uint4>
                      : geometry.piece_bytes == 8 ? gather<std::uint64_t>
                      : geometry.piece_bytes == 4 ? gather<std::uint32_t>
                      : geometry.piece_bytes == 2 ? gather<std::uint16_t>
                                                  : gather<std::uint8_t>;
  launch_kernel(context, launch.name, kernel, grid_of(geometry.groups),
                {.geometry = geometry,
                 .table = pointer_to<std::byte>(launch.operands[0]),
                 .indices = pointer_to<std::uint32_t>(launch.operands[1]),
                 .result = pointer_to<void>(launch.operands[2]),
                 .faults = fault_record(context),
                 .rows = gpu::reachable_rows(launch.operands[0].layout.shape[1]),
                 .by_row_pieces = {geometry.row_pieces, geometry.pieces},
                 .by_count = {launch.operands[1].layout.shape[1], geometry.pieces}});
}

template <std::same_as<detail::SortHitsKernel> Family>
void execute(Context& context, Family /*unused*/, const detail::Launch& launch) {
  using namespace indexing;
  const gpu::SortGeometry geometry(context.limits(), launch);
  const auto pass = launch.parameters<detail::SortParameters>();
  launch_kernel(context, launch.name, pass.run == 1 ? sort_hits<true> : sort_hits<false>,
                grid_of(geometry.groups),
                {.from = pointer_to<std::uint32_t>(launch.operands[0]),
                 .to = pointer_to<Hit>(launch.operands[1]),
                 .count = static_cast<std::uint32_t>(launch.operands[0].layout.shape[0]),
                 .run = static_cast<std::uint32_t>(pass.run),
                 .merged_run = static_cast<std::uint32_t>(pass.merged_run),
                 .block_hits = static_cast<std::uint32_t>(geometry.group_hits),
                 .team = static_cast<std::uint32_t>(geometry.team)});
}

template <FloatElement T>
void execute(Context& context, detail::ScatterKernel<T> /*unused*/, const detail::Launch& launch) {
  using namespace indexing;
  const gpu::ScatterGeometry geometry(context.limits(), launch);
  const detail::Layout& dy = launch.operands[0].layout;
  const detail::Layout& result = launch.operands[2].layout;
  const auto kernel = geometry.parameters.level == 0
                          ? (geometry.packed ? scatter<T, 4, true> : scatter<T, 1, true>)
                          : (geometry.packed ? scatter<T, 4, false> : scatter<T, 1, false>);
  launch_kernel(
      context, launch.name, kernel, grid_of(geometry.groups),
      {.geometry = geometry,
       .dy = pointer_to<void>(launch.operands[0]),
       .hits = pointer_to<Hit>(launch.operands[1]),
       .result = pointer_to<float>(launch.operands[2]),
       .sums = launch.operands.size() > 3 ? pointer_to<float>(launch.operands[3]) : nullptr,
       .faults = fault_record(context),
       .rows = gpu::reachable_rows(result.shape[0]),
       .dy_row_stride = dy.strides[0],
       .dy_column_stride = dy.strides[1],
       .result_row_stride = result.strides[0],
       .result_column_stride = result.strides[1],
       .by_row_threads = {geometry.row_threads, geometry.threads}});
}

}  // namespace tensorkit::cuda
