#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include "tensorkit/cuda/launch.hpp"
#include "tensorkit/gpu/geometry.hpp"
#include "tensorkit/kernels/matmul.hpp"

// f32 products that last microseconds, where cuBLASLt's large tiles leave most multiprocessors
// idle. A block takes a 16 x 16 tile. Each half of a warp is a slice, which takes some of the terms
// straight from the cache, 4 x 4 results a thread.

namespace tensorkit::cuda::small_product {

inline constexpr int side = 4;
inline constexpr int tile = side * side;
inline constexpr int max_threads = 512;

/// Which of a factor's axes is read in aligned packs of four.
enum class Packs : std::uint8_t { none, along_sum, across };

/// A factor, as lines: the rows of a, or the columns of b.
struct Factor {
  const float* data;
  std::int64_t batch_stride;
  std::int64_t line_stride;
  std::int64_t term_stride;
  int lines;
};

struct Arguments {
  Factor a;
  Factor b;
  int terms;
  float* result;
  std::int64_t result_batch_stride;
  std::int64_t result_leading;
  const float* addend;  ///< Null, the bias, or the result.
  std::int64_t addend_batch_stride;
  std::int64_t addend_leading;
};

using Square = float[side][side];  // [line][term]

/// Four terms of four lines, with zeros beyond the factor.
template <Packs Kind>
__device__ TENSORKIT_INLINE void read(Square& to, const Factor& factor, unsigned batch, int line,
                                      int term, int terms) {
  const float* from = factor.data + batch * factor.batch_stride + line * factor.line_stride +
                      term * factor.term_stride;
  const auto pack = [](const float* at, bool inside) {
    return inside ? *reinterpret_cast<const float4*>(at) : float4{};
  };
#pragma unroll
  for (int i = 0; i < side; ++i) {
    if constexpr (Kind == Packs::along_sum) {
      const float4 v = pack(from + i * factor.line_stride, line + i < factor.lines);
      to[i][0] = v.x, to[i][1] = v.y, to[i][2] = v.z, to[i][3] = v.w;
    } else if constexpr (Kind == Packs::across) {
      const float4 v = pack(from + i * factor.term_stride, line < factor.lines && term + i < terms);
      to[0][i] = v.x, to[1][i] = v.y, to[2][i] = v.z, to[3][i] = v.w;
    } else {
#pragma unroll
      for (int j = 0; j < side; ++j) {
        const bool inside = line + i < factor.lines && term + j < terms;
        to[i][j] = inside ? from[i * factor.line_stride + j * factor.term_stride] : 0;
      }
    }
  }
}

/// `T` is there so that only programs that multiply f32 compile this.
template <std::same_as<float> T, Packs A, Packs B>
__global__ void __launch_bounds__(max_threads) multiply(const Arguments arguments) {
  __shared__ __align__(16) float partials[max_threads / 32][tile * tile];
  const unsigned across = (arguments.b.lines + tile - 1) / tile;
  const unsigned down = (arguments.a.lines + tile - 1) / tile;
  const unsigned batch = blockIdx.x / across / down;
  const int first_row = blockIdx.x / across % down * tile;
  const int first_column = blockIdx.x % across * tile;
  const int row = threadIdx.x / side % side * side;
  const int column = threadIdx.x % side * side;
  const int step = blockDim.x / tile * side;
  await_earlier_kernels();

  Square sums{};
#pragma unroll 2
  for (int term = threadIdx.x / tile * side; term < arguments.terms; term += step) {
    Square a;
    Square b;
    read<A>(a, arguments.a, batch, first_row + row, term, arguments.terms);
    read<B>(b, arguments.b, batch, first_column + column, term, arguments.terms);
#pragma unroll
    for (int i = 0; i < side * side * side; ++i) {
      sums[i / side % side][i % side] += a[i / side % side][i / tile] * b[i % side][i / tile];
    }
  }

#pragma unroll
  for (int i = 0; i < side * side; ++i) {
    float& sum = sums[i / side][i % side];
    sum += __shfl_xor_sync(~0U, sum, tile);
    if (threadIdx.x % 32 < tile) {
      partials[threadIdx.x / 32][(row + i / side) * tile + column + i % side] = sum;
    }
  }
  __syncthreads();
  for (unsigned at = threadIdx.x; at < tile * tile; at += blockDim.x) {
    const int i = first_row + at / tile;
    const int j = first_column + at % tile;
    if (i >= arguments.a.lines || j >= arguments.b.lines) continue;
    const float addend =
        arguments.addend == nullptr
            ? 0
            : arguments
                  .addend[batch * arguments.addend_batch_stride + i * arguments.addend_leading + j];
    float total = 0;
    for (unsigned warp = 0; warp < blockDim.x / 32; ++warp) total += partials[warp][at];
    arguments.result[batch * arguments.result_batch_stride + i * arguments.result_leading + j] =
        total + addend;
  }
}

inline std::int64_t tile_count(const detail::MatmulProblem& problem) {
  return problem.batches * gpu::ceil_div(problem.m, tile) * gpu::ceil_div(problem.n, tile);
}

/// Whether this kernel beats cuBLASLt, which reads less for each multiplication.
inline bool suits(const Context& context, const detail::MatmulProblem& problem) {
  constexpr std::int64_t max_terms_a_multiprocessor = 2048;
  const std::int64_t rounds =
      gpu::ceil_div(tile_count(problem), context.properties().multiProcessorCount);
  return problem.type == DType::f32 &&
         rounds * (std::max<std::int64_t>)(problem.k, 32) <= max_terms_a_multiprocessor;
}

/// As many slices as keep a multiprocessor busy, with at least one square of terms each.
inline std::int64_t thread_count(const Context& context, const detail::MatmulProblem& problem) {
  const std::int64_t rounds =
      gpu::ceil_div(tile_count(problem), context.properties().multiProcessorCount);
  const std::int64_t most = max_threads / gpu::power_of_two_above(gpu::ceil_div(rounds, 2));
  const std::int64_t useful = gpu::power_of_two_above(gpu::ceil_div(problem.k, side)) * tile;
  return (std::max<std::int64_t>)((std::min)(most, useful), 32);
}

template <std::same_as<float> T>
void launch(Context& context, const detail::Launch& launch, const detail::MatmulProblem& problem,
            std::int64_t threads) {
  const auto data = [&](std::size_t operand) {
    return reinterpret_cast<T*>(launch.operands[operand].address());
  };
  Arguments arguments{
      .a = {data(0), problem.a.batch_stride, problem.a.row_stride(), problem.a.column_stride(),
            static_cast<int>(problem.m)},
      .b = {data(1), problem.b.batch_stride, problem.b.column_stride(), problem.b.row_stride(),
            static_cast<int>(problem.n)},
      .terms = static_cast<int>(problem.k),
      .result = data(detail::MatmulProblem::result_operand),
      .result_batch_stride = problem.result.batch_stride,
      .result_leading = problem.result.leading,
      .addend = problem.has_bias ? data(detail::MatmulProblem::bias_operand) : nullptr,
      .addend_batch_stride = problem.accumulates ? problem.result.batch_stride : 0,
      .addend_leading = problem.accumulates ? problem.result.leading : 0};
  if (problem.accumulates) arguments.addend = arguments.result;

  using enum Packs;
  constexpr std::array packed{&multiply<T, along_sum, across>, &multiply<T, along_sum, along_sum>,
                              &multiply<T, across, across>, &multiply<T, across, along_sum>};
  const bool whole = is_in_packs(launch.operands[0], problem.a, side) &&
                     is_in_packs(launch.operands[1], problem.b, side);
  const std::size_t order = (problem.a.by_columns ? 2 : 0) + (problem.b.by_columns ? 1 : 0);
  launch_kernel(context, launch.name, whole ? packed[order] : &multiply<T, none, none>,
                {.blocks = tile_count(problem), .threads = threads, .starts_early = true},
                arguments);
}

}  // namespace tensorkit::cuda::small_product
