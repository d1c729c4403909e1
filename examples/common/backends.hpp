#pragma once

// Each back end is compiled in a file of its own, since only CUDA's needs nvcc. So no file can name
// them all to tk::with_device, and a program overloads its entry points on these tags instead.

#include <string>

#include "refuse.hpp"

struct OnCpu {};
struct OnCuda {};
struct OnVulkan {};

/// tk::gpu_count, which each program defines in that back end's file.
int gpu_count(OnCuda);
int gpu_count(OnVulkan);

/// Calls `fn` with the tag of the back end that --device names.
auto with_backend(const std::string& device, const auto& fn) {
#ifdef TENSORKIT_HAVE_CUDA
  if (device == "cuda" || (device == "auto" && gpu_count(OnCuda{}) > 0)) return fn(OnCuda{});
#endif
#ifdef TENSORKIT_HAVE_VULKAN
  if (device == "vulkan" || (device == "auto" && gpu_count(OnVulkan{}) > 0)) return fn(OnVulkan{});
#endif
  if (device == "cpu" || device == "auto") return fn(OnCpu{});
  refuse("no ", device, " device: this program was built without that back end");
}
