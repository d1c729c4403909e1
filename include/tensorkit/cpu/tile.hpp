#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <span>
#include <type_traits>

#include "tensorkit/core/fault.hpp"
#include "tensorkit/core/function_ref.hpp"
#include "tensorkit/core/launch.hpp"
#include "tensorkit/cpu/context.hpp"
#include "tensorkit/cpu/lanes.hpp"
#include "tensorkit/cpu/transpose.hpp"
#include "tensorkit/expr/program.hpp"

// A compiled Program only ever sees tiles: rows whose elements lie side by side. The code here,
// which is not a template, cuts any space into tiles, and stages operands that are strided.

namespace tensorkit::cpu {

using detail::PortKind;
using detail::Program;

/// One port within a tile. An index port counts in values, the others in bytes.
struct Stream {
  std::int64_t start;
  std::int64_t row_step;
  std::int64_t column_step;  ///< One element; or 0, and then a whole vector's worth is readable.

  std::int64_t position(std::int64_t row, std::int64_t column) const {
    return start + row * row_step + column * column_step;
  }

  template <class T>
  T* at(std::int64_t row, std::int64_t column) const {
    return reinterpret_cast<T*>(position(row, column));  // NOLINT(performance-no-int-to-ptr)
  }
};

template <class T>
Stream stream_of(T* first, std::int64_t row_elements) {
  constexpr std::int64_t size = sizeof(T);
  return {reinterpret_cast<std::intptr_t>(first), row_elements * size, size};
}

/// Where the threads of a launch report a bad index.
class FaultSlot {
 public:
  void report(const detail::FaultRecord& record) {
    if (!reported_.exchange(true, std::memory_order_relaxed)) record_ = record;
  }
  /// Call after the threads have finished.
  void raise_if_set() const {
    if (record_.fault != detail::Fault::none) detail::raise_if_set(record_);
  }

 private:
  std::atomic<bool> reported_{false};
  detail::FaultRecord record_;
};

struct Tile {
  Interval rows;  ///< Of the space, counted over all its axes but the last.
  Interval columns;
  const std::uint32_t* scalars;
  FaultSlot* faults;
  std::uint32_t past_cache;  ///< Bit p: port p is aligned, and should be stored past the cache.
  std::array<Stream, Program::max_ports> streams;
};

using TileKernel = detail::FunctionRef<void(const Tile&)>;

/// Copies `count` words that lie side by side at one end, and are every second word at the other.
/// Returns false if that is not so, or if the processor cannot do it a vector at a time.
template <class Word>
bool copy_alternate([[maybe_unused]] const std::byte* from, [[maybe_unused]] std::int64_t from_step,
                    [[maybe_unused]] std::byte* to, [[maybe_unused]] std::int64_t to_step,
                    [[maybe_unused]] std::int64_t count) {
#if defined(__AVX512BW__) && defined(__AVX512VL__)
  if constexpr (sizeof(Word) == 2 || sizeof(Word) == 4) {
    constexpr std::int64_t size = sizeof(Word);
    constexpr std::int64_t step = 32 / size;
    using Close = Lanes<Word, step>;
    using Apart = Lanes<std::conditional_t<size == 2, std::uint32_t, std::uint64_t>, step>;
    const bool gathers = from_step == 2 * size && to_step == size;
    if (!gathers && (from_step != size || to_step != 2 * size)) return false;
    for (; count > 0; count -= step, from += step * from_step, to += step * to_step) {
      const std::int64_t spare = (step - (std::min)(count, step)) * size;
      const __mmask32 close = ~0U >> spare;
      const __mmask64 apart = (size == 2 ? 0x3333333333333333U : 0x0F0F0F0F0F0F0F0FU) >> 2 * spare;
      prefetch(gathers ? from : to, 4096);
      if (gathers) {
        const auto words = (Apart)_mm512_maskz_loadu_epi8(apart, from);
        _mm256_mask_storeu_epi8(to, close, (__m256i) __builtin_convertvector(words, Close));
      } else {
        const auto words = (Close)_mm256_maskz_loadu_epi8(close, from);
        _mm512_mask_storeu_epi8(to, apart, (__m512i) __builtin_convertvector(words, Apart));
      }
    }
    return true;
  }
#endif
  return false;
}

/// Copies a block between two streams, going along whichever axis is closer in `strided`.
template <class Word>
void copy_block(const Stream& from, const Stream& to, const Stream& strided, std::int64_t rows,
                std::int64_t columns) {
  const bool by_column = rows > 1 && std::abs(strided.row_step) < std::abs(strided.column_step);
  const std::int64_t from_step = by_column ? from.row_step : from.column_step;
  const std::int64_t to_step = by_column ? to.row_step : to.column_step;
  if constexpr (constexpr std::int64_t size = sizeof(Word); size == 2 || size == 4) {
    if (by_column && from_step == size && (std::min)(rows, columns) >= 4) {
      return copy_transposed<Word>(from.at<std::byte>(0, 0), from.column_step,
                                   to.at<std::byte>(0, 0), to_step, columns, rows);
    }
  }
  for (std::int64_t line = 0; line < (by_column ? columns : rows); ++line) {
    const std::byte* source = by_column ? from.at<std::byte>(0, line) : from.at<std::byte>(line, 0);
    std::byte* target = by_column ? to.at<std::byte>(0, line) : to.at<std::byte>(line, 0);
    std::int64_t left = by_column ? rows : columns;
    if (copy_alternate<Word>(source, from_step, target, to_step, left)) continue;
    for (; left > 0; --left) {
      std::memcpy(target, source, sizeof(Word));
      source += from_step;
      target += to_step;
    }
  }
}

/// An output this large has left the cache before anything reads it.
inline constexpr std::int64_t least_past_cache_elements = std::int64_t{1} << 22;

/// Whether an output is that large, and each of its contiguous runs starts at an aligned vector.
inline bool streams_past_cache(const Operand& output) {
  const detail::Layout& layout = output.layout;
  const auto vector_bytes = static_cast<std::uint64_t>(lane_count * size_of(output.type));
  for (const std::int64_t stride : layout.strides) {
    if (stride != 1 && stride % lane_count != 0) return false;
  }
  return layout.span().size() >= least_past_cache_elements && output.address() % vector_bytes == 0;
}

/// Cuts the space that some operands share into tiles.
class Tiler {
 public:
  /// Staged tiles have about this many elements, so that they stay in the first-level cache.
  /// Crosswise ones have more: see `least_rows`.
  static constexpr std::int64_t staged_elements = 4096;

