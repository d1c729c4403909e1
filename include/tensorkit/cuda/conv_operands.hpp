#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tensorkit/cuda/conv_tiling.hpp"
#include "tensorkit/cuda/pack.hpp"
#include "tensorkit/cuda/space.hpp"
#include "tensorkit/cuda/tile.hpp"

// The matrices of a convolution in global memory. Offsets and strides are in bytes, and like
// coordinates they wrap at 2^32: those of an element that exists come out right.

namespace tensorkit::cuda::convolution {

/// In place of an offset or a coordinate: adding a true one leaves it out of range.
inline constexpr unsigned absent = 1U << 31U;

struct Pixel {
  unsigned image;
  unsigned y;
  unsigned x;
};

/// Numbers pixels row by row, one image after another.
struct Raster {
  __device__ Pixel at(unsigned index) const {
    const unsigned x = width.split(index);
    const unsigned y = height.split(index);
    return {index, y, x};
  }

  Extent height;
  Extent width;
};

struct Strides {
  __device__ unsigned offset(const Pixel& pixel) const {
    return pixel.image * image + pixel.y * row + pixel.x * column;
  }

  unsigned image;
  unsigned row;
  unsigned column;
};

/// A stored factor: w, or the gradient of y. The chunk in a `row` and a `column` lies at the sum of
/// their offsets, if the factor `has` it.
struct Matrix {
  struct Row {
    unsigned offset;
  };
  struct Column {
    unsigned offset;
    unsigned end;  ///< Of the offsets of its rows.
  };

  __device__ Row row(unsigned index) const { return {index < rows ? index * row_stride : absent}; }
  __device__ Column column(unsigned chunk) const {
    return {chunk * chunk_bytes, chunk < chunks ? rows * row_stride : 0};
  }
  __device__ static bool has(Row row, Column column) { return row.offset < column.end; }

  const std::byte* data;
  unsigned group_stride;
  unsigned row_stride;
  unsigned rows;
  unsigned chunks;
};

/// The factor that is never stored, with the same members. A row is the corner of a window in x,
/// and a column is the way from there to some channels of one tap.
struct Patches {
  struct Row {
    unsigned offset;
    unsigned y;
    unsigned x;
  };
  using Column = Row;

  struct Axis {
    __device__ unsigned corner(unsigned position) const { return position * stride - padding; }

    unsigned input;
    unsigned stride;
    unsigned dilation;
    unsigned padding;
  };

  __device__ Row row(unsigned index) const {
    const Pixel pixel = windows.at(index);
    const Pixel corner{pixel.image, down.corner(pixel.y), across.corner(pixel.x)};
    return {strides.offset(corner), index < rows ? corner.y : absent, corner.x};
  }

  __device__ Column column(unsigned chunk) const {
    unsigned tap = chunk;
    const unsigned within = tap_chunks.split(tap);
    const unsigned x = taps_across.split(tap) * across.dilation;
    const unsigned y = tap * down.dilation;
    return {strides.offset({0, y, x}) + within * chunk_bytes, y, chunk < chunks ? x : absent};
  }

  __device__ bool has(Row row, Column column) const {
    return row.y + column.y < down.input && row.x + column.x < across.input;
  }

  const std::byte* data;
  unsigned group_stride;
  Strides strides;
  unsigned rows;
  unsigned chunks;
  Axis down;
  Axis across;
  Raster windows;
  Extent tap_chunks;
  Extent taps_across;
};

/// A lane has two of every eight columns of a fragment. If each column is made to stand for the one
/// given here, then the lane has `Run` in a row of every `4 * Run`.
template <int Run>
__device__ unsigned column_in_runs(unsigned column) {
  return column / (4 * Run) * (4 * Run) + column / 2 % 4 * Run + column % (4 * Run) / 8 * 2 +
         column % 2;
}

/// Copies a block's `Lines` lines of a factor to shared memory, step by step: its rows in the
/// forward pass, in the order of `column_in_runs<Run>`, and otherwise its columns.
template <class C, class Source, int Lines, int Run = 2>
class Loader {
 public:
  using Factor = typename C::template Factor<Lines>;

