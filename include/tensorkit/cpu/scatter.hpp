#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "tensorkit/core/fault.hpp"
#include "tensorkit/cpu/context.hpp"
#include "tensorkit/cpu/gather.hpp"
#include "tensorkit/cpu/lanes.hpp"
#include "tensorkit/cpu/memory.hpp"
#include "tensorkit/kernels/index.hpp"

namespace tensorkit::cpu {

using detail::Hit;
using detail::HitLevels;

/// A stable radix sort, on no more digits than the rows have, of `hit(0)`...`hit(count - 1)`.
template <class Source>
void sort_hits(Source hit, std::uint32_t count, Hit* sorted) {
  constexpr int most_bits = 11;
  std::uint32_t used = 1;
  for (std::uint32_t i = 0; i < count; ++i) used |= hit(i).row;
  const auto row_bits = static_cast<int>(std::bit_width(used));
  const int passes = ceil_div(row_bits, count < 1024 ? 8 : most_bits);
  const int bits = ceil_div(row_bits, passes);
  const std::uint32_t mask = (1U << bits) - 1;

  std::array<std::uint32_t, 1U << most_bits> next;
  const auto pass = [&](auto from, Hit* to, int shift) {
    std::fill_n(next.begin(), mask + 1, 0);
    for (std::uint32_t i = 0; i < count; ++i) ++next[from(i).row >> shift & mask];
    for (std::uint32_t digit = 0, total = 0; digit <= mask; ++digit) {
      total += std::exchange(next[digit], total);
    }
    for (std::uint32_t i = 0; i < count; ++i) to[next[from(i).row >> shift & mask]++] = from(i);
  };
  thread_local Scratch scratch;
  Hit* other = scratch.get<Hit>(count);
  if (passes % 2 == 0) std::swap(sorted, other);
  pass(hit, sorted, 0);
  for (int digit = 1; digit < passes; ++digit) {
    pass([sorted](std::uint32_t i) { return sorted[i]; }, other, digit * bits);
    std::swap(sorted, other);
  }
}

template <std::same_as<detail::SortHitsKernel> Family>
void execute(Context& context, Family /*unused*/, const Launch& launch) {
  const auto pass = launch.parameters<detail::SortParameters>();
  const Operand& from = launch.operands[0];
  const std::int64_t count = from.layout.shape[0];
  context.parallel_for(ceil_div(count, pass.merged_run), [&](std::int64_t task) {
    const Interval part = part_of(count, pass.merged_run, task);
    const auto first = static_cast<std::uint32_t>(part.begin);
    const auto size = static_cast<std::uint32_t>(part.size());
    Hit* sorted = launch.operands[1].host<Hit>() + first;
    if (pass.run == 1) {
      const std::uint32_t* rows = from.host<std::uint32_t>() + first;
      sort_hits([=](std::uint32_t i) { return Hit{rows[i], first + i}; }, size, sorted);
    } else {
      const Hit* hits = from.host<Hit>() + first;
      sort_hits([=](std::uint32_t i) { return hits[i]; }, size, sorted);
    }
  });
}

/// One launch of `ScatterKernel` whose dy holds T.
template <FloatElement T>
class Scatter {
 public:
  explicit Scatter(const Launch& launch)
      : parameters_(launch.parameters<detail::ScatterParameters>()),
        levels_(launch.operands[0].layout.shape[0]),
        width_(launch.operands[0].layout.shape[1]),
        dy_(rows_of<const T>(launch.operands[0])),
        hits_(launch.operands[1].host<Hit>()),
        result_(rows_of<float>(launch.operands[2])),
        sums_(launch.operands.size() > 3 ? launch.operands[3].host<float>() : nullptr) {}

  void run(Context& context) const {
    const std::int64_t items = levels_.entries(parameters_.level);
    const std::int64_t columns = (std::min)(width_, task_elements);
    const std::int64_t task_items = ceil_div(2 * task_elements, columns + 32);
    const std::int64_t across = ceil_div(width_, columns);
    context.parallel_for(ceil_div(items, task_items) * across, [&](std::int64_t task) {
      const Interval part = part_of(items, task_items, task / across);
      const Interval span = part_of(width_, columns, task % across);
      for (auto item = static_cast<std::uint32_t>(part.begin); item < part.end; ++item) {
        parameters_.level == 0 ? add_row(item, span) : write_entry(item, span);
      }
    });
  }

 private:
  template <class U>
  struct Rows {
    U* at(std::int64_t row, std::int64_t column) const {
      return data + row * row_stride + column * column_stride;
    }

    TENSORKIT_INLINE Floats read(std::int64_t row, std::int64_t column, int count) const {
      const U* from = at(row, column);
      if (column_stride == 1) [[likely]]
        return load(from, count);
      Floats lanes{};
      for (int l = 0; l < count; ++l) lanes[l] = static_cast<float>(from[l * column_stride]);
      return lanes;
    }

