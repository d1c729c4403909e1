#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "tensorkit/core/buffer.hpp"
#include "tensorkit/core/context.hpp"
#include "tensorkit/core/shape.hpp"

namespace tensorkit::detail {

/// One allocation from the system. Dropping `memory` frees it.
struct Slab {
  Place place;
  std::size_t bytes = 0;
  std::shared_ptr<const void> memory;
};

/// What small requests share in a GPU's own memory.
inline constexpr std::size_t gpu_slab_bytes = std::size_t{32} << 20U;

/// Cuts slabs into blocks by best fit, and joins free neighbours. Not thread-safe.
class Pool {
 public:
  /// Small requests share slabs of `shared_slab_bytes`; a larger one gets a slab of its own size.
  explicit Pool(std::size_t shared_slab_bytes) : shared_slab_bytes_(shared_slab_bytes) {}

  /// The size of the slab to add when `take(bytes)` finds no room.
  std::size_t slab_bytes_for(std::size_t bytes) const {
    // Under a limit, slabs are small enough that their idle ends waste little of it.
    const std::size_t shared = (std::min)(shared_slab_bytes_, rounded(use_.limit / 32));
    return bytes <= shared / 4 ? rounded(shared) : rounded(bytes);
  }

  void set_limit(std::size_t bytes) { use_.limit = bytes; }
  bool has_room_for(std::size_t slab_bytes) const {
    return use_.reserved + slab_bytes <= use_.limit;
  }

  /// Whether idle slabs should go before one of `bytes` is added. This bounds what is reserved
  /// at about twice the peak use when sizes keep changing.
  bool bloated_by(std::size_t bytes) const {
    return use_.reserved > (std::max)(use_.peak, use_.used + bytes) * 2 + 4 * shared_slab_bytes_;
  }

  TENSORKIT_COLD void add(Slab slab) {
    const std::uint64_t address = slab.place.address;
    use_.reserved += slab.bytes;
    insert_gap(address, slab.bytes);
    slabs_.emplace(address, std::move(slab));
  }

  std::optional<Place> take(std::size_t bytes) {
    bytes = rounded(bytes);
    const auto best = gaps_by_size_.lower_bound({bytes, 0});
    if (best == gaps_by_size_.end()) return std::nullopt;
    const auto [gap_bytes, address] = *best;
    erase_gap(gaps_.find(address));
    if (gap_bytes > bytes) insert_gap(address + bytes, gap_bytes - bytes);
    use_.used += bytes;
    use_.peak = (std::max)(use_.peak, use_.used);
    const Place& slab = slab_around(address).place;
    return slab.advanced(address - slab.address);
  }

  /// Takes back what `take(bytes)` gave.
  TENSORKIT_OUTLINE void give_back(std::uint64_t address, std::size_t bytes) {
    bytes = rounded(bytes);
    use_.used -= bytes;
    const Slab& slab = slab_around(address);
    if (address + bytes < slab.place.address + slab.bytes) {
      if (const auto after = gaps_.find(address + bytes); after != gaps_.end()) {
        bytes += after->second;
        erase_gap(after);
      }
    }
    if (auto before = gaps_.lower_bound(address);
        address > slab.place.address && before != gaps_.begin()) {
      if (--before; before->first + before->second == address) {
        address = before->first;
        bytes += before->second;
        erase_gap(before);
      }
    }
    insert_gap(address, bytes);
  }

  /// Removes each slab that has no block in use, and hands its memory to `drop`.
  template <std::invocable<std::shared_ptr<const void>> Drop>
  void trim(Drop drop) {
    for (auto slab = slabs_.begin(); slab != slabs_.end();) {
      const auto gap = gaps_.find(slab->first);
      if (gap == gaps_.end() || gap->second != slab->second.bytes) {
        ++slab;
        continue;
      }
      use_.reserved -= gap->second;
      erase_gap(gap);
      drop(std::move(slab->second.memory));
      slab = slabs_.erase(slab);
    }
  }

  const MemoryUse& use() const { return use_; }

 private:
  using Gaps = std::map<std::uint64_t, std::size_t>;

  static std::size_t rounded(std::size_t bytes) {
    return round_up((std::max)(bytes, std::size_t{1}), buffer_alignment);
  }

  const Slab& slab_around(std::uint64_t address) const {
    return std::prev(slabs_.upper_bound(address))->second;
  }

  TENSORKIT_OUTLINE void insert_gap(std::uint64_t address, std::size_t bytes) {
    gaps_.emplace(address, bytes);
    gaps_by_size_.emplace(bytes, address);
  }

  TENSORKIT_OUTLINE void erase_gap(Gaps::iterator gap) {
    gaps_by_size_.erase({gap->second, gap->first});
    gaps_.erase(gap);
  }

  std::size_t shared_slab_bytes_;
  std::map<std::uint64_t, Slab> slabs_;
  Gaps gaps_;
  std::set<std::pair<std::size_t, std::uint64_t>> gaps_by_size_;
  MemoryUse use_;
};

}  // namespace tensorkit::detail
