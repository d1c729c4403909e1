#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <utility>
#include <vector>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/context.hpp"
#include "tensorkit/core/dry_run.hpp"
#include "tensorkit/graph/plan.hpp"

namespace tensorkit {
namespace detail {

/// A graph, as its arena sees it.
class ArenaTenant {
 public:
  virtual ~ArenaTenant() = default;
  /// Moves into the arena's present chunks. Called under the arena's lock.
  virtual void move_in() = 0;
};

TENSORKIT_ON_DEMAND
class ArenaState {
 public:
  /// Held while a tenant queues a run or moves, so that two runs never interleave.
  std::recursive_mutex& mutex() { return mutex_; }

  /// Grows the chunks to fit `plan`, and moves the tenants if any has grown.
  void reserve(Context& context, const Plan& plan) {
    // All is allocated before anything changes, in case memory runs out.
    std::vector<std::pair<Key, BufferRef>> grown;
    for (std::size_t index = 0; index < plan.chunks.size(); ++index) {
      const PlannedChunk& wanted = plan.chunks[index];
      const auto held = chunks_.find(key(context, plan, index));
      if (held != chunks_.end() && held->second->bytes >= wanted.bytes) continue;
      const Memory memory = wanted.tier == Tier::fast ? Memory::device : Memory::host;
      grown.emplace_back(key(context, plan, index), allocate_placed(context, wanted.bytes, memory));
    }
    if (grown.empty()) return;
    for (auto& [place, chunk] : grown) chunks_[place] = std::move(chunk);
    std::erase_if(tenants_, [](const auto& tenant) { return tenant.expired(); });
    for (const auto& weak : tenants_) {
      if (const std::shared_ptr tenant = weak.lock()) tenant->move_in();
    }
  }

  void add(std::weak_ptr<ArenaTenant> tenant) { tenants_.push_back(std::move(tenant)); }

  const BufferRef& chunk(const Context& context, const Plan& plan, std::size_t index) const {
    return chunks_.at(key(context, plan, index));
  }

  std::size_t bytes() const {
    std::size_t total = 0;
    for (const auto& [place, chunk] : chunks_) total += chunk->bytes;
    return total;
  }

 private:
  /// A device (null for the CPU), a tier, and a position within that tier.
  using Key = std::tuple<const Context*, Tier, std::size_t>;

  static Key key(const Context& context, const Plan& plan, std::size_t index) {
    const Tier tier = plan.chunks[index].tier;
    std::size_t position = 0;
    while (position < index && plan.chunks[index - position - 1].tier == tier) ++position;
    return {context.is_host() ? nullptr : &context, tier, position};
  }

  std::recursive_mutex mutex_;
  std::map<Key, BufferRef> chunks_;
  std::vector<std::weak_ptr<ArenaTenant>> tenants_;
};

}  // namespace detail

/// The memory of graphs' temporaries. Graphs recorded with one Arena share it: it is as large as
/// the most that one of them needs, and their runs take turns. Copies are the same arena.
class Arena {
 public:
  /// Over all devices and tiers.
  TENSORKIT_ON_DEMAND
  std::size_t bytes() const {
    const std::lock_guard held(state_->mutex());
    return state_->bytes();
  }

  detail::ArenaState<>& state() const { return *state_; }

 private:
  std::shared_ptr<detail::ArenaState<>> state_ = std::make_shared<detail::ArenaState<>>();
};

}  // namespace tensorkit