    TENSORKIT_INLINE void write(std::int64_t row, std::int64_t column, Floats lanes,
                                int count) const {
      U* to = at(row, column);
      if (column_stride == 1) [[likely]]
        return store(to, lanes, count);
      for (int l = 0; l < count; ++l) to[l * column_stride] = lanes[l];
    }

    U* data;
    std::int64_t row_stride;
    std::int64_t column_stride;
  };

  template <class U>
  static Rows<U> rows_of(const Operand& operand) {
    const detail::Layout& layout = operand.layout;
    return {operand.host<U>(), layout.strides[0], layout.shape[1] == 1 ? 1 : layout.strides[1]};
  }

  /// The entries of `level` from `first` on, in the block of `hit`, that go to that hit's row.
  Interval entries_for(std::uint32_t hit, int level, std::uint32_t first) const {
    const std::uint32_t end = levels_.block_end(level, hit);
    std::uint32_t last = first;
    while (last < end && hits_[last << (level * HitLevels::bits)].row == hits_[hit].row) ++last;
    return {first, last};
  }

  TENSORKIT_INLINE Floats sum(int level, Interval entries, std::int64_t column, int count) const {
    Floats total{};
    if (level == 0) {
      for (std::int64_t e = entries.begin; e < entries.end; ++e) {
        total += dy_.read(hits_[e].position, column, count);
      }
    } else {
      const float* from = sums_ + levels_.start(level) * width_ + column;
      for (std::int64_t e = entries.begin; e < entries.end; ++e) {
        total += load(from + e * width_, count);
      }
    }
    return total;
  }

  bool starts_row(std::uint32_t hit) const {
    return hit == 0 || hits_[hit - 1].row != hits_[hit].row;
  }

  void write_entry(std::uint32_t entry, Interval columns) const {
    const int below = parameters_.level - 1;
    const std::uint32_t hit = entry << (parameters_.level * HitLevels::bits);
    const Interval entries =
        starts_row(hit) ? Interval{} : entries_for(hit, below, entry << HitLevels::bits);
    for (std::int64_t e = entries.begin; below == 0 && e < entries.end; ++e) {
      prefetch_row(dy_.at(hits_[e].position, columns.begin), columns.size() * size_of(dtype_of<T>));
    }
    for (std::int64_t column = columns.begin; column < columns.end; column += lane_count) {
      const int count = lanes_at(column, columns.end);
      result_.write(entry, column, sum(below, entries, column, count), count);
    }
  }

  void add_row(std::uint32_t hit, Interval columns) const {
    constexpr std::uint32_t ahead = 8;
    if (hit + ahead < levels_.hits) {
      const Hit next = hits_[hit + ahead];
      prefetch_row(dy_.at(next.position, columns.begin), columns.size() * size_of(dtype_of<T>));
      prefetch_row(result_.at(next.row, columns.begin), columns.size() * size_of(DType::f32));
    }
    if (!starts_row(hit)) return;
    std::array<Interval, HitLevels(detail::max_hits).top + 1> entries;
    std::size_t used = 0;
    for (int level = 0; level <= levels_.top; ++level) {
      const std::uint32_t first = level == 0 ? hit : (hit >> (level * HitLevels::bits)) + 1;
      const Interval found = entries[used++] = entries_for(hit, level, first);
      if (found.end < levels_.block_end(level, hit)) break;
    }
    const std::uint32_t row = hits_[hit].row;
    for (std::int64_t column = columns.begin; column < columns.end; column += lane_count) {
      const int count = lanes_at(column, columns.end);
      Floats total = sum(0, entries[0], column, count);
      for (std::size_t level = 1; level < used; ++level) {
        total += sum(static_cast<int>(level), entries[level], column, count);
      }
      if (!parameters_.onto_zeros) total += result_.read(row, column, count);
      result_.write(row, column, total, count);
    }
  }

  detail::ScatterParameters parameters_;
  HitLevels levels_;
  std::int64_t width_;
  Rows<const T> dy_;
  const Hit* hits_;
  Rows<float> result_;
  const float* sums_;
};

template <FloatElement T>
void execute(Context& context, detail::ScatterKernel<T> /*unused*/, const Launch& launch) {
  const Operand& dy = launch.operands[0];
  const auto highest =
      static_cast<std::int32_t>(launch.operands[1].host<Hit>()[dy.layout.shape[0] - 1].row);
  if (launch.parameters<detail::ScatterParameters>().level == 0 &&
      (highest < 0 || highest >= launch.operands[2].layout.shape[0])) {
    detail::raise_if_set({detail::Fault::row_gradient, highest});
  }
  Scatter<T>(launch).run(context);
}

}  // namespace tensorkit::cpu
