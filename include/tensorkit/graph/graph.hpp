#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <utility>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/device.hpp"
#include "tensorkit/core/function_ref.hpp"
#include "tensorkit/graph/recording.hpp"
#include "tensorkit/graph/replay.hpp"

namespace tensorkit {

/// Recorded launches, ready to be run any number of times. It keeps every tensor that they touch
/// alive. Copies are the same graph.
class Graph {
 public:
  /// Holds nothing until a recording is assigned to it.
  Graph() = default;
  Graph(std::shared_ptr<detail::Replay<>> replay, DeviceHandle device)
      : device_(std::move(device)), replay_(std::move(replay)) {}

  /// Queues the launches, and allocates nothing. It waits only where data leaves or enters a GPU
  /// through `to`. Inside a recording, the launches become part of that one.
  TENSORKIT_ON_DEMAND
  void run() const { replay().run(); }

  /// Where the temporaries are: on the device that was recorded, or on another that it reached.
  TENSORKIT_ON_DEMAND
  const Plan& plan() const { return plan(device_); }
  TENSORKIT_ON_DEMAND
  const Plan& plan(const DeviceHandle& device) const {
    const detail::Replay<>& recorded = replay();
    return recorded.plan(device.context());
  }

  TENSORKIT_ON_DEMAND
  std::size_t launch_count() const { return replay().launch_count(); }

  detail::Replay<>& replay() const {
    if (!replay_) detail::fail("graph: used before a recording was assigned to it");
    return *replay_;
  }

 private:
  DeviceHandle device_{nullptr};
  std::shared_ptr<detail::Replay<>> replay_;
};

namespace detail {

TENSORKIT_ON_DEMAND
Recording capture(FunctionRef<void()> fn) {
  if (recording() && interceptor != dry_run)
    fail("record: this thread is recording already; a recorded graph may be run here");
  Recorder<> recorder;
  const InterceptorScope scope(&recorder);
  fn();
  return std::move(recorder).finish();
}

}  // namespace detail

/// Calls `fn` once, and keeps the launches that this thread makes meanwhile, running none.
///
/// Host scalars and values are frozen; tensors are read afresh in each run. Tensors that are made
/// and dropped inside are temporaries, which share planned memory. Those that are made inside and
/// kept get memory of their own, and hold nothing until the first run. Reads to the host throw.
template <Device D, std::invocable Fn>
Graph record(const D& device, Fn&& fn, const RecordOptions& options = {}) {
  return {detail::Replay<>::make(detail::capture([&fn] { fn(); }), options), device};
}

}  // namespace tensorkit
