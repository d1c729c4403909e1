#pragma once

#include <cuda_runtime.h>

#include <memory>
#include <string_view>
#include <type_traits>

#include "tensorkit/core/error.hpp"

// The CUDA runtime's errors and handles, in C++ form.

namespace tensorkit::cuda {

/// Raises a failed call as an error of `op`, and clears it so that no later call is blamed.
inline void check(std::string_view op, cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  detail::fail(op, ": CUDA reports ", cudaGetErrorName(status), ": ", cudaGetErrorString(status));
}

/// Ignores failure: at process exit the runtime may have gone first, and taken the object along.
template <auto Destroy>
struct Destroyer {
  template <class T>
  void operator()(T* handle) const {
    if (Destroy(handle) != cudaSuccess) cudaGetLastError();
  }
};

template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

inline Stream new_stream(unsigned flags) {
  cudaStream_t stream = nullptr;
  check("Cuda", cudaStreamCreateWithFlags(&stream, flags));
  return Stream(stream);
}

inline Event new_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check("Cuda", cudaEventCreateWithFlags(&event, flags));
  return Event(event);
}

inline int device_attribute(int device, cudaDeviceAttr attribute) {
  int value = 0;
  check("Cuda", cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

/// 0 where there is no driver.
inline int device_count() noexcept {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

/// Makes a device the calling thread's current one for a while. If that fails, so does the next
/// call, which can name its op.
class CurrentDevice {
 public:
  explicit CurrentDevice(int device) noexcept
      : switched_(cudaGetDevice(&before_) == cudaSuccess && before_ != device &&
                  cudaSetDevice(device) == cudaSuccess) {}
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice() {
    if (switched_) cudaSetDevice(before_);
  }

 private:
  int before_ = 0;
  bool switched_;
};

}  // namespace tensorkit::cuda
