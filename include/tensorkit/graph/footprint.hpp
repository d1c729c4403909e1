#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/device.hpp"
#include "tensorkit/core/dry_run.hpp"
#include "tensorkit/core/pool.hpp"

namespace tensorkit {
namespace detail {

/// One device's memory in a dry run: a pool like its own, over slabs that are only addresses.
TENSORKIT_ON_DEMAND
struct Account {
  explicit Account(Context& device) : context(device.share()) {
    pool.set_limit(device.memory_use().limit);
  }

  Place take(std::size_t bytes) {
    has_oversized = has_oversized || bytes > context->largest_allocation();
    if (const auto place = pool.take(bytes)) return *place;
    const std::size_t slab_bytes = pool.slab_bytes_for(bytes);
    pool.add({new_addresses(slab_bytes), slab_bytes, nullptr});
    return *pool.take(bytes);
  }

  Place new_addresses(std::size_t bytes) {
    return {std::exchange(next_address, next_address + round_up(bytes, buffer_alignment))};
  }

  std::shared_ptr<Context> context;
  Pool pool{context->is_host() ? 0 : gpu_slab_bytes};
  std::uint64_t next_address = std::uint64_t{1} << 62U;  // Above all real ones.
  std::set<Buffer*> buffers;
  bool has_oversized = false;
};

TENSORKIT_ON_DEMAND
class Ledger;

}  // namespace detail

/// The memory that some code takes from devices whose pools are empty.
class Footprint {
 public:
  /// `peak` and `reserved` are what `device.memory()` would give after that code.
  TENSORKIT_ON_DEMAND
  MemoryUse on(const DeviceHandle& device) const {
    const auto account = find(device.context());
    return account != nullptr ? account->pool.use() : MemoryUse{};
  }

  /// Whether the device would reserve at most `bytes`, and allow each tensor's size.
  TENSORKIT_ON_DEMAND
  bool fits(const DeviceHandle& device, std::size_t bytes) const {
    const auto account = find(device.context());
    return account == nullptr || (!account->has_oversized && on(device).reserved <= bytes);
  }

 private:
  template <class>
  friend class detail::Ledger;

  TENSORKIT_ON_DEMAND
  std::shared_ptr<detail::Account<>> find(const detail::Context& context) const {
    for (const auto& account : accounts_) {
      if (same_device(*account->context, context)) return account;
    }
    return nullptr;
  }

  std::vector<std::shared_ptr<detail::Account<>>> accounts_;
};

namespace detail {

/// Makes this thread's work a dry run for as long as it lives, and counts its memory.
template <class>
class Ledger final : public DryRun {
 public:
  Ledger() { dry_run = this; }
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;

  /// Tensors that escaped refuse to be used.
  ~Ledger() {
    dry_run = nullptr;
    for (const auto& account : footprint_.accounts_) {
      for (Buffer* buffer : account->buffers) buffer->origin = Buffer::Origin::abandoned;
    }
  }

  BufferRef pretend(Context& context, std::size_t bytes, Memory memory) override {
    std::shared_ptr account = footprint_.find(context);
    if (!account) account = footprint_.accounts_.emplace_back(std::make_shared<Account<>>(context));
    BufferRef buffer(new Buffer{
        .context = context.share(),
        .destroy = &destroy,
        .bytes = bytes,
        .origin = Buffer::Origin::borrowed,
        .memory = memory,
        .place = memory == Memory::device ? account->take(bytes) : account->new_addresses(bytes),
        .owner = account});
    account->buffers.insert(buffer.get());
    return buffer;
  }

  Footprint finish() const {
    for (const auto& account : footprint_.accounts_) {
      if (account->buffers.empty()) continue;
      fail("footprint: a tensor or graph that was made inside outlives it, and has no memory");
    }
    return footprint_;
  }

 private:
  static void destroy(Buffer* dropped) noexcept {
    const std::unique_ptr<Buffer> buffer(dropped);
    auto& account = *static_cast<Account<>*>(const_cast<void*>(buffer->owner.get()));
    if (buffer->memory == Memory::device)
      account.pool.give_back(buffer->place.address, buffer->bytes);
    account.buffers.erase(dropped);
  }

  Footprint footprint_;
  InterceptorScope scope_{this};
};

}  // namespace detail

/// Calls `fn` as a dry run, which takes no device memory, loads no weights and runs no launch.
/// `fn` may make tensors, optimizers and recordings, and must drop them all. Recordings are
/// planned, each in an arena of its own. Reads to the host throw.
template <std::invocable Fn>
Footprint footprint(Fn&& fn) {
  if (detail::recording()) detail::fail("footprint: this thread is in a recording or a dry run");
  detail::Ledger<> ledger;
  fn();
  return ledger.finish();
}

}  // namespace tensorkit
