#pragma once

// The Vulkan back end: tk::Vulkan. Needs the Vulkan headers, and opens the loader at run time.

#include "tensorkit/tensorkit.hpp"
#include "tensorkit/vk/device.hpp"