  __device__ __forceinline__ Loader(const Source& source, unsigned group, unsigned first_line)
      : source_(source), data_(source.data + group * source.group_stride) {
#pragma unroll
    for (int index = 0; index < (C::forward ? rounds : panels); ++index) {
      if constexpr (C::forward) {
        lines_[index] = source.row(first_line + column_in_runs<Run>(own_row(index)));
      } else {
        lines_[index] = source.column(own_chunk(first_line / C::depth + index));
      }
      asm volatile("" : "+r"(lines_[index].offset));  // Or it is worked out again at each step.
    }
  }

  __device__ __forceinline__ void start_fetch(Factor tile, unsigned step) const {
#pragma unroll
    for (int round = 0; round < rounds; ++round) {
      if constexpr (C::forward) {
        start(tile.from(round * rows_at_once, 0), lines_[round], source_.column(own_chunk(step)));
      } else {
        const Row row = source_.row(step * C::depth + own_row(round));
#pragma unroll
        for (int panel = 0; panel < panels; ++panel) {
          start(tile.from(round * rows_at_once, panel), row, lines_[panel]);
        }
      }
    }
  }

 private:
  using Row = typename Source::Row;
  using Column = typename Source::Column;
  static constexpr int panel_chunks = panel_bytes / chunk_bytes;
  static constexpr int rows_at_once = C::threads / panel_chunks;
  static constexpr int rounds = (C::forward ? Lines : C::depth) / rows_at_once;
  static constexpr int panels = C::forward ? 1 : Lines / C::depth;
  static_assert(rounds * panels * rows_at_once == Lines && rows_at_once % 8 == 0);

  __device__ static unsigned own_row(int round) {
    return round * rows_at_once + GlobalRows::own_row();
  }
  __device__ static unsigned own_chunk(unsigned panel) {
    return panel * panel_chunks + GlobalRows::own_chunk();
  }

  __device__ __forceinline__ void start(Factor part, Row row, Column column) const {
    start_copy<uint4>(part.chunk(GlobalRows::own_row(), GlobalRows::own_chunk()),
                      data_ + (row.offset + column.offset), source_.has(row, column));
  }

  const Source& source_;
  const std::byte* data_;
  std::conditional_t<C::forward, Row, Column> lines_[C::forward ? rounds : panels];
};

/// Where sums go: [pieces, groups, rows, columns], whose rows are found as pixels are.
struct Destination {
  template <FloatElement Out>
  __device__ BitsOf<Out>* row(unsigned piece, unsigned group, unsigned index) const {
    const unsigned offset = group * group_stride + strides.offset(rows.at(index));
    return reinterpret_cast<BitsOf<Out>*>(data + piece * piece_stride + offset);
  }

  /// Rounds a run of sums and stores it as one aligned vector, or in f32 as several.
  template <FloatElement Out, int Run>
  __device__ static void store(BitsOf<Out>* to, Array<float, Run> sums, bool adds) {
    constexpr int words = Run * sizeof(Out) / 4;
    struct alignas(words < 4 ? 4 * words : 16) Vector {
      Array<std::conditional_t<HalfElement<Out>, std::uint32_t, float>, words> at;
    };
    Vector vector;
    if constexpr (HalfElement<Out>) {
#pragma unroll
      for (int i = 0; i < words; ++i) vector.at[i] = narrow_pair<Out>(sums[2 * i], sums[2 * i + 1]);
    } else {
      vector = adds ? *reinterpret_cast<Vector*>(to) : Vector{};
#pragma unroll
      for (int i = 0; i < words; ++i) vector.at[i] = adds ? vector.at[i] + sums[i] : sums[i];
    }
    *reinterpret_cast<Vector*>(to) = vector;
  }

  std::byte* data;
  std::size_t piece_stride;
  unsigned group_stride;
  Strides strides;
  Raster rows;
  bool is_f32;
  bool adds;  ///< To what is there, which is then f32.
};

}  // namespace tensorkit::cuda::convolution
