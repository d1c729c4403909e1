#pragma once

#include <algorithm>
#include <cstdint>

#include "tensorkit/cpu/context.hpp"
#include "tensorkit/cpu/matmul_pack.hpp"
#include "tensorkit/kernels/transpose.hpp"

namespace tensorkit::cpu {

/// Like `product::Lines`, with one element a word in every type.
template <FloatElement T>
struct WidenedLines {
  const T* data;
  std::int64_t leading;
  int count;
  int length;

  int word_lines() const { return count; }
  int words() const { return length; }
  TENSORKIT_INLINE Floats at(int line, int word) const {
    if (line >= count) return Floats{};
    return load(data + line * leading + word, (std::min)(length - word, lane_count));
  }
};

/// Writes element j of line i to `to[j * leading + i]`.
template <FloatElement T, FloatElement Out>
void transpose_lines(const WidenedLines<T>& lines, Out* to, std::int64_t leading) {
  product::transpose_block(lines, [=](int word, int line, Floats values) {
    if (word >= lines.length) return;
    store(to + word * leading + line, values, (std::min)(lines.count - line, lane_count));
  });
}

template <FloatElement T>
void execute(Context& context, detail::TransposeKernel<T> /*family*/, const Launch& launch) {
  constexpr std::int64_t side = 128;
  const detail::Layout& from = launch.operands[0].layout;
  const detail::Layout& to = launch.operands[1].layout;
  const int outer_rank = from.rank() - 2;
  const std::int64_t down = ceil_div(from.shape[-2], side);
  const std::int64_t across = ceil_div(from.shape[-1], side);
  const std::int64_t tiles = from.shape.axes(0, outer_rank).count() * down * across;
  const std::int64_t task_tiles = ceil_div(task_elements, from.shape.count() / tiles + 1);
  context.parallel_for(ceil_div(tiles, task_tiles), [&](std::int64_t task) {
    const Interval share = part_of(tiles, task_tiles, task);
    for (std::int64_t tile = share.begin; tile < share.end; ++tile) {
      const Interval lines = part_of(from.shape[-2], side, tile / across % down);
      const Interval words = part_of(from.shape[-1], side, tile % across);
      const auto corner = [&](const Operand& operand) {
        const detail::Layout& layout = operand.layout;
        return operand.host<T>() + layout.displacement(tile / (down * across), 0, outer_rank) +
               lines.begin * layout.strides[-2] + words.begin * layout.strides[-1];
      };
      transpose_lines(
          WidenedLines<T>{corner(launch.operands[0]), from.strides[-2],
                          static_cast<int>(lines.size()), static_cast<int>(words.size())},
          corner(launch.operands[1]), to.strides[-1]);
    }
  });
}

}  // namespace tensorkit::cpu
