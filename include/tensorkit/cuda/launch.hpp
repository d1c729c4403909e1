#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>
#include <type_traits>
#include <unordered_map>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/fault.hpp"
#include "tensorkit/cuda/context.hpp"
#include "tensorkit/cuda/runtime.hpp"

// Putting work on a context's stream.

namespace tensorkit::cuda {

/// Held round any call that queues work: it locks the context and makes its device current.
class Enqueue {
 public:
  explicit Enqueue(Context& context)
      : lock_(context.lock()), device_(context.device()), stream_(context.launch_stream()) {}

  /// The context's stream, or the one that captures a recording.
  cudaStream_t stream() const { return stream_; }

 private:
  Context::Lock lock_;
  CurrentDevice device_;
  cudaStream_t stream_;
};

struct Grid {
  std::int64_t blocks = 1;
  std::int64_t threads = 256;
  std::size_t shared_bytes = 0;  ///< Dynamic, up to the device's opt-in limit.
  /// Every thread calls `await_earlier_kernels` before it touches global memory or returns, so
  /// the kernel may be started while those before it are still running.
  bool starts_early = false;
  int cluster = 1;  ///< Blocks a cluster. Above 1 only for a kernel that `is_built_for_sm90`.
};

/// Returns once the kernels before this one have finished and their writes are visible, and lets
/// the next one start. Each kernel finishes after this wait, so the order is transitive.
TENSORKIT_DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Where kernels `report` bad indices.
inline detail::FaultRecord* fault_record(Context& context) {
  const Context::Lock held = context.lock();
  return reinterpret_cast<detail::FaultRecord*>(context.fault_address());
}

/// One 8-byte store, so that racing reports do not mix.
TENSORKIT_DEVICE void report(detail::FaultRecord* record, detail::Fault fault, std::int32_t value) {
  *reinterpret_cast<volatile std::uint64_t*>(record) =
      std::uint64_t{static_cast<std::uint32_t>(value)} << 32U | static_cast<std::uint32_t>(fault);
}

/// For each kernel that a context has used, `is_built_for_sm90`.
struct LoadedKernels : std::unordered_map<const void*, bool> {};

/// Whether the code that runs on this device has clusters and the wait of `await_earlier_kernels`.
/// Code built for an older one has neither. The first call opens all shared memory to the kernel.
inline bool is_built_for_sm90(Context& context, std::string_view op, const void* kernel) {
  const Context::Lock held = context.lock();
  auto& loaded = context.extension<LoadedKernels>();
  if (const auto known = loaded.find(kernel); known != loaded.end()) return known->second;
  const CurrentDevice current(context.device());
  cudaFuncAttributes attributes{};
  check(op, cudaFuncGetAttributes(&attributes, kernel));
  const std::size_t room = context.properties().sharedMemPerBlockOptin;
  check(op, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 static_cast<int>(room - attributes.sharedSizeBytes)));
  return loaded[kernel] = attributes.ptxVersion >= 90;
}

/// `launch_kernel` without its types: `arguments` points to one pointer a parameter.
TENSORKIT_OUTLINE inline void launch_erased(Context& context, std::string_view op,
                                            const void* kernel, const Grid& grid,
                                            void** arguments) {
  if (grid.blocks > (std::numeric_limits<std::int32_t>::max)()) {
    detail::fail(op, ": ", grid.blocks, " blocks of threads are above the limit of 2^31 - 1");
  }
  const Enqueue enqueue(context);
  const bool waits = is_built_for_sm90(context, op, kernel);
  const bool early = grid.starts_early && waits &&
                     (context.capture() == nullptr || context.capture()->follows_only_kernels());
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (early) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  }
  const cudaLaunchConfig_t config{.gridDim = dim3(static_cast<unsigned>(grid.blocks)),
                                  .blockDim = dim3(static_cast<unsigned>(grid.threads)),
                                  .dynamicSmemBytes = grid.shared_bytes,
                                  .stream = enqueue.stream(),
                                  .attrs = attributes.data(),
                                  .numAttrs = count};
  check(op, cudaLaunchKernelExC(&config, kernel, arguments));
}

/// Queues a kernel, or adds it to the graph being built. A failure names `op`.
template <class... Parameters>
void launch_kernel(Context& context, std::string_view op, void (*kernel)(Parameters...),
                   const Grid& grid, const std::type_identity_t<Parameters>&... arguments) {
  std::array<void*, sizeof...(Parameters)> pointers{const_cast<Parameters*>(&arguments)...};
  launch_erased(context, op, reinterpret_cast<const void*>(kernel), grid, pointers.data());
}

}  // namespace tensorkit::cuda