  /// `operands` are the first ports of the launch's Program. With `dense`, no column step is 0.
  TENSORKIT_OUTLINE Tiler(const Launch& launch, std::span<const Operand> operands,
                          bool dense = false)
      : program_(*launch.kernel->program),
        operands_(operands),
        scalars_(launch.scalars.data()),
        shape_(operands.front().layout.shape) {
    for (std::size_t port = 0; port < operands.size(); ++port) {
      const PortKind kind = program_.ports[port].kind;
      if (kind != PortKind::input && kind != PortKind::output) continue;
      const std::int64_t stride = operands[port].layout.strides.back();
      if (stride != 1 && width() > 1) (stride == 0 && !dense ? repeated_ : strided_) |= 1U << port;
      has_crosswise_ = has_crosswise_ || operands[port].layout.is_crosswise();
    }
    if (shape_.count() >= least_past_cache_elements) choose_past_cache();
  }

  std::int64_t width() const { return shape_.back(); }
  std::int64_t rows() const { return shape_.count() / width(); }
  bool has_strided() const { return strided_ != 0; }
  bool has_crosswise() const { return has_crosswise_; }
  /// The rows that a tile of some width should have at least. Those of a crosswise operand share
  /// cache lines.
  std::int64_t least_rows(std::int64_t columns) const {
    constexpr std::int64_t most_elements = 1 << 19;
    return has_crosswise_ ? std::clamp<std::int64_t>(most_elements / columns, 1, 128) : 1;
  }
  FaultSlot& faults() const { return faults_; }

