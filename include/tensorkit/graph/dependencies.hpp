#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <vector>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/launch.hpp"

namespace tensorkit::detail {

/// Works out which earlier launches each launch must follow, from the addresses that they read and
/// write. Going by address also covers temporaries that the plan put in the same place.
TENSORKIT_ON_DEMAND
class DependencyTracker {
 public:
  /// Takes the next launch, and returns the positions of those before it that conflict with it.
  std::vector<std::uint32_t> add(const Launch& launch) {
    std::vector<std::uint32_t> after;
    for (const Operand& operand : launch.operands) {
      if (operand.buffer == nullptr) continue;
      const Interval addresses = operand.addresses();
      const auto first = cut(addresses.begin);
      const auto last = cut(addresses.end);
      for (auto range = first; range != last; ++range) {
        Use& use = range->second;
        if (operand.writes()) after.insert(after.end(), use.readers.begin(), use.readers.end());
        if (use.writer) after.push_back(*use.writer);
        if (!operand.writes()) use.readers.push_back(next_);
      }
      if (operand.writes() && first != last) {
        ranges_.erase(std::next(first), last);
        first->second = {next_, {}};
      }
    }
    std::sort(after.begin(), after.end());
    after.erase(std::unique(after.begin(), after.end()), after.end());
    std::erase(after, next_++);
    return after;
  }

 private:
  struct Use {
    std::optional<std::uint32_t> writer;
    std::vector<std::uint32_t> readers;  // since that write
  };
  /// Each entry covers the addresses from its key up to the next.
  using Ranges = std::map<std::int64_t, Use>;

  /// Makes a range start at `address`.
  Ranges::iterator cut(std::int64_t address) {
    const auto next = ranges_.lower_bound(address);
    if (next != ranges_.end() && next->first == address) return next;
    return ranges_.emplace_hint(next, address,
                                next == ranges_.begin() ? Use{} : std::prev(next)->second);
  }

  Ranges ranges_;
  std::uint32_t next_ = 0;
};

}  // namespace tensorkit::detail
