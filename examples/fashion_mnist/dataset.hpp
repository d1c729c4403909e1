#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

inline constexpr int image_side = 28;
inline constexpr int pixel_count = image_side * image_side;
inline constexpr int class_count = 10;

struct Dataset {
  std::vector<std::uint8_t> pixels;  ///< `pixel_count` for each image.
  std::vector<std::int32_t> labels;
};

/// Reads the gzipped IDX files of one part, "train" or "t10k". An error names the file and cause.
Dataset read_dataset(const std::filesystem::path& folder, const std::string& part);
