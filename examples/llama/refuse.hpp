#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

std::string joined(const auto&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

/// Ends the program with this message.
[[noreturn]] void refuse(const auto&... why) { throw std::runtime_error(joined(why...)); }
