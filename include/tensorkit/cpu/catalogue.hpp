#pragma once

#include <unistd.h>

#include <climits>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkit/core/catalogue.hpp"
#include "tensorkit/cpu/cpu.hpp"

template <>
struct tensorkit::detail::Catalogue<tensorkit::Cpu> {
  static constexpr std::string_view kind = "cpu";

  static std::vector<DeviceInfo> list() {
    return {{.id = std::string(kind),
             .name = Cpu{}.name(),
             .memory = memory(),
             .features = {text("simd", sizeof(cpu::Packet) * CHAR_BIT)}}};
  }

 private:
  static std::uint64_t memory() {
#ifdef _SC_PHYS_PAGES
    return static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) *
           static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
#else
    return 0;
#endif
  }
};
