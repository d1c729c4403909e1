#pragma once

#include <png.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include <tensorkit/core/shape.hpp>

#include "../common/refuse.hpp"

/// `values` are (N, C, H, W), from -1 for black to 1 for white. The images go one below the other.
inline void write_png(const std::filesystem::path& path, const tensorkit::Shape& shape,
                      std::span<const float> values) {
  const std::int64_t channels = shape[1];
  const std::int64_t pixels = shape[2] * shape[3];
  std::vector<std::uint8_t> bytes(values.size());
  for (std::int64_t i = 0; i < shape.count(); ++i) {
    const std::int64_t plane = i / pixels;
    const std::int64_t pixel = plane / channels * pixels + i % pixels;
    bytes[pixel * channels + plane % channels] =
        std::lround(std::clamp(values[i] / 2 + 0.5F, 0.0F, 1.0F) * 255);
  }
  constexpr std::array<png_uint_32, 4> formats{PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB,
                                               PNG_FORMAT_RGBA};
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.width = shape[3];
  image.height = shape[0] * shape[2];
  image.format = formats.at(channels - 1);
  if (png_image_write_to_file(&image, path.c_str(), 0, bytes.data(), 0, nullptr) == 0) {
    refuse(path.string(), ": cannot write it: ", image.message);
  }
}
