#include <tensorkit/devices.hpp>
#include <tensorkit/vk.hpp>

#include "recorded_trainer.hpp"

int gpu_count(OnVulkan /*unused*/) { return tk::gpu_count<tk::Vulkan>(); }

std::optional<Gpu> open_gpu(OnVulkan /*unused*/, const Team& team) {
  // A software driver serves only where there is no GPU.
  const int count = team.local_size > 1 ? std::max(tk::gpu_count<tk::Vulkan>(), 1) : 1;
  const tk::Vulkan device{team.local_rank % count};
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
