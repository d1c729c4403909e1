#pragma once

#include <cstddef>

#include "tensorkit/core/context.hpp"
#include "tensorkit/core/launch.hpp"

namespace tensorkit::detail {

/// Drops a thread's launches, and gives it buffers with no memory behind them. A recorder may stand
/// in front of it. See graph/footprint.hpp.
class DryRun : public Interceptor {
 public:
  virtual BufferRef pretend(Context& context, std::size_t bytes, Memory memory) = 0;

  void launch(const Launch& /*launch*/) final {}
  BufferRef allocate(Context& context, std::size_t bytes) final {
    return pretend(context, bytes, Memory::device);
  }
  bool defers() const final { return true; }

 protected:
  ~DryRun() = default;
};

inline thread_local DryRun* dry_run = nullptr;

/// Memory that has its place at once, even in a recording: staging, and what a graph keeps.
inline BufferRef allocate_placed(Context& context, std::size_t bytes, Memory memory) {
  return dry_run != nullptr ? dry_run->pretend(context, bytes, memory)
                            : context.allocate(bytes, memory);
}

}  // namespace tensorkit::detail
