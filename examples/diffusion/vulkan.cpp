#include <tensorkit/devices.hpp>
#include <tensorkit/vk.hpp>

#include "recorded_run.hpp"

int gpu_count(OnVulkan /*unused*/) { return tk::gpu_count<tk::Vulkan>(); }

Outcome run_on(OnVulkan /*unused*/, const Blueprint& blueprint) {
  return run_recorded(tk::Vulkan{}, blueprint);
}
