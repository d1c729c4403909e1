#pragma once

#include <array>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <random>
#include <span>
#include <system_error>
#include <vector>
#include <vulkan/vulkan_raii.hpp>

#include "tensorkit/core/error.hpp"

// A pipeline cache on disk: a checksum, then the driver's bytes. Drivers trust what they are given,
// so nothing reaches one unless that same driver wrote it and it is whole.

namespace tensorkit::vulkan {

/// FNV-1a over the identity of the driver and device, and then `data`.
inline std::uint64_t cache_checksum(const vk::PhysicalDeviceProperties& device,
                                    std::span<const std::uint8_t> data) {
  std::uint64_t hash = 0xCBF29CE484222325U;
  const auto mix = [&hash](const auto& values) {
    for (const auto value : values) hash = (hash ^ value) * 0x100000001B3U;
  };
  mix(std::array{device.vendorID, device.deviceID, device.driverVersion});
  mix(device.pipelineCacheUUID);
  mix(data);
  return hash;
}

/// Empty if the file is missing, damaged or another device's.
inline std::vector<std::uint8_t> read_cache_file(const std::filesystem::path& path,
                                                 const vk::PhysicalDeviceProperties& device) {
  constexpr std::uintmax_t max_bytes = std::uintmax_t{1} << 30U;
  std::uint64_t checksum = 0;
  std::error_code error;
  const std::uintmax_t bytes = std::filesystem::file_size(path, error);
  if (error || bytes <= sizeof checksum || bytes > max_bytes) return {};
  std::vector<std::uint8_t> data(bytes - sizeof checksum);
  std::ifstream file(path, std::ios::binary);
  file.read(reinterpret_cast<char*>(&checksum), sizeof checksum);
  file.read(reinterpret_cast<char*>(data.data()), std::ssize(data));
  if (!file || checksum != cache_checksum(device, data)) return {};
  return data;
}

/// Replaces the file in one step, so that a reader sees the old one or the new.
inline std::error_code write_cache_file(const std::filesystem::path& path,
                                        const vk::PhysicalDeviceProperties& device,
                                        std::span<const std::uint8_t> data) {
  std::filesystem::path draft = path;
  draft += detail::text(".", std::random_device{}(), ".part");
  const std::uint64_t checksum = cache_checksum(device, data);
  errno = EIO;
  std::ofstream file(draft, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&checksum), sizeof checksum);
  file.write(reinterpret_cast<const char*>(data.data()), std::ssize(data));
  file.close();
  std::error_code error(file ? 0 : errno, std::generic_category());
  if (!error) std::filesystem::rename(draft, path, error);
  if (std::error_code ignored; error) std::filesystem::remove(draft, ignored);
  return error;
}

}  // namespace tensorkit::vulkan
