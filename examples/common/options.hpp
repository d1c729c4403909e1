#pragma once

#include <algorithm>
#include <cstddef>
#include <string>

#include <CLI/CLI.hpp>

/// The last transform of every integer option. It drops leading zeros, which CLI11 takes for octal.
inline std::string decimal(std::string text) {
  const std::size_t at = std::min(text.find_first_of("0123456789"), text.size());
  while (text[at] == '0' && text[at + 1] >= '0' && text[at + 1] <= '9') text.erase(at, 1);
  return text;
}

inline void add_device_option(CLI::App& app, std::string& device) {
  app.add_option("--device", device, "auto takes CUDA, else a Vulkan GPU, else the CPU")
      ->check(CLI::IsMember({"auto", "cpu", "cuda", "vulkan"}))
      ->capture_default_str();
}
