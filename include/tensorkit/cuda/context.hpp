#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "tensorkit/cuda/capture.hpp"
#include "tensorkit/cuda/runtime.hpp"
#include "tensorkit/gpu/queued_context.hpp"

namespace tensorkit::cuda {

/// One stream of one device, with its memory pools. A ticket is an event on the stream.
class Context final : public gpu::QueuedContext {
 public:
  /// With no stream to borrow it makes one, which keeps order with the legacy default stream.
  Context(int device, std::optional<cudaStream_t> borrowed)
      : QueuedContext(limits_of(device)), device_(device) {
    const CurrentDevice current(device);
    check("Cuda", cudaGetDeviceProperties(&properties_, device));
    if (!borrowed) own_stream_ = new_stream(cudaStreamDefault);
    stream_ = borrowed.value_or(own_stream_.get());
  }

  ~Context() override {
    const CurrentDevice current(device_);
    if (cudaStreamSynchronize(stream_) != cudaSuccess) cudaGetLastError();
    extensions_.clear();
    release_memory();
  }

  int device() const { return device_; }
  const cudaDeviceProp& properties() const { return properties_; }
  /// The queue. Launches go through an `Enqueue` (cuda/launch.hpp), which a recording redirects.
  cudaStream_t stream() const { return stream_; }
  /// The graph being built, if any. Call under the lock.
  const Capture* capture() const { return capture_; }
  /// Where launches go now. Call under the lock.
  cudaStream_t launch_stream() const { return capture_ != nullptr ? capture_->stream() : stream_; }

  /// This context's one T, such as a library's handle, made on first use and destroyed once the
  /// queue is idle. It must hold no buffer, since buffers hold the context. Call under the lock.
  template <std::default_initializable T>
  T& extension() {
    static char key = 0;
    std::shared_ptr<void>& held = extensions_[&key];
    if (!held) held = std::make_shared<T>();
    return *static_cast<T*>(held.get());
  }

  std::string name() const override {
    return detail::text("cuda:", device_, " ", static_cast<const char*>(properties_.name));
  }

  std::size_t largest_allocation() const override { return properties_.totalGlobalMem; }

  std::size_t free_memory() const override {
    const CurrentDevice current(device_);
    std::size_t free = 0;
    std::size_t total = 0;
    check("free_memory", cudaMemGetInfo(&free, &total));
    return free;
  }

  /// Defined in cuda/copy.hpp.
  inline void copy(const detail::Launch& launch) override;

  /// Always marks a new point, since the host program may have put work on the stream too.
  detail::Ticket flush() override {
    const Lock held = lock();
    const CurrentDevice current(device_);
    if (spare_events_.empty()) completed();
    if (spare_events_.empty()) spare_events_.push_back(new_event(cudaEventDisableTiming));
    check("sync", cudaEventRecord(spare_events_.back().get(), stream_));
    pending_.push_back(std::move(spare_events_.back()));
    spare_events_.pop_back();
    return passed_ + pending_.size();
  }

  std::unique_ptr<detail::Executable> compile(std::span<const detail::Step> steps) override {
    const Lock held = lock();
    const CurrentDevice current(device_);
    Capture capture;
    const auto stop = [](Context* self) { self->capture_ = nullptr; };
    const std::unique_ptr<Context, decltype(stop)> redirected(this, stop);
    capture_ = &capture;
    for (const detail::Step& step : steps) {
      capture.begin_step(step.after);
      step.launch.kernel->run(step.launch);
      capture.end_step();
    }
    return std::make_unique<Replay>(std::static_pointer_cast<Context>(share()), capture.finish());
  }

  std::unique_ptr<detail::Timestamp> timestamp() override {
    const Lock held = lock();
    const CurrentDevice current(device_);
    return std::make_unique<TimedEvent>(stream_);
  }

 private:
  class Replay final : public detail::Executable {
   public:
    Replay(std::shared_ptr<Context> context, GraphExec graph)
        : context_(std::move(context)), graph_(std::move(graph)) {}

