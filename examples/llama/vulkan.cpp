#include <tensorkit/vk.hpp>

#include "recorded_trainer.hpp"

std::unique_ptr<Trainer> make_vulkan_trainer(const Blueprint& blueprint) {
  const bool optional = blueprint.job.device == "auto";
  if (optional && tk::Vulkan::count() == 0) return nullptr;
  const tk::Vulkan device;
  // A driver that only imitates a GPU is slower than the CPU back end.
  if (optional && device.is_software()) return nullptr;
  // Kernels that take over no other's memory need fewer barriers, which dominate a small step.
  const auto& [job, config, read] = blueprint;
  const bool large = job.batch * job.seq * config.width >= (1 << 22) / config.layers;
  return make_trainer_on(device, blueprint, {.reuse = large || job.recompute});
}
