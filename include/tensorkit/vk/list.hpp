#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tensorkit/kernels/list.hpp"
#include "tensorkit/vk/space.hpp"
#include "tensorkit/vk/spirv/adamw.hpp"

namespace tensorkit::vulkan {

TENSORKIT_OUTLINE inline void run_list(Context& context, const detail::Launch& launch) {
  static_assert(detail::list_chunk == 4096, "shaders/adamw.comp has this number too");
  const detail::ListOperands list(launch);
  Spread spread{.group = context.limits().group(),
                .packs = packs_in_flight(context, list.width),
                .team = list.total != nullptr ? context.limits().group() : 1};
  std::int64_t chunks = 0;
  for (std::size_t entry = 0; entry < list.count(); ++entry) {
    chunks += ceil_div(list.length(entry), detail::list_chunk);
    spread.ragged |= list.length(entry) % gpu::pack_size != 0;
  }
  spread.interleaved =
      std::any_of(list.entries.begin(), list.entries.end(),
                  [](const auto& operand) { return walk_of(operand, {}) != Walk::packed; });
  Constants constants;
  add_spread(context, spread, constants);
  constants.add(list.width);

  Words head;
  head.add(chunks, list.count()).add_address(list.total != nullptr ? list.total->address() : 0);
  add_program_arguments(context, launch, head);
  for (const detail::Operand& shared : list.shared) head.add_address(shared.address());

  const std::size_t table = (std::max)(head.size(), pushed_arguments);
  std::vector<std::uint32_t> arguments(table + list.count() * (2 + 2 * list.width));
  std::copy_n(&head[0], head.size(), arguments.begin());
  std::uint32_t* record = &arguments[table + list.count()];
  chunks = 0;
  for (std::size_t entry = 0; entry < list.count(); ++entry) {
    arguments[table + entry] = static_cast<std::uint32_t>(chunks);
    chunks += ceil_div(list.length(entry), detail::list_chunk);
    *record++ = static_cast<std::uint32_t>(list.length(entry));
    for (const detail::Operand& operand : list.entry(entry)) {
      *record++ = static_cast<std::uint32_t>(operand.address());
      *record++ = static_cast<std::uint32_t>(operand.address() >> 32U);
    }
  }
  context.dispatch(launch, {.shader = spirv::adamw,
                            .constants = constants,
                            .arguments = arguments,
                            .groups = chunks,
                            .full_subgroups = shuffles(context, spread)});
}

template <detail::Formula F>
void execute(Context& context, detail::ListKernel<F> /*unused*/, const detail::Launch& launch) {
  run_list(context, launch);
}

}  // namespace tensorkit::vulkan
