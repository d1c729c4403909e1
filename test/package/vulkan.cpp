#include <tensorkit/vk.hpp>

#include "train.hpp"

bool learns_on_vulkan() { return tk::Vulkan::count() == 0 || learns(tk::Vulkan{}); }
