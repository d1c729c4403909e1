#pragma once

#include <cstddef>
#include <iomanip>
#include <sstream>
#include <stdexcept>
#include <string>

std::string joined(const auto&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

inline std::string mebibytes(std::size_t bytes) {
  return joined(std::fixed, std::setprecision(1), static_cast<double>(bytes) / (1 << 20), " MiB");
}

/// Ends the program with this message.
[[noreturn]] void refuse(const auto&... why) { throw std::runtime_error(joined(why...)); }