  /// Calls `visit` with tiles that cover `rows` by `columns`, in order. Each has all those columns,
  /// and if it has several rows, at most `most_elements`.
  TENSORKIT_OUTLINE void walk(Interval rows, Interval columns,
                              detail::FunctionRef<void(Tile&)> visit,
                              std::int64_t most_elements = 0) const {
    const int row_axes = shape_.rank() - 1;
    const bool staged = (strided_ | repeated_) != 0;
    if (staged && most_elements == 0) {
      most_elements = (std::max)(staged_elements, least_rows(columns.size()) * columns.size());
    }
    Tile tile;  // NOLINT(cppcoreguidelines-pro-type-member-init): unused streams stay unset
    tile.columns = columns;
    tile.scalars = scalars_;
    tile.faults = &faults_;
    tile.past_cache = columns.begin % lane_count == 0 ? past_cache_ : 0;
    for (std::int64_t row = rows.begin; row < rows.end; row = tile.rows.end) {
      std::int64_t count = rows.end - row;
      if (row_axes > 1) count = (std::min)(count, shape_[-2] - row % shape_[-2]);
      if (most_elements != 0)
        count = std::clamp<std::int64_t>(most_elements / columns.size(), 1, count);
      tile.rows = {row, row + count};
      for (std::size_t port = 0; port < operands_.size(); ++port) {
        const Operand& operand = operands_[port];
        const detail::Layout& layout = operand.layout;
        const std::int64_t size = operand.buffer != nullptr ? size_of(operand.type) : 1;
        const std::int64_t offset = layout.offset + layout.displacement(row, 0, row_axes) +
                                    columns.begin * layout.strides.back();
        const std::uint64_t base = operand.buffer != nullptr ? operand.buffer->place.address : 0;
        tile.streams[port] = {static_cast<std::int64_t>(base) + offset * size,
                              row_axes > 0 ? layout.strides[-2] * size : 0,
                              layout.strides.back() * size};
      }
      if (staged) {
        visit_staged(tile, visit);
      } else {
        visit(tile);
      }
    }
    if (past_cache_ != 0) finish_writes_past_cache();
  }

 private:
  TENSORKIT_COLD void choose_past_cache() {
    const std::span inputs = operands_.first((std::min)(program_.input_count, operands_.size()));
    for (std::size_t port = inputs.size(); port < operands_.size(); ++port) {
      const Operand& output = operands_[port];
      bool suits = program_.ports[port].kind == PortKind::output && (strided_ >> port & 1U) == 0 &&
                   streams_past_cache(output);
      for (const Operand& input : inputs) suits = suits && !may_overlap(input, output);
      if (suits) past_cache_ |= 1U << port;
    }
  }

  TENSORKIT_OUTLINE void visit_staged(Tile& tile, detail::FunctionRef<void(Tile&)> visit) const {
    thread_local std::array<Scratch, Program::max_ports> stages;
    const std::array<Stream, Program::max_ports> actual = tile.streams;
    const auto transfer = [&](std::size_t port, bool inwards) {
      const bool repeated = (repeated_ >> port & 1U) != 0;
      const std::int64_t size = size_of(operands_[port].type);
      const std::int64_t columns = repeated ? lane_count : tile.columns.size();
      const std::int64_t rows = actual[port].row_step == 0 ? 1 : tile.rows.size();
      Stream stage =
          stream_of(stages[port].get(rows * columns * size), rows > 1 ? columns * size : 0);
      stage.column_step = size;
      if (inwards == (port < program_.input_count)) {
        const auto copy = size == 4   ? copy_block<std::uint32_t>
                          : size == 2 ? copy_block<std::uint16_t>
                          : size == 1 ? copy_block<std::uint8_t>
                                      : copy_block<std::uint64_t>;
        copy(inwards ? actual[port] : stage, inwards ? stage : actual[port], actual[port], rows,
             columns);
      }
      if (repeated) stage.column_step = 0;
      tile.streams[port] = stage;
    };
    for (std::size_t port = 0; port < operands_.size(); ++port) {
      if (((strided_ | repeated_) >> port & 1U) != 0) transfer(port, true);
    }
    visit(tile);
    for (std::size_t port = program_.input_count; port < operands_.size(); ++port) {
      if ((strided_ >> port & 1U) != 0) transfer(port, false);
    }
  }

  const Program& program_;
  std::span<const Operand> operands_;
  const std::uint32_t* scalars_;
  const Shape& shape_;
  std::uint32_t strided_ = 0;   // a bit a port
  std::uint32_t repeated_ = 0;  // one value all along each row
  std::uint32_t past_cache_ = 0;
  bool has_crosswise_ = false;
  mutable FaultSlot faults_;
};

}  // namespace tensorkit::cpu
