#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "tensorkit/cpu/context.hpp"
#include "tensorkit/cpu/matmul_pack.hpp"
#include "tensorkit/cpu/tile.hpp"
#include "tensorkit/kernels/transpose.hpp"

namespace tensorkit::cpu {

/// Like `product::Lines`, with one element a word in every type.
template <FloatElement T>
struct WidenedLines {
  const T* data;
  std::int64_t leading;
  int count;
  int length;
  std::int64_t next;  ///< From here to the block that is read next.

  int word_lines() const { return count; }
  int words() const { return length; }
  TENSORKIT_INLINE Floats at(int line, int word) const {
    if (line >= count) return Floats{};
    prefetch(data, line * leading + word + next);
    return load(data + line * leading + word, (std::min)(length - word, lane_count));
  }
};

template <FloatElement T>
void execute(Context& context, detail::TransposeKernel<T> /*family*/, const Launch& launch) {
  constexpr std::int64_t tile_lines = 32;
  constexpr std::int64_t tile_length = 128;
  const detail::Layout& from = launch.operands[0].layout;
  const detail::Layout& to = launch.operands[1].layout;
  const int outer_rank = from.rank() - 2;
  const std::int64_t outer = from.shape.axes(0, outer_rank).count();
  const std::int64_t down = ceil_div(from.shape[-2], tile_lines);
  const std::int64_t across = ceil_div(from.shape[-1], tile_length);
  const bool past_cache = streams_past_cache(launch.operands[1]);

  // Tiles follow the source through memory.
  const bool outer_is_closer =
      outer_rank > 0 && std::abs(from.strides[-3]) < std::abs(from.strides[-2]);
  struct Place {
    Interval lines;
    Interval words;
    std::int64_t from;
    std::int64_t to;
  };
  const auto place_of = [&](std::int64_t tile) {
    const std::int64_t band = tile / across;
    const std::int64_t matrix = outer_is_closer ? band % outer : band / down;
    const Interval lines =
        part_of(from.shape[-2], tile_lines, outer_is_closer ? band / outer : band % down);
    const Interval words = part_of(from.shape[-1], tile_length, tile % across);
    const auto corner = [&](const detail::Layout& layout) {
      return layout.displacement(matrix, 0, outer_rank) + lines.begin * layout.strides[-2] +
             words.begin * layout.strides[-1];
    };
    return Place{lines, words, corner(from), corner(to)};
  };

  const auto copy_tile = [&](const Place& place, const Place& next) {
    const WidenedLines<T> tile{launch.operands[0].host<const T>() + place.from, from.strides[-2],
                               static_cast<int>(place.lines.size()),
                               static_cast<int>(place.words.size()), next.from - place.from};
    T* const first = launch.operands[1].host<T>() + place.to;
    const std::int64_t leading = to.strides[-1];
    const std::int64_t to_next = next.to - place.to;
    product::transpose_block(tile, [=](int word, int line, Floats values) {
      if (word >= tile.length) return;
      T* const target = first + word * leading + line;
      if (!past_cache) prefetch(target, to_next);
      store(target, values, (std::min)(tile.count - line, lane_count), past_cache);
    });
  };

  const std::int64_t tiles = outer * down * across;
  const std::int64_t task_tiles = ceil_div(task_elements, from.shape.count() / tiles);
  context.parallel_for(ceil_div(tiles, task_tiles), [&](std::int64_t task) {
    const Interval share = part_of(tiles, task_tiles, task);
    for (std::int64_t tile = share.begin; tile < share.end; ++tile)
      copy_tile(place_of(tile), place_of(tile + 1));
    if (past_cache) finish_writes_past_cache();
  });
}

}  // namespace tensorkit::cpu
