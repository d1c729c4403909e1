#include <tensorkit/devices.hpp>
#include <tensorkit/vk.hpp>

#include "train.hpp"

int gpu_count(OnVulkan /*unused*/) { return tk::gpu_count<tk::Vulkan>(); }

void train_on(OnVulkan /*unused*/, const Job& job) { train(tk::Vulkan{}, job); }
