#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#ifdef __linux__
#include <sched.h>
#endif

#include "tensorkit/core/device.hpp"
#include "tensorkit/cpu/attention.hpp"
#include "tensorkit/cpu/context.hpp"
#include "tensorkit/cpu/conv.hpp"
#include "tensorkit/cpu/gather.hpp"
#include "tensorkit/cpu/list.hpp"
#include "tensorkit/cpu/map.hpp"
#include "tensorkit/cpu/matmul.hpp"
#include "tensorkit/cpu/reduce.hpp"
#include "tensorkit/cpu/row.hpp"
#include "tensorkit/cpu/scatter.hpp"

namespace tensorkit {
namespace cpu {

inline constexpr int max_threads = 1024;

/// The cores that this process may run on.
inline int available_cores() {
#ifdef CPU_COUNT
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    return CPU_COUNT(&allowed);
  }
#endif
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, max_threads);
}

TENSORKIT_COLD inline Context& context_with(int threads) {
  if (threads < 1 || threads > max_threads) {
    detail::fail("Cpu: ", threads, " threads is outside the range of 1 to ", max_threads);
  }
  static std::mutex mutex;
  static auto& contexts = *new std::map<int, Context>;
  const std::lock_guard held(mutex);
  return contexts.try_emplace(threads, threads).first->second;
}

}  // namespace cpu

/// The host processor. All its handles share one memory, so their tensors mix freely; an op runs
/// with the threads of its first tensor. Small ops stay on the calling thread.
class Cpu : public DeviceHandle {
 public:
  using Context = cpu::Context;
  static constexpr bool is_host = true;
  static constexpr bool has_pointers = true;

  using DeviceHandle::DeviceHandle;

  /// With every core that the process may use.
  Cpu() : DeviceHandle(default_context().share()) {}
  explicit Cpu(std::integral auto threads)
      : DeviceHandle(cpu::context_with(static_cast<int>(threads)).share()) {}

  int threads() const { return static_cast<Context&>(context()).threads(); }

 private:
  static Context& default_context() {
    static Context& context = cpu::context_with(cpu::available_cores());
    return context;
  }
};

}  // namespace tensorkit
