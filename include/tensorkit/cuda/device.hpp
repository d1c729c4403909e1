#pragma once

#include <concepts>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "tensorkit/core/device.hpp"
#include "tensorkit/cuda/context.hpp"
#include "tensorkit/cuda/copy.hpp"

namespace tensorkit {

/// An NVIDIA GPU. Ops are queued on one stream and return at once.
class Cuda : public DeviceHandle {
 public:
  using Context = cuda::Context;
  static constexpr bool is_host = false;
  static constexpr bool has_pointers = true;

  /// The device with the most multiprocessors.
  Cuda() : Cuda(best_index()) {}
  /// Handles made from one index share a stream and a pool, so their tensors mix.
  template <std::integral Index>
  explicit Cuda(Index index) : DeviceHandle(shared_context(static_cast<int>(index))) {}
  /// Queues on the host program's stream, which must outlive this handle and its tensors.
  Cuda(int index, cudaStream_t stream) : DeviceHandle(std::make_shared<Context>(index, stream)) {}
  explicit Cuda(std::shared_ptr<detail::Context> context) : DeviceHandle(std::move(context)) {}

  /// How many devices there are: 0 without a driver.
  static int count() noexcept { return cuda::device_count(); }

  int index() const { return static_cast<const Context&>(context()).device(); }
  /// Work that the host program puts here keeps its order with tensorkit's.
  cudaStream_t stream() const { return static_cast<const Context&>(context()).stream(); }

 private:
  static int best_index() {
    const auto size = [](int device) {
      return cuda::device_attribute(device, cudaDevAttrMultiProcessorCount);
    };
    int best = 0;
    for (int device = 1; device < count(); ++device) {
      if (size(device) > size(best)) best = device;
    }
    return best;
  }

  static std::shared_ptr<Context> shared_context(int index) {
    static std::mutex mutex;
    static std::map<int, std::weak_ptr<Context>> live;
    const std::lock_guard held(mutex);
    std::shared_ptr<Context> context = live[index].lock();
    if (!context) live[index] = context = std::make_shared<Context>(index, std::nullopt);
    return context;
  }
};

}  // namespace tensorkit
