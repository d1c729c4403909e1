#include <tensorkit/vk.hpp>

#include "recorded_run.hpp"

std::optional<Outcome> run_on_vulkan(const Blueprint& blueprint) {
  const bool optional = blueprint.job.device == "auto";
  if (optional && tk::Vulkan::count() == 0) return std::nullopt;
  const tk::Vulkan device;
  if (optional && device.is_software()) return std::nullopt;
  return run_on(device, blueprint);
}
