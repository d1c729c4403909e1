#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "tensorkit/core/buffer.hpp"
#include "tensorkit/core/error.hpp"
#include "tensorkit/core/launch.hpp"

namespace tensorkit {

/// A device's memory pool, in bytes.
struct MemoryUse {
  std::size_t used = 0;          ///< Held by tensors and graphs now.
  std::size_t peak = 0;          ///< The most that `used` has been.
  std::size_t reserved = 0;      ///< Taken from the system, the free part included.
  std::size_t limit = SIZE_MAX;  ///< On `reserved`.
};

namespace detail {

/// A point in a context's queue. Later points compare greater; 0 has always been reached.
using Ticket = std::uint64_t;

/// The outline of a reduction: `outer * inner` results, each from `length` values. The `inner`
/// results lie side by side in memory.
struct ReduceExtents {
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;
};

/// A launch of a recording, with the earlier steps that it must follow. Steps that no chain of
/// these links joins may overlap.
struct Step {
  Launch launch;
  std::span<const std::uint32_t> after;  ///< Positions in the same list.
};

/// Steps in the form in which a back end replays them. Its maker keeps their buffers alive.
class Executable {
 public:
  virtual ~Executable() = default;
  /// Queues all steps, after everything queued so far and before anything queued later.
  virtual void run() = 0;
};

/// The device's clock at the point of the queue where it was taken.
class Timestamp {
 public:
  virtual ~Timestamp() = default;
  /// Call once the queue has passed both.
  virtual double seconds_since(const Timestamp& earlier) const = 0;
};

/// A device's in-order queue and its memory, as device-neutral code sees them. Thread-safe.
class Context {
 public:
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  virtual ~Context() = default;

  virtual std::string name() const = 0;
  /// Whether this is a CPU: launches finish before they return, and all CPUs share their memory.
  bool is_host() const { return is_host_; }
  virtual std::shared_ptr<Context> share() = 0;

  /// Uninitialised. May be dropped while launches that use it are still queued.
  virtual BufferRef allocate(std::size_t bytes, Memory memory) = 0;
  /// Memory that is not the pool's. `owner` is held until the last launch on it has finished.
  virtual BufferRef borrow(const Place& place, std::size_t bytes,
                           std::shared_ptr<const void> owner) = 0;
  virtual std::size_t largest_allocation() const = 0;
  void require_allocatable(std::size_t bytes) const {
    if (bytes > largest_allocation()) {
      fail("allocate: ", bytes, " bytes is above the limit of ", largest_allocation(),
           " bytes for one tensor on ", name());
    }
  }
  virtual MemoryUse memory_use() const = 0;
  /// Gives the pool's unused memory back to the system.
  virtual void trim() = 0;
  virtual void limit_memory(std::size_t /*bytes*/) { fail("limit_memory: ", name(), " is no GPU"); }
  /// What the driver could still give.
  virtual std::size_t free_memory() const { fail("free_memory: ", name(), " is no GPU"); }

  /// Queues a copy of bytes from operand 0 to operand 1, both contiguous, apart and not empty.
  virtual void copy(const Launch& launch) = 0;

  /// Starts all queued work, and names the point at which it will have finished.
  virtual Ticket flush() = 0;
  virtual bool reached(Ticket ticket) = 0;
  /// Blocks until `ticket` is reached and its writes are visible, then raises any kernel's fault.
  virtual void wait(Ticket ticket) = 0;
  void sync() { wait(flush()); }

  /// `steps` outlive the result, and all their buffers are placed. None of them is `on_host`.
  virtual std::unique_ptr<Executable> compile(std::span<const Step> steps) = 0;
  /// Taken when all work queued so far has finished, before any later work starts.
  virtual std::unique_ptr<Timestamp> timestamp() = 0;

  /// How many of its values one piece of a reduction should cover (see kernels/reduce.hpp).
  virtual std::int64_t reduce_piece(const ReduceExtents& extents) const = 0;
  /// How many rows should share one row of partial column sums (see kernels/row.hpp).
  virtual std::int64_t row_group(std::int64_t rows, std::int64_t width) const = 0;

 protected:
  explicit Context(bool is_host) : is_host_(is_host) {}

 private:
  bool is_host_;
};

inline bool same_device(const Context& a, const Context& b) {
  return &a == &b || (a.is_host() && b.is_host());
}

[[noreturn]] TENSORKIT_COLD inline void refuse_mixing(std::string_view op, const Context& a,
                                                      const Context& b) {
  fail(op, ": operands are on two different devices or queues (", a.name(), " and ", b.name(),
       "); move one with to(device)");
}

inline void require_same_device(std::string_view op, const Context& a, const Context& b) {
  if (!same_device(a, b)) refuse_mixing(op, a, b);
}

inline void require_not_recording(std::string_view op) {
  if (recording()) {
    fail(op, ": the host cannot wait for results while recording; do it after the graph has run");
  }
}

/// Memory for a new tensor.
inline BufferRef allocate(Context& context, std::size_t bytes) {
  if (interceptor != nullptr) [[unlikely]] {
    return interceptor->allocate(context, bytes);
  }
  return context.allocate(bytes, Memory::device);
}

}  // namespace detail
}  // namespace tensorkit
