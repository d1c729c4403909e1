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

inline constexpr int threads = 256;
inline constexpr int stages = 3;
/// Elements of each factor in one step.
inline constexpr int step_elements = 2048;
/// With the padding that spreads lines over the banks.
inline constexpr int stage_elements = step_elements + 256;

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
template <int Tile, bool AlongSum>
struct Stage {
  static constexpr int terms = step_elements / Tile;
  static constexpr int run = AlongSum ? terms : Tile;
  static constexpr int pitch = AlongSum ? run + 4 : run;

  /// Line `i` of the four that a thread has. Neighbouring threads read neighbouring banks.
  __device__ static int line(int quad, int i) {
    return AlongSum ? i * (Tile / 4) + quad : quad * 4 + i;
  }

  /// Starts to copy, `Count` elements at a time, with zeros beyond the factor's terms.
  template <int Count>
  __device__ static void fetch(float* stage, const Factor& factor, const float* data, int lines,
                               int terms_left) {
    const int runs = AlongSum ? lines : terms_left;
    const int length = AlongSum ? terms_left : lines;
#pragma unroll 2
    for (int turn = 0; turn < step_elements / Count / threads; ++turn) {
      const int first = (turn * threads + threadIdx.x) * Count;
      float* to = stage + first / run * pitch + first % run;
      if (first / run < runs && first % run < length) {
        __pipeline_memcpy_async(to, data + first / run * factor.leading + first % run,
                                Count * sizeof(float));
      } else {
        for (int i = 0; i < Count; ++i) to[i] = 0;
      }
    }
  }

  __device__ static void fetch(float* stage, const Factor& factor, unsigned batch, int first_line,
                               int term, int all_terms) {
    const float* data =
        factor.data + batch * factor.batch_stride +
        (AlongSum ? first_line * factor.leading + term : term * factor.leading + first_line);
    if (factor.in_packs)
      return fetch<4>(stage, factor, data, factor.lines - first_line, all_terms - term);
    fetch<1>(stage, factor, data, factor.lines - first_line, all_terms - term);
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

/// The grid is [batches, tiles down, tiles across].
template <int Tile, bool AAlongSum, bool BAlongSum>
__global__ void __launch_bounds__(threads) multiply(const Arguments arguments) {
  using A = Stage<Tile, AAlongSum>;
  using B = Stage<Tile, BAlongSum>;
  constexpr int quads = Tile / 4;
  constexpr int slices = threads / (quads * quads);
  extern __shared__ float4 product_stages[];
  auto* const shared = reinterpret_cast<float*>(product_stages);
  const unsigned across = (arguments.b.lines + Tile - 1) / Tile;
  const unsigned down = (arguments.a.lines + Tile - 1) / Tile;
  const unsigned batch = blockIdx.x / across / down;
  const int first_row = blockIdx.x / across % down * Tile;
  const int first_column = blockIdx.x % across * Tile;
  const int row_quad = threadIdx.x / quads % quads;
  const int column_quad = threadIdx.x % quads;
  const int slice = threadIdx.x / (quads * quads);
  const auto stage = [shared](int step) { return shared + step % stages * 2 * stage_elements; };
  await_earlier_kernels();

  Square sums{};
#pragma unroll 1
  for (int step = 1 - stages; step * A::terms < arguments.terms; ++step) {
    const int ahead = step + stages - 1;
    if (const int term = ahead * A::terms; term < arguments.terms) {
      A::fetch(stage(ahead), arguments.a, batch, first_row, term, arguments.terms);
      B::fetch(stage(ahead) + stage_elements, arguments.b, batch, first_column, term,
               arguments.terms);
    }
    __pipeline_commit();
    if (step < 0) continue;
    __pipeline_wait_prior(stages - 1);
    __syncthreads();
    const int terms = min(A::terms, arguments.terms - step * A::terms);
#pragma unroll 2
    for (int term = slice * 4; term < terms; term += slices * 4) {
      Square a;
      Square b;
      A::read(a, stage(step), row_quad, term);
      B::read(b, stage(step) + stage_elements, column_quad, term);
#pragma unroll
      for (int i = 0; i < 64; ++i)
        sums[i / 4 % 4][i % 4] += a[i / 4 % 4][i / 16] * b[i % 4][i / 16];
    }
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < 16; ++i) {
    shared[(slice * Tile + A::line(row_quad, i / 4)) * Tile + B::line(column_quad, i % 4)] =
        sums[i / 4][i % 4];
  }
  float totals[Tile * Tile / threads];
  const int row = first_row + threadIdx.x / Tile;
  const int column = first_column + threadIdx.x % Tile;
  const auto inside = [&](int turn) {
    return row + turn * (threads / Tile) < arguments.a.lines && column < arguments.b.lines;
  };
#pragma unroll
  for (int turn = 0; turn < Tile * Tile / threads; ++turn) {
    const bool adds = arguments.addend.data != nullptr && inside(turn);
    totals[turn] = adds ? arguments.addend.at(batch, row + turn * (threads / Tile), column) : 0;
  }
  __syncthreads();
#pragma unroll
  for (int turn = 0; turn < Tile * Tile / threads; ++turn) {
    float total = 0;
#pragma unroll
    for (int other = 0; other < slices; ++other)
      total += shared[other * Tile * Tile + turn * threads + threadIdx.x];
    if (inside(turn))
      arguments.result.at(batch, row + turn * (threads / Tile), column) = total + totals[turn];
  }
}

inline std::int64_t tile_count(const detail::MatmulProblem& problem, int tile) {
  return problem.batches * gpu::ceil_div(problem.m, tile) * gpu::ceil_div(problem.n, tile);
}

/// The side of the tiles with which this kernel beats cuBLASLt, or 0.
inline int choose_tile(const Context& context, const detail::MatmulProblem& problem) {
  if (problem.type != DType::f32) return 0;
  const auto rounds = [&](int tile) {
    return gpu::ceil_div(tile_count(problem, tile), context.properties().multiProcessorCount);
  };
  const int tile = rounds(16) <= 2 ? 16 : 32;
  const std::int64_t steps = rounds(tile) * gpu::ceil_div(problem.k, step_elements / tile);
  return steps <= 8 ? tile : 0;
}

template <int Tile>
inline constexpr std::array kernels{&multiply<Tile, true, false>, &multiply<Tile, true, true>,
                                    &multiply<Tile, false, false>, &multiply<Tile, false, true>};

/// `T` defers compiling the kernels until a program multiplies f32.
template <std::same_as<float> T, int Tile>
void launch(Context& context, const detail::Launch& launch, const detail::MatmulProblem& problem) {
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
  const auto steps = static_cast<std::size_t>(gpu::ceil_div(problem.k, step_elements / Tile));
  launch_kernel(context, launch.name, kernels<Tile>[order],
                {
                  .blocks = tile_count(problem, Tile), .threads = threads,
                  .shared_bytes =
                      (std::min<std::size_t>)(steps, stages) * 2 * stage_elements * sizeof(float),
                  .starts_early = true
                },
                {factor(0, problem.a, problem.m), factor(1, problem.b, problem.n),
                 static_cast<int>(problem.k), result, problem.accumulates ? result : bias});
}

}  // namespace tensorkit::cuda::small_product
