#pragma once

// The Vulkan back end: tk::Vulkan. Needs the Vulkan headers, and opens the loader at run time.

#include "tensorkit/debug/check.hpp"
#include "tensorkit/tensorkit.hpp"
#include "tensorkit/vk/attention.hpp"
#include "tensorkit/vk/catalogue.hpp"
#include "tensorkit/vk/conv.hpp"
#include "tensorkit/vk/device.hpp"
#include "tensorkit/vk/graph.hpp"
#include "tensorkit/vk/index.hpp"
#include "tensorkit/vk/list.hpp"
#include "tensorkit/vk/map.hpp"
#include "tensorkit/vk/matmul.hpp"
#include "tensorkit/vk/reduce.hpp"
#include "tensorkit/vk/row.hpp"
