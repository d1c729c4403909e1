#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>

#include "tensorkit/cuda/conv_engines.hpp"
#include "tensorkit/cuda/conv_operands.hpp"
#include "tensorkit/cuda/launch.hpp"
#include "tensorkit/cuda/team.hpp"

// One kernel for both passes and every tiling, and one that joins the pieces of a sum.

namespace tensorkit::cuda::convolution {

struct ProductArguments {
  Patches patches;
  Matrix matrix;
  Destination destination;
  const void* bias;  ///< Null if there is none.
  bool bias_is_f32;
  unsigned rows;
  unsigned columns;
  unsigned steps;
  unsigned piece_steps;
  Extent column_tiles;
  Extent groups;
  Extent row_tiles;
};

template <class C>
class Block {
 public:
  /// Blocks that run together have the same rows, so that these are read from memory once.
  __device__ __forceinline__ Block(const ProductArguments& arguments, unsigned block)
      : a_(arguments), engine_(__shfl_sync(~0U, threadIdx.x / warp_size, 0)) {
    first_column_ = a_.column_tiles.split(block) * C::columns;
    group_ = a_.groups.split(block);
    first_row_ = a_.row_tiles.split(block) * C::rows;
    piece_ = block;
  }

  __device__ __forceinline__ void run() {
    Sums sums;
    if constexpr (C::forward) {
      multiply(sums, Loader<C, Patches, C::rows>(a_.patches, group_, first_row_),
               Loader<C, Matrix, C::columns, run_length>(a_.matrix, group_, first_column_));
      if (HalfElement<T> && !a_.destination.is_f32) return store<T>(sums);
    } else {
      multiply(sums, Loader<C, Matrix, C::rows>(a_.matrix, group_, first_row_),
               Loader<C, Patches, C::columns>(a_.patches, group_, first_column_));
    }
    store<float>(sums);
  }

 private:
  using T = typename C::Element;
  using Engine = EngineFor<C>;
  using Sums = typename Engine::Sums;
  static constexpr int run_length = Engine::run;
  static_assert(C::warp_columns % (4 * run_length) == 0);

  template <class LeftLoader, class RightLoader>
  __device__ __forceinline__ void multiply(Sums& sums, const LeftLoader& left,
                                           const RightLoader& right) {
    constexpr int ahead = C::stages - (C::overlaps ? 2 : 1);
    static_assert(ahead >= 1);
    const unsigned first = piece_ * a_.piece_steps;
    const unsigned end = umin(first + a_.piece_steps, a_.steps);
    int filling = 0;
    const auto fetch = [&](unsigned step) {
      if (step < end) {
        left.start_fetch({filling}, step);
        right.start_fetch({filling + C::rows * panel_bytes}, step);
      }
      commit_copies();
      filling = next_stage(filling);
    };
#pragma unroll 1
    for (int early = 0; early < ahead; ++early) fetch(first + early);
    start(sums);
    int stage = 0;
    unsigned step = first;
#pragma unroll 1
    do {  // No piece is empty.
      await_copies<ahead - 1>();
      engine_.add(sums, {stage}, {stage + C::rows * panel_bytes}, [&] { fetch(step + ahead); });
      stage = next_stage(stage);
    } while (++step < end);
    engine_.finish(sums);
  }

  __device__ static int next_stage(int offset) {
    return offset == (C::stages - 1) * C::stage_bytes ? 0 : offset + C::stage_bytes;
  }

  /// The first piece starts from the bias.
  __device__ __forceinline__ void start(Sums& sums) const {
    if (!C::forward || a_.bias == nullptr || piece_ != 0) {
      sums = {};
    } else if (std::same_as<T, float> || a_.bias_is_f32) {
      load_bias<float>(sums);
    } else {
      load_bias<T>(sums);
    }
  }

