#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace tensorkit::vulkan {

/// The SPIR-V of one file in shaders/, as scripts/embed_shaders.py writes it into vk/spirv/.
struct Shader {
  std::string_view name;
  /// Compiled as it stands.
  std::span<const std::uint32_t> plain;
  /// Compiled with NARROW_STORAGE defined, for devices with 8- and 16-bit storage. The same array
  /// as `plain` where that changes nothing.
  std::span<const std::uint32_t> narrow;
};

}  // namespace tensorkit::vulkan
