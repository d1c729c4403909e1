#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "tensorkit/core/context.hpp"
#include "tensorkit/core/fault.hpp"
#include "tensorkit/core/pool.hpp"
#include "tensorkit/gpu/geometry.hpp"

namespace tensorkit::gpu {

using detail::Ticket;

/// What the GPU back ends share: pools whose reuse follows the order of an asynchronous queue,
/// and the record in which kernels report bad indices. Always held by a shared_ptr.
///
/// A device block is reusable as soon as it is dropped, since its next use is queued after its
/// last. Whatever the host can touch or free is retired instead: kept until the queue has passed.
class QueuedContext : public detail::Context, public std::enable_shared_from_this<QueuedContext> {
 public:
  /// Held while a launch is queued. Recursive, so that a whole graph can be built under it.
  using Lock = std::unique_lock<std::recursive_mutex>;
  Lock lock() const { return Lock(mutex_); }

  const Limits& limits() const { return limits_; }

  std::shared_ptr<Context> share() final { return shared_from_this(); }

  detail::BufferRef allocate(std::size_t bytes, detail::Memory memory) final {
    require_allocatable(bytes);
    const Lock held = lock();
    return new_buffer(take(bytes, memory), bytes, detail::Buffer::Origin::owned, memory, nullptr);
  }

  detail::BufferRef borrow(const detail::Place& place, std::size_t bytes,
                           std::shared_ptr<const void> owner) final {
    return new_buffer(place, bytes, detail::Buffer::Origin::borrowed, detail::Memory::device,
                      std::move(owner));
  }

  MemoryUse memory_use() const final {
    const Lock held = lock();
    return device_pool_.use();
  }

  void trim() final {
    const Lock held = lock();
    await(flush());
    collect();
    for (detail::Pool* pool : {&device_pool_, &host_pool_}) pool->trim([](const auto&) {});
  }

  void limit_memory(std::size_t bytes) final {
    const Lock held = lock();
    device_pool_.set_limit(bytes);
  }

  bool reached(Ticket ticket) final {
    const Lock held = lock();
    return completed() >= ticket;
  }

  void wait(Ticket ticket) final {
    await(ticket);
    const Lock held = lock();
    collect();
    if (!faults_) return;
    detail::FaultRecord record;
    std::memcpy(&record, faults_->host, sizeof record);
    if (record.fault == detail::Fault::none) return;
    // Kernels still queued would report again after the record is cleared.
    await(flush());
    std::memset(faults_->host, 0, sizeof record);
    detail::raise_if_set(record);
  }

  std::int64_t reduce_piece(const detail::ReduceExtents& extents) const final {
    return gpu::reduce_piece(limits_, extents);
  }

  std::int64_t row_group(std::int64_t rows, std::int64_t width) const final {
    return gpu::row_group(limits_, rows, width);
  }

  /// Where kernels write a FaultRecord. Call under the lock.
  std::uint64_t fault_address() {
    if (!faults_) {
      faults_ = take(sizeof(detail::FaultRecord), detail::Memory::host);
      std::memset(faults_->host, 0, sizeof(detail::FaultRecord));
    }
    return faults_->address;
  }

  /// Keeps `resource` until all work queued so far has finished.
  void retire(std::shared_ptr<const void> resource) {
    const Lock held = lock();
    retired_.push_back({next_ticket(), std::move(resource)});
  }

 protected:
  explicit QueuedContext(const Limits& limits) : Context(false), limits_(limits) {}

  /// Nothing if the system is out of such memory. Host slabs are mapped and coherent.
  virtual std::optional<detail::Slab> new_slab(std::size_t bytes, detail::Memory memory) = 0;
  /// What the next `flush` will return, or has returned if it would have nothing to start.
  virtual Ticket next_ticket() const = 0;
  /// The latest ticket known to be reached. Does not block. Called under the lock.
  virtual Ticket completed() = 0;
  /// Blocks until a flushed ticket is reached. Called with or without the lock.
  virtual void await(Ticket ticket) = 0;