  template <FloatElement Bias>
  __device__ __forceinline__ void load_bias(Sums& sums) const {
    const auto* bias = static_cast<const BitsOf<Bias>*>(a_.bias) + group_ * a_.columns;
#pragma unroll
    for (int own = 0; own < C::warp_columns / 4; own += pack_size) {
      const unsigned column = umin(column_of(own), a_.columns - pack_size);
      const Pack<float> values =
          RawPack<Bias, true>::load([&](int) { return bias + column; }).unpack();
#pragma unroll
      for (int index = 0; index < Sums::own_rows * pack_size; ++index) {
        own_sum(sums, index / pack_size, own + index % pack_size) = values[index % pack_size];
      }
    }
  }

  template <FloatElement Out>
  __device__ __forceinline__ void store(Sums& sums) const {
#pragma unroll
    for (int row = 0; row < Sums::own_rows; ++row) {
      const unsigned index = first_row_ + engine_.first_row + Engine::row_of(row);
      if (index >= a_.rows) continue;
      BitsOf<Out>* const to = a_.destination.row<Out>(piece_, group_, index) + column_of(0);
#pragma unroll
      for (int own = 0; own < C::warp_columns / 4; own += run_length) {
        Array<float, run_length> values;
#pragma unroll
        for (int i = 0; i < run_length; ++i) values[i] = own_sum(sums, row, own + i);
        if (column_of(own) >= a_.columns) continue;
        Destination::store<Out, run_length>(to + 4 * own, values,
                                            !C::forward && a_.destination.adds);
      }
    }
  }

  /// A lane's sums in one row, counted from 0,
  __device__ static float& own_sum(Sums& sums, int row, int own) {
    return sums.at(row, own / 2 * 8 + own % 2);
  }
  /// and the columns of the result that they stand for.
  __device__ unsigned column_of(int own) const {
    return first_column_ + engine_.first_column + Sums::member() * run_length +
           column_in_runs<run_length>(own / 2 * 8 + own % 2);
  }

  const ProductArguments& a_;
  Engine engine_;
  unsigned first_column_;
  unsigned group_;
  unsigned first_row_;
  unsigned piece_;
};

template <class Policy, int Size>
__global__ void __launch_bounds__((Config<Policy, Size>::threads), (Config<Policy, Size>::blocks))
    product_kernel(const __grid_constant__ ProductArguments arguments) {
  await_earlier_kernels();
  Block<Config<Policy, Size>>(arguments, blockIdx.x).run();
}

struct JoinArguments {
  const float* partial_sums;  ///< [pieces, packs], contiguous.
  Destination destination;
  unsigned pieces;
  unsigned packs;
  Extent row_packs;
  Extent rows;
};

/// Lanes of a warp that share the pieces of one pack.
inline constexpr int join_lanes_a_pack = 4;

template <FloatElement Out>
__global__ void join_kernel(const __grid_constant__ JoinArguments a) {
  constexpr int warp_packs = warp_size / join_lanes_a_pack;
  await_earlier_kernels();
  const unsigned warp = (blockIdx.x * blockDim.x + threadIdx.x) / warp_size;
  const unsigned pack = warp * warp_packs + lane() % warp_packs;
  const unsigned member = lane() / warp_packs;
  const float* const first = a.partial_sums + umin(pack, a.packs - 1) * pack_size;
  Pack<float> sums{};
#pragma unroll 4
  for (std::size_t piece = member; piece < a.pieces; piece += join_lanes_a_pack) {
    const Pack<float> terms = RawPack<float, true>::load([&](int) {
                                return first + piece * a.packs * pack_size;
                              }).unpack();
    sums = make_pack([&](int at) { return sums[at] + terms[at]; });
  }
  const auto plus = [](float left, float right) { return left + right; };
  sums = make_pack(
      [&](int at) { return join_team<float>(sums[at], plus, warp_packs, warp_size, nullptr); });
  if (member != 0 || pack >= a.packs) return;
  unsigned group = pack;
  const unsigned column = a.row_packs.split(group) * pack_size;
  const unsigned row = a.rows.split(group);
  Destination::store<Out, pack_size>(a.destination.row<Out>(0, group, row) + column, sums,
                                     a.destination.adds);
}

}  // namespace tensorkit::cuda::convolution
