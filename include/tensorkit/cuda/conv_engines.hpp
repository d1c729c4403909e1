#pragma once

#include <cstdint>
#include <type_traits>

#include "tensorkit/cuda/conv_tiling.hpp"
#include "tensorkit/cuda/fma.hpp"
#include "tensorkit/cuda/mma.hpp"
#include "tensorkit/cuda/tile.hpp"
#include "tensorkit/cuda/wgmma.hpp"

// One step of a warp's part of a tile, with each kind of instruction. `add` calls `meanwhile` at
// the best moment to fetch a later step, and `finish` follows the last.

namespace tensorkit::cuda::convolution {

template <class C>
struct WarpPart {
  using T = typename C::Element;
  using Left = typename C::template Factor<C::rows>;
  using Right = typename C::template Factor<C::columns>;
  static constexpr int strips = C::warp_rows / strip_rows;

  __device__ explicit WarpPart(unsigned warp)
      : first_row(warp / (C::columns / C::warp_columns) * C::warp_rows),
        first_column(warp % (C::columns / C::warp_columns) * C::warp_columns) {}

  unsigned first_row;
  unsigned first_column;
};

template <class C>
class FmaEngine : public WarpPart<C> {
  using Part = WarpPart<C>;
  using T = typename C::Element;

 public:
  using Sums = FmaFragment<Part::strips, C::warp_columns>;
  using Part::Part;

  /// A lane's sums stand for runs of this many columns, as in `column_in_runs`,
  static constexpr int run = C::forward ? chunk_bytes / sizeof(T) : 4;
  /// and for these rows.
  __device__ static int row_of(int row) {
    return C::forward ? Sums::row_of(row) : row / 4 * 32 + Sums::quad() * 4 + row % 4;
  }

  template <class Meanwhile>
  __device__ __forceinline__ void add(Sums& sums, typename Part::Left left,
                                      typename Part::Right right, const Meanwhile& meanwhile) {
    meanwhile();
    if constexpr (C::forward) {
      add_along<T, C::depth>(sums, left.from(this->first_row, 0),
                             right.from(this->first_column, 0));
    } else {
      add_down(sums, left, right);
    }
    if (++steps_ % (serial_terms / C::depth) != 0) return;
    sums.each([&](float& sum, int row, int column) {
      earlier_.at(row, column) += sum;
      sum = 0;
    });
  }

  __device__ __forceinline__ void finish(Sums& sums) {
    sums.each([&](float& sum, int row, int column) { sum += earlier_.at(row, column); });
  }

 private:
  /// A sum takes this many in a row before it joins the earlier ones, which bounds rounding error.
  static constexpr unsigned serial_terms = 128;

  __device__ __forceinline__ void add_down(Sums& sums, Tile<C::depth> left,
                                           Tile<C::depth> right) const {
    static_assert(Sums::own_rows % 4 == 0);
#pragma unroll 1
    for (int first = 0; first < C::depth; first += 8) {
#pragma unroll
      for (int term = 0; term < 8; ++term) {
        Pack<float> rows[Sums::own_rows / 4];
#pragma unroll
        for (int row = 0; row < Sums::own_rows; row += 4) {
          rows[row / 4] = four_in(left.from(first, 0), term, this->first_row + row_of(row));
        }
#pragma unroll
        for (int at = 0; at < C::warp_columns; at += 16) {
          const Pack<float> columns =
              four_in(right.from(first, 0), term, this->first_column + column_in_fours<Sums>(at));
#pragma unroll
          for (int row = 0; row < Sums::own_rows; ++row) {
            add_four(sums, row, at, rows[row / 4][row % 4], columns);
          }
        }
      }
    }
  }

  /// `four` in one of a tile's first eight rows, found from the first row's by one instruction.
  __device__ static Pack<float> four_in(Tile<C::depth> tile, int row, unsigned column) {
    const unsigned top = tile.from(0, column / C::depth).offset + column % C::depth * sizeof(T);
    return four<T>(Tile<C::depth>{static_cast<int>(top ^ row * chunk_bytes) + row * panel_bytes}, 0,
                   0);
  }

  Sums earlier_{};
  unsigned steps_ = 0;
};

/// What the two engines for the tensor cores share.
template <class C>
struct TensorCorePart : WarpPart<C> {
  using Sums = Fragment<WarpPart<C>::strips, C::warp_columns>;
  using WarpPart<C>::WarpPart;

  static constexpr int run = C::forward ? chunk_bytes / sizeof(typename C::Element) : 2;
  __device__ static int row_of(int row) { return Sums::row_of(row); }
};

template <class C>
class MmaEngine : public TensorCorePart<C> {
  using Part = TensorCorePart<C>;

 public:
  using Part::Part;
  using typename Part::Sums;

  template <class Meanwhile>
  __device__ __forceinline__ void add(Sums& sums, typename Part::Left left,
                                      typename Part::Right right, const Meanwhile& meanwhile) {
    meanwhile();
    add_squares<typename C::Element, C::depth>(
        sums,
        [&](int strip, int depth) {
          const int line = this->first_row / 16 + strip;
          return C::forward ? load_square<Factor::left_along>(left, line, depth)
                            : load_square<Factor::left_down>(left, depth, line);
        },
        [&](int depth, int at) {
          const int line = this->first_column / 16 + at;
          return C::forward ? load_square<Factor::right_along>(right, line, depth)
                            : load_square<Factor::right_down>(right, depth, line);
        });
  }

  __device__ static void finish(Sums& /*sums*/) {}
};

template <class C>
class WgmmaEngine : public TensorCorePart<C> {
  using Part = TensorCorePart<C>;
  static constexpr int team_rows = wgmma::team_warps * strip_rows;
  static_assert(C::warp_rows == strip_rows && C::warp_columns == C::columns);
  static_assert(C::rows % team_rows == 0);

 public:
  using Part::Part;
  using typename Part::Sums;

  template <class Meanwhile>
  __device__ __forceinline__ void add(Sums& sums, typename Part::Left left,
                                      typename Part::Right right, const Meanwhile& meanwhile) {
    const int team = this->first_row / team_rows;
    left = C::forward ? left.from(team * team_rows, 0) : left.from(0, team);
    if constexpr (C::overlaps) meanwhile();  // The last step's products are still running.
    wgmma::begin_batch();
#pragma unroll
    for (int depth = 0; depth < C::depth / 16; ++depth) {
      wgmma::multiply<typename C::Element, C::columns, C::sum>(
          sums.values[0], describe(left, depth), describe(right, depth), true);
    }
    wgmma::commit_batch();
    if constexpr (!C::overlaps) meanwhile();
    wgmma::await_batches<C::overlaps ? 1 : 0>();
  }

  __device__ __forceinline__ static void finish(Sums& sums) {
    wgmma::await_batches<0>();
    wgmma::pin(sums);
  }

 private:
  template <int Rows>
  __device__ static std::uint64_t describe(Tile<Rows> tile, int depth) {
    return C::forward ? wgmma::describe(tile, 0, depth) : wgmma::describe_panels(tile, 16 * depth);
  }
};

template <class C>
using EngineFor = std::conditional_t<
    C::instruction == Instruction::fma, FmaEngine<C>,
    std::conditional_t<C::instruction == Instruction::mma, MmaEngine<C>, WgmmaEngine<C>>>;

}  // namespace tensorkit::cuda::convolution