    void run() override {
      const Lock held = context_->lock();
      const CurrentDevice current(context_->device_);
      check("run", cudaGraphLaunch(graph_.get(), context_->stream_));
    }

   private:
    std::shared_ptr<Context> context_;
    GraphExec graph_;  // CUDA defers its destruction while it runs.
  };

  class TimedEvent final : public detail::Timestamp {
   public:
    explicit TimedEvent(cudaStream_t stream) : event_(new_event(cudaEventDefault)) {
      check("timestamp", cudaEventRecord(event_.get(), stream));
    }

    double seconds_since(const Timestamp& earlier) const override {
      const Event& start = static_cast<const TimedEvent&>(earlier).event_;
      float milliseconds = 0;
      check("timestamp", cudaEventElapsedTime(&milliseconds, start.get(), event_.get()));
      return milliseconds * 1e-3;
    }

   private:
    Event event_;
  };

  static gpu::Limits limits_of(int device) {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status != cudaSuccess) {
      cudaGetLastError();
      detail::fail("Cuda: no CUDA device can be used: ", cudaGetErrorString(status));
    }
    if (device < 0 || device >= count) {
      detail::fail("Cuda: there is no CUDA device ", device, "; this machine has ", count);
    }
    return {.max_group = device_attribute(device, cudaDevAttrMaxThreadsPerBlock),
            .resident_threads = std::int64_t{1} *
                                device_attribute(device, cudaDevAttrMultiProcessorCount) *
                                device_attribute(device, cudaDevAttrMaxThreadsPerMultiProcessor),
            .reduce_waves = 1};
  }

  std::optional<detail::Slab> new_slab(std::size_t bytes, detail::Memory memory) override {
    const CurrentDevice current(device_);
    const bool on_host = memory == detail::Memory::host;
    void* pointer = nullptr;
    const cudaError_t status =
        on_host ? cudaHostAlloc(&pointer, bytes, cudaHostAllocMapped) : cudaMalloc(&pointer, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      return std::nullopt;
    }
    check("allocate", status);
    // With unified addressing, kernels see mapped memory at the host's address.
    const detail::Place place{.address = reinterpret_cast<std::uintptr_t>(pointer),
                              .host = on_host ? static_cast<std::byte*>(pointer) : nullptr};
    const auto release = [on_host, device = device_](void* slab) {
      const CurrentDevice owner(device);
      on_host ? Destroyer<cudaFreeHost>{}(slab) : Destroyer<cudaFree>{}(slab);
    };
    return detail::Slab{place, bytes, std::shared_ptr<void>(pointer, release)};
  }

  detail::Ticket next_ticket() const override { return passed_ + pending_.size() + 1; }

  detail::Ticket completed() override {
    while (!pending_.empty()) {
      const cudaError_t status = cudaEventQuery(pending_.front().get());
      if (status == cudaErrorNotReady) break;
      check("sync", status);
      spare_events_.push_back(std::move(pending_.front()));
      pending_.pop_front();
      ++passed_;
    }
    return passed_;
  }

  void await(detail::Ticket ticket) override {
    Lock held = lock();
    if (ticket <= passed_) return;
    // Events live as long as the context. If this one is reused meanwhile, the wait is just longer.
    cudaEvent_t event = pending_[ticket - passed_ - 1].get();
    held.unlock();
    check("sync", cudaEventSynchronize(event));
  }

  int device_;
  cudaDeviceProp properties_{};
  Stream own_stream_;
  cudaStream_t stream_ = nullptr;
  const Capture* capture_ = nullptr;
  detail::Ticket passed_ = 0;
  std::deque<Event> pending_;  // of the tickets after `passed_`
  std::vector<Event> spare_events_;
  std::unordered_map<const void*, std::shared_ptr<void>> extensions_;
};

}  // namespace tensorkit::cuda
