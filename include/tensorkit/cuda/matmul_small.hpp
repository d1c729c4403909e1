#pragma once

#include <cuda_pipeline_primitives.h>

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include "tensorkit/cuda/launch.hpp"
#include "tensorkit/gpu/geometry.hpp"
#include "tensorkit/kernels/matmul.hpp"

// f32 products that last microseconds, where cuBLASLt's large tiles leave most multiprocessors
// idle. A block takes a small square tile, and has several steps of its terms on their way into
// shared memory at once. Its threads form slices that take turns at the terms, 4 x 4 results a
// thread, and add up at the end.

namespace tensorkit::cuda::small_product {

inline constexpr int tile = 16;
inline constexpr int threads = tile * tile;
inline constexpr int slices = threads / tile;
inline constexpr int step_terms = 128;
inline constexpr int stages = 3;
/// For one factor, with the padding that spreads lines over the banks.
inline constexpr int stage_elements = tile * (step_terms + 4);

/// A factor, as lines: the rows of a, or the columns of b.
struct Factor {
  const float* data;
  std::int64_t batch_stride;
  std::int64_t leading;
  int lines;
  bool in_packs;
};

/// The result, or what is added to it.
struct Rows {
  float* data;
  std::int64_t batch_stride;
  std::int64_t leading;

  __device__ float& at(unsigned batch, int row, int column) const {
    return data[batch * batch_stride + row * leading + column];
  }
};

struct Arguments {
  Factor a;
  Factor b;
  int terms;
  Rows result;
  Rows addend;  ///< Its data may be null.
};

using Square = float[4][4];

/// One step of one factor in shared memory, in the order in which the factor is stored.
template <bool AlongSum>
struct Stage {
  static constexpr int run = AlongSum ? step_terms : tile;
  static constexpr int pitch = AlongSum ? run + 4 : run;

  /// Line `i` of the four that a thread has. Neighbouring threads read neighbouring banks.
  __device__ static int line(int quad, int i) { return AlongSum ? i * 4 + quad : quad * 4 + i; }

  /// Starts to copy, `Count` elements at a time, with zeros beyond the factor.
  template <int Count>
  __device__ static void copy(float* stage, const float* from, std::int64_t leading, int runs,
                              int length) {
#pragma unroll 2
    for (int turn = 0; turn < tile * step_terms / Count / threads; ++turn) {
      const int first = (turn * threads + threadIdx.x) * Count;
      float* to = stage + first / run * pitch + first % run;
      if (first / run < runs && first % run < length) {
        __pipeline_memcpy_async(to, from + first / run * leading + first % run,
                                Count * sizeof(float));
      } else {
        for (int i = 0; i < Count; ++i) to[i] = 0;
      }
    }
  }

  __device__ static void fetch(float* stage, const Factor& factor, unsigned batch, int first_line,
                               int first_term, int terms) {
    const int2 first = AlongSum ? int2{first_line, first_term} : int2{first_term, first_line};
    const int2 end = AlongSum ? int2{factor.lines, terms} : int2{terms, factor.lines};
    const float* from =
        factor.data + batch * factor.batch_stride + first.x * factor.leading + first.y;
    if (factor.in_packs) {
      copy<4>(stage, from, factor.leading, end.x - first.x, end.y - first.y);
    } else {
      copy<1>(stage, from, factor.leading, end.x - first.x, end.y - first.y);
    }
  }

  /// Four terms of a thread's lines, as [line][term].
  __device__ static void read(Square& to, const float* stage, int quad, int term) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int at = AlongSum ? line(quad, i) * pitch + term : (term + i) * pitch + quad * 4;
      const float4 pack = *reinterpret_cast<const float4*>(stage + at);
      const float values[]{pack.x, pack.y, pack.z, pack.w};
#pragma unroll
      for (int j = 0; j < 4; ++j) (AlongSum ? to[i][j] : to[j][i]) = values[j];
    }
  }
};

