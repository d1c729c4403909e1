#include <tensorkit/vk.hpp>

#include "recorded_trainer.hpp"

std::optional<Gpu> open_vulkan(const Job& job, const Team& team) {
  const bool optional = job.device == "auto";
  if (optional && tk::Vulkan::count() == 0) return std::nullopt;
  // Devices come best first. A driver that only imitates a GPU is slower than the CPU back end.
  int count = team.local_size > 1 ? std::max(tk::Vulkan::count(), 1) : 1;
  while (count > 1 && tk::Vulkan{count - 1}.is_software()) --count;
  const tk::Vulkan device{team.local_rank % count};
  if (optional && device.is_software()) return std::nullopt;

  Gpu gpu{.device = device, .count = count};
  gpu.make_trainer = [device](const Blueprint& blueprint) {
    // Kernels that take over no other's memory need fewer barriers, which dominate a small step.
    const Job& step = blueprint.job;
    const Config& config = blueprint.config;
    const bool large = step.batch * step.seq * config.width >= (1 << 22) / config.layers;
    const bool short_of_memory = step.recompute || device.memory().limit != SIZE_MAX ||
                                 !blueprint.site.placement.is_all_on_gpu();
    return make_trainer_on(device, blueprint, {.reuse = large || short_of_memory});
  };
  return gpu;
}
