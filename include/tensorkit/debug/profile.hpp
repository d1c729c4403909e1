#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdio>
#include <iosfwd>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/context.hpp"
#include "tensorkit/core/launch.hpp"

namespace tensorkit {

/// One launch, timed on its device's clock.
struct ProfileEvent {
  std::string op;
  std::string device;
  double start = 0;  ///< Seconds since the first launch on that device.
  double seconds = 0;
  std::size_t bytes = 0;  ///< Read and written, each element of each operand counted once.
};

/// All launches of one op on one device.
struct ProfileRow {
  std::string op;
  std::string device;
  std::size_t launches = 0;
  double seconds = 0;
  std::size_t bytes = 0;

  double gigabytes_per_second() const {
    return seconds > 0 ? static_cast<double>(bytes) / seconds * 1e-9 : 0;
  }
};

struct Profile {
  std::vector<ProfileEvent> events;  ///< In the order of the launches.

  /// The most time first.
  TENSORKIT_ON_DEMAND
  std::vector<ProfileRow> by_op() const {
    std::vector<ProfileRow> rows;
    for (const ProfileEvent& event : events) {
      auto row = std::find_if(rows.begin(), rows.end(), [&event](const ProfileRow& other) {
        return other.op == event.op && other.device == event.device;
      });
      if (row == rows.end()) row = rows.insert(row, {event.op, event.device});
      ++row->launches;
      row->seconds += event.seconds;
      row->bytes += event.bytes;
    }
    std::sort(rows.begin(), rows.end(),
              [](const auto& a, const auto& b) { return a.seconds > b.seconds; });
    return rows;
  }

  /// `by_op` as aligned text.
  TENSORKIT_ON_DEMAND
  std::string table() const {
    std::string text =
        "op                       launches    time, us    MB moved      GB/s  device\n";
    for (const ProfileRow& row : by_op()) {
      std::array<char, 160> line{};
      std::snprintf(line.data(), line.size(), "%-24.64s %8zu %11.1f %11.2f %9.1f  ", row.op.c_str(),
                    row.launches, row.seconds * 1e6, static_cast<double>(row.bytes) * 1e-6,
                    row.gigabytes_per_second());
      text += line.data() + row.device + '\n';
    }
    return text;
  }

  template <class Traits>
  friend auto& operator<<(std::basic_ostream<char, Traits>& out, const Profile& profile) {
    return out << profile.table();
  }
};

namespace detail {

/// Runs each launch between two timestamps.
TENSORKIT_ON_DEMAND
class Profiler final : public Interceptor {
 public:
  void launch(const Launch& launch) override {
    std::size_t bytes = 0;
    for (const Operand& operand : launch.operands) bytes += operand.traffic();
    Context& context = *launch.context;
    std::unique_ptr<Timestamp> start = context.timestamp();
    launch.kernel->run(launch);
    timed_.push_back({launch.name, bytes, context.share(), std::move(start), context.timestamp()});
  }

  BufferRef allocate(Context& context, std::size_t bytes) override {
    return context.allocate(bytes, Memory::device);
  }

  bool defers() const override { return false; }

  Profile finish() const {
    Profile profile;
    std::map<const Context*, const Timestamp*> origins;
    for (const Timed& timed : timed_) {
      const auto [origin, first] = origins.emplace(timed.context.get(), timed.start.get());
      if (first) timed.context->sync();
      profile.events.push_back({std::string(timed.name), timed.context->name(),
                                timed.start->seconds_since(*origin->second),
                                timed.end->seconds_since(*timed.start), timed.bytes});
    }
    return profile;
  }

 private:
  struct Timed {
    std::string_view name;
    std::size_t bytes;
    std::shared_ptr<Context> context;
    std::unique_ptr<Timestamp> start;
    std::unique_ptr<Timestamp> end;
  };

  std::vector<Timed> timed_;
};

}  // namespace detail

/// Calls `fn`, times each launch that this thread makes meanwhile, and waits for them. Launches
/// run one at a time, a graph's too, so very short ones take longer than they otherwise would.
template <std::invocable Fn>
Profile profile(Fn&& fn) {
  detail::require_not_recording("profile");
  detail::Profiler<> profiler;
  const detail::InterceptorScope scope(&profiler);
  fn();
  return profiler.finish();
}

}  // namespace tensorkit
