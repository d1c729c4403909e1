#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tensorkit/core/device.hpp"

namespace tensorkit {

/// A device that can be opened.
struct DeviceInfo {
  std::string id;            ///< What `with_device` takes: "cpu", "cuda:0", "vulkan:1".
  std::string name;          ///< The maker's.
  std::uint64_t memory = 0;  ///< In bytes; 0 if the system does not say.
  bool is_gpu = false;       ///< Not the CPU, nor a driver that runs on it.
  std::vector<std::string> features;
};

namespace detail {

/// A back end's devices: `kind`, with which their ids start, and `list()`, which opens none.
template <Device D>
struct Catalogue;

}  // namespace detail
}  // namespace tensorkit
