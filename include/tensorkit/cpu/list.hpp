#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "tensorkit/cpu/context.hpp"
#include "tensorkit/cpu/fold.hpp"
#include "tensorkit/cpu/tile.hpp"
#include "tensorkit/cpu/tile_kernel.hpp"
#include "tensorkit/kernels/list.hpp"

namespace tensorkit::cpu {

TENSORKIT_OUTLINE inline void run_list(Context& context, const Launch& launch, TileKernel kernel) {
  using detail::list_chunk;
  using Sum = Fold<Reducer::sum, float>;
  constexpr std::int64_t task_chunks = task_elements / list_chunk;
  const Program& program = *launch.kernel->program;
  const detail::ListOperands list(launch);

  thread_local Scratch table;
  auto* const ends = table.get<std::int64_t>(static_cast<std::int64_t>(list.count()));
  std::int64_t chunks = 0;
  for (std::size_t entry = 0; entry < list.count(); ++entry) {
    ends[entry] = chunks += ceil_div(list.length(entry), list_chunk);
  }

  const auto run_chunk = [&](std::int64_t chunk) {
    const auto entry =
        static_cast<std::size_t>(std::upper_bound(ends, ends + list.count(), chunk) - ends);
    const Interval columns =
        part_of(list.length(entry), list_chunk, chunk - (entry == 0 ? 0 : ends[entry - 1]));
    Tile tile{{0, 1}, columns, launch.scalars.data(), nullptr, 0, {}};
    for (std::size_t port = 0; port < program.port_count; ++port) {
      const std::size_t input = port < program.input_count ? port : port - program.input_count;
      if (program.ports[port].kind == PortKind::total) {
        thread_local Scratch terms;
        tile.streams[port] = stream_of(terms.get<float>(list_chunk), 0);
      } else if (input < list.width) {
        const Operand& operand = list.entry(entry)[input];
        tile.streams[port] = stream_of(operand.host() + columns.begin * size_of(operand.type), 0);
        tile.streams[port].column_step = size_of(operand.type);
      } else {
        tile.streams[port] = stream_of(list.shared[input - list.width].host(), 0);
      }
    }
    kernel(tile);
    if (list.total == nullptr) return;
    const auto* terms = tile.streams[program.port_count - 1].at<const float>(0, 0);
    list.total->host<float>()[chunk] = static_cast<float>(Sum::row(0, terms, columns.size(), 0));
  };
  context.parallel_for(ceil_div(chunks, task_chunks), [&](std::int64_t task) {
    const Interval part = part_of(chunks, task_chunks, task);
    for (std::int64_t chunk = part.begin; chunk < part.end; ++chunk) run_chunk(chunk);
  });
}

template <Formula F>
void execute(Context& context, detail::ListKernel<F> /*unused*/, const Launch& launch) {
  run_list(context, launch, tile_kernel<F>);
}

}  // namespace tensorkit::cpu
