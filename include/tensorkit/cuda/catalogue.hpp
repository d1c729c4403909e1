#pragma once

#include <string_view>
#include <vector>

#include "tensorkit/core/catalogue.hpp"
#include "tensorkit/cuda/device.hpp"

template <>
struct tensorkit::detail::Catalogue<tensorkit::Cuda> {
  static constexpr std::string_view kind = "cuda";

  static std::vector<DeviceInfo> list() {
    std::vector<DeviceInfo> devices;
    for (int index = 0; index < Cuda::count(); ++index) {
      cudaDeviceProp properties{};
      cuda::check("list_devices", cudaGetDeviceProperties(&properties, index));
      devices.push_back({.id = text(kind, ":", index),
                         .name = properties.name,
                         .memory = properties.totalGlobalMem,
                         .is_gpu = true,
                         .features = {text("sm_", properties.major, properties.minor)}});
    }
    return devices;
  }
};
