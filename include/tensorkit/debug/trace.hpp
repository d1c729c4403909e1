#pragma once

// Needs nlohmann/json, and so is not part of tensorkit.hpp.

#include <cstddef>
#include <map>
#include <string>

#include <nlohmann/json.hpp>

#include "tensorkit/debug/profile.hpp"

namespace tensorkit {

/// A profile in the Trace Event format, which Perfetto and chrome://tracing open: a track a device.
inline std::string to_trace(const Profile& profile) {
  nlohmann::json events = nlohmann::json::array();
  std::map<std::string, std::size_t> tracks;
  for (const ProfileEvent& event : profile.events) {
    const auto [track, is_new] = tracks.emplace(event.device, tracks.size() + 1);
    if (is_new) {
      events.push_back({{"ph", "M"},
                        {"name", "thread_name"},
                        {"pid", 1},
                        {"tid", track->second},
                        {"args", {{"name", event.device}}}});
    }
    const ProfileRow alone{.op = {}, .device = {}, .seconds = event.seconds, .bytes = event.bytes};
    events.push_back({{"ph", "X"},
                      {"name", event.op},
                      {"pid", 1},
                      {"tid", track->second},
                      {"ts", event.start * 1e6},
                      {"dur", event.seconds * 1e6},
                      {"args", {{"bytes", event.bytes}, {"GB/s", alone.gigabytes_per_second()}}}});
  }
  return nlohmann::json{{"traceEvents", events}}.dump(-1, ' ', false,
                                                      nlohmann::json::error_handler_t::replace);
}

}  // namespace tensorkit
