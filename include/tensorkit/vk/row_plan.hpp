#pragma once

#include <algorithm>
#include <cstdint>

#include "tensorkit/kernels/row.hpp"
#include "tensorkit/vk/space.hpp"

namespace tensorkit::vulkan {

struct RowPlan {
  RowPlan(const Context& context, const detail::Launch& launch) {
    const Shape& shape = launch.operands.front().layout.shape;
    const std::int64_t width = shape.back();
    const std::int64_t packs = gpu::packs_of(width);
    rows = shape.count() / width;
    rows_per_team = launch.parameters<detail::RowParameters>().group;
    const std::int64_t max_group = context.limits().max_group;
    const bool soft = context.is_software();
    const std::int64_t wanted = soft ? 1 : 8, least = 8, most = 1024, held = soft ? 2 : 8,
                       stream = soft ? 1 : 4, group = 128;
    spread.team = (std::min)({(std::max)(gpu::power_of_two_above(ceil_div(packs, wanted)),
                                         (std::min)(least, gpu::power_of_two_above(packs))),
                              most, max_group});
    if (soft) spread.team = width <= 16 ? 4 : width <= 16384 ? 16 : max_group;
    spread.group = (std::max)(spread.team, (std::min)(group, max_group));
    const std::int64_t share = ceil_div(packs, spread.team);
    spread.packs = (std::min)(share, (std::max)(held, wanted));
    spread.interleaved = spread.ragged = width % gpu::pack_size != 0;
    head = width;
    if (share > spread.packs) {
      streamed = (std::min)({stream, share - spread.packs, spread.packs});
      head -= detail::round_up(share - spread.packs, streamed) * spread.team * gpu::pack_size;
    }
    groups = ceil_div(ceil_div(rows, rows_per_team), spread.group / spread.team);
  }

  Spread spread;
  std::int64_t rows = 0;
  std::int64_t rows_per_team = 1;
  std::int64_t head = 0;
  std::int64_t streamed = 0;
  std::int64_t groups = 0;
};

}  // namespace tensorkit::vulkan