  /// Frees all memory. For a subclass's destructor, once its queue is idle.
  void release_memory() {
    retired_.clear();
    device_pool_ = host_pool_ = detail::Pool(0);
  }

 private:
  /// Beyond this much unfinished staging, the host waits for the queue and does not pin more.
  static constexpr std::size_t max_retired_host_bytes = std::size_t{1} << 30U;

  struct Retired {
    Ticket ticket = 0;
    std::shared_ptr<const void> resource{};
    std::uint64_t host_address = 0;  // of a block of the host pool, or 0
    std::size_t host_bytes = 0;
  };

  detail::BufferRef new_buffer(const detail::Place& place, std::size_t bytes,
                               detail::Buffer::Origin origin, detail::Memory memory,
                               std::shared_ptr<const void> owner) {
    return detail::BufferRef(new detail::Buffer{.context = share(),
                                                .destroy = &destroy,
                                                .bytes = bytes,
                                                .origin = origin,
                                                .memory = memory,
                                                .place = place,
                                                .owner = std::move(owner)});
  }

  static void destroy(detail::Buffer* dropped) noexcept {
    const std::unique_ptr<detail::Buffer> buffer(dropped);
    auto& self = static_cast<QueuedContext&>(*buffer->context);
    const Lock held = self.lock();
    if (buffer->origin == detail::Buffer::Origin::borrowed) {
      if (buffer->owner) self.retire(std::move(buffer->owner));
    } else if (buffer->memory == detail::Memory::device) {
      self.device_pool_.give_back(buffer->place.address, buffer->bytes);
    } else {
      self.retired_.push_back({self.next_ticket(), nullptr, buffer->place.address, buffer->bytes});
      self.retired_host_bytes_ += buffer->bytes;
    }
  }

  void collect() {
    if (retired_.empty()) return;
    const Ticket passed = completed();
    while (!retired_.empty() && retired_.front().ticket <= passed) {
      // Dropped after the pop, since an owner may hold tensors that retire things in turn.
      const Retired item = std::move(retired_.front());
      retired_.pop_front();
      if (item.host_address != 0) host_pool_.give_back(item.host_address, item.host_bytes);
      retired_host_bytes_ -= item.host_bytes;
    }
  }

  detail::Place take(std::size_t bytes, detail::Memory memory) {
    const bool on_host = memory == detail::Memory::host;
    detail::Pool& pool = on_host ? host_pool_ : device_pool_;
    if (const auto place = pool.take(bytes)) return *place;
    if (!retired_.empty()) {
      const Ticket queued = flush();
      if (retired_host_bytes_ > max_retired_host_bytes) await(queued);
      collect();
      if (const auto place = pool.take(bytes)) return *place;
    }
    if (pool.bloated_by(bytes)) pool.trim([this](auto slab) { retire(std::move(slab)); });
    const auto ask_for = [&](std::size_t slab_bytes) {
      return pool.has_room_for(slab_bytes) ? new_slab(slab_bytes, memory) : std::nullopt;
    };
    std::optional<detail::Slab> slab = ask_for(pool.slab_bytes_for(bytes));
    if (!slab) {
      trim();
      if (const auto place = pool.take(bytes)) return *place;
      slab = ask_for(detail::round_up(bytes + 1, detail::buffer_alignment));
    }
    if (!slab) {
      detail::fail("allocate: ", name(), " is out of ", on_host ? "host-visible " : "",
                   "memory: ", bytes, " bytes wanted, ", pool.use().used, " in use",
                   pool.use().limit == SIZE_MAX ? "" : detail::text(", limit ", pool.use().limit));
    }
    pool.add(std::move(*slab));
    return *pool.take(bytes);  // NOLINT(bugprone-unchecked-optional-access): the slab fits it
  }

  mutable std::recursive_mutex mutex_;
  Limits limits_;
  detail::Pool device_pool_{detail::gpu_slab_bytes};
  detail::Pool host_pool_{std::size_t{8} << 20U};
  std::deque<Retired> retired_;
  std::size_t retired_host_bytes_ = 0;
  std::optional<detail::Place> faults_;
};

}  // namespace tensorkit::gpu