/// Blocks count over [batches, tiles down, tiles across]. `T` defers compiling this until a program
/// multiplies f32.
template <std::same_as<float> T, bool AAlongSum, bool BAlongSum>
__global__ void __launch_bounds__(threads) multiply(const Arguments arguments) {
  using A = Stage<AAlongSum>;
  using B = Stage<BAlongSum>;
  extern __shared__ float4 product_stages[];
  auto* const shared = reinterpret_cast<T*>(product_stages);
  const unsigned across = (arguments.b.lines + tile - 1) / tile;
  const unsigned down = (arguments.a.lines + tile - 1) / tile;
  const unsigned batch = blockIdx.x / across / down;
  const int first_row = blockIdx.x / across % down * tile;
  const int first_column = blockIdx.x % across * tile;
  const int row_quad = threadIdx.x / 4 % 4;
  const int column_quad = threadIdx.x % 4;
  const int slice = threadIdx.x / tile;
  // The result that this thread finishes.
  const int row = first_row + threadIdx.x / tile;
  const int column = first_column + threadIdx.x % tile;
  const bool inside = row < arguments.a.lines && column < arguments.b.lines;
  const auto stage = [shared](int step) { return shared + step % stages * 2 * stage_elements; };
  await_earlier_kernels();

  const bool adds = inside && arguments.addend.data != nullptr;
  const float addend = adds ? arguments.addend.at(batch, row, column) : 0;
  Square sums{};
#pragma unroll 1
  for (int step = 1 - stages; step * step_terms < arguments.terms; ++step) {
    const int ahead = step + stages - 1;
    if (const int term = ahead * step_terms; term < arguments.terms) {
      A::fetch(stage(ahead), arguments.a, batch, first_row, term, arguments.terms);
      B::fetch(stage(ahead) + stage_elements, arguments.b, batch, first_column, term,
               arguments.terms);
    }
    __pipeline_commit();
    if (step < 0) continue;
    __pipeline_wait_prior(stages - 1);
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < step_terms / (slices * 4); ++turn) {
      Square a;
      Square b;
      A::read(a, stage(step), row_quad, (turn * slices + slice) * 4);
      B::read(b, stage(step) + stage_elements, column_quad, (turn * slices + slice) * 4);
#pragma unroll
      for (int i = 0; i < 64; ++i)
        sums[i / 4 % 4][i % 4] += a[i / 4 % 4][i / 16] * b[i % 4][i / 16];
    }
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const int at = A::line(row_quad, i / 4) * tile + B::line(column_quad, i % 4);
    shared[slice * threads + at] = sums[i / 4][i % 4];
  }
  __syncthreads();
  float total = 0;
#pragma unroll
  for (int other = 0; other < slices; ++other) total += shared[other * threads + threadIdx.x];
  if (inside) arguments.result.at(batch, row, column) = total + addend;
}

inline std::int64_t tile_count(const detail::MatmulProblem& problem) {
  return problem.batches * gpu::ceil_div(problem.m, tile) * gpu::ceil_div(problem.n, tile);
}

/// Whether this kernel beats cuBLASLt, which reads less for each multiplication.
inline bool suits(const Context& context, const detail::MatmulProblem& problem) {
  const std::int64_t blocks_each =
      gpu::ceil_div(tile_count(problem), context.properties().multiProcessorCount);
  const std::int64_t steps_each = blocks_each * gpu::ceil_div(problem.k, step_terms);
  return problem.type == DType::f32 && blocks_each <= 2 && steps_each <= 8;
}

template <std::same_as<float> T>
void run(Context& context, const detail::Launch& launch, const detail::MatmulProblem& problem) {
  constexpr std::array kernels{&multiply<T, true, false>, &multiply<T, true, true>,
                               &multiply<T, false, false>, &multiply<T, false, true>};
  const auto data = [&](std::size_t operand) {
    return reinterpret_cast<float*>(launch.operands[operand].address());
  };
  const auto factor = [&](std::size_t operand, const detail::MatrixStorage& storage,
                          std::int64_t lines) {
    return Factor{data(operand), storage.batch_stride, storage.leading, static_cast<int>(lines),
                  is_in_packs(launch.operands[operand], storage, 4)};
  };
  const Rows result{data(detail::MatmulProblem::result_operand), problem.result.batch_stride,
                    problem.result.leading};
  const Rows bias{problem.has_bias ? data(detail::MatmulProblem::bias_operand) : nullptr, 0, 0};
  const std::size_t order = (problem.a.by_columns ? 2 : 0) + (problem.b.by_columns ? 1 : 0);
  const std::size_t used_stages =
      (std::min<std::int64_t>)(gpu::ceil_div(problem.k, step_terms), stages);
  launch_kernel(context, launch.name, kernels[order],
                {.blocks = tile_count(problem),
                 .threads = threads,
                 .shared_bytes = used_stages * 2 * stage_elements * sizeof(float),
                 .starts_early = true},
                {factor(0, problem.a, problem.m), factor(1, problem.b, problem.n),
                 static_cast<int>(problem.k), result, problem.accumulates ? result : bias});
}

}  // namespace tensorkit::cuda::small_product
