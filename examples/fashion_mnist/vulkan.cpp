#include <tensorkit/vk.hpp>

#include "train.hpp"

// A driver that only imitates a GPU is slower than the CPU back end.
bool has_vulkan_gpu() { return tk::Vulkan::count() > 0 && !tk::Vulkan{}.is_software(); }

void train_on_vulkan(const Job& job) { train(tk::Vulkan{}, job); }
