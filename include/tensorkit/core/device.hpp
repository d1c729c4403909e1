#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "tensorkit/core/context.hpp"

namespace tensorkit {

/// What all devices have in common: a cheap, shareable handle to a queue and a memory pool.
class DeviceHandle {
 public:
  explicit DeviceHandle(std::shared_ptr<detail::Context> context) : context_(std::move(context)) {}

  /// Waits for all work queued so far, and throws if a kernel met a bad index.
  void sync() const {
    detail::require_not_recording("sync");
    context_->sync();
  }

  std::string name() const { return context_->name(); }
  MemoryUse memory() const { return context_->memory_use(); }
  /// Gives the pool's unused memory back to the system.
  void trim() const { context_->trim(); }
  /// From now on, a GPU's pool is out of memory where it would reserve more than this.
  void limit_memory(std::size_t bytes) const { context_->limit_memory(bytes); }
  /// The bytes of a GPU's own memory that its driver could still give, to any program.
  std::size_t free_memory() const { return context_->free_memory(); }

  detail::Context& context() const { return *context_; }

  /// Whether tensors of the two may meet in one op.
  friend bool operator==(const DeviceHandle& a, const DeviceHandle& b) {
    return same_device(*a.context_, *b.context_);
  }

 private:
  std::shared_ptr<detail::Context> context_;
};

/// A back end's handle. Its `Context` has an `execute(context, Family{}, launch)` overload, found
/// by argument-dependent lookup, for each family in kernels/.
template <class D>
concept Device = std::derived_from<D, DeviceHandle> &&
                 std::constructible_from<D, std::shared_ptr<detail::Context>> && requires {
                   typename D::Context;
                   { D::is_host } -> std::convertible_to<bool>;
                   {
                     D::has_pointers
                   } -> std::convertible_to<bool>;  // C++ pointers reach its memory
                 };

}  // namespace tensorkit
