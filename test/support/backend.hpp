#pragma once

// All that a conformance test needs. TENSORKIT_TEST_CPU, _VULKAN or _CUDA picks the back end.
//
//   namespace softmax_test {  // One namespace a file: the build compiles several files as one.
//   using namespace tensorkit::test;
//   TENSORKIT_TEST_SUITE(Softmax);
//
//   TYPED_TEST(Softmax, MatchesReference) {
//     const Array x = uniform<f16>({3, 70}, 1);
//     for (const ViewKind kind : view_kinds) {
//       TENSORKIT_TRACE(kind);
//       const GuardedAllocations guards;
//       expect_close(tk::softmax(upload<f16>(x, kind)), reference(x));
//     }
//   }
//   }  // namespace softmax_test

#include <gtest/gtest.h>

#include <cstdint>
#include <string>

#include "support/array.hpp"
#include "support/expect.hpp"
#include "support/views.hpp"
#include "support/watch.hpp"
#include "tensorkit/tensorkit.hpp"

#if defined(TENSORKIT_TEST_VULKAN)
#include "support/vulkan.hpp"
#elif defined(TENSORKIT_TEST_CUDA)
#include "tensorkit/cuda.hpp"
#endif

/// Declares a suite for TYPED_TEST, whose TypeParam is the device under test.
// NOLINTBEGIN(bugprone-macro-parentheses): a declared name
#define TENSORKIT_TEST_SUITE(Name)               \
  template <class D>                             \
  using Name = ::tensorkit::test::DeviceTest<D>; \
  TYPED_TEST_SUITE(Name, ::tensorkit::test::Backends, ::tensorkit::test::BackendName)
// NOLINTEND(bugprone-macro-parentheses)

namespace tensorkit::test {

namespace tk = tensorkit;
using tk::bf16;
using tk::DType;
using tk::f16;
using tk::Shape;

// `new_device` opens a device with a queue and a pool of its own.
#if defined(TENSORKIT_TEST_VULKAN)
using TestDevice = Vulkan;
inline constexpr const char* backend_name = "vulkan";
inline TestDevice new_device() { return Vulkan(vulkan_options()); }
#elif defined(TENSORKIT_TEST_CUDA)
using TestDevice = Cuda;
inline constexpr const char* backend_name = "cuda";
inline TestDevice new_device() { return Cuda(std::make_shared<Cuda::Context>(0, std::nullopt)); }
#else
using TestDevice = Cpu;
inline constexpr const char* backend_name = "cpu";
inline TestDevice new_device() { return Cpu{3}; }
#endif

/// The device that all tests share.
inline const TestDevice& device() {
  // Never closed: drivers and layers may be gone by the time that statics are destroyed.
  static const auto* const shared = new TestDevice(new_device());
  return *shared;
}

/// Whether the device is a GPU in hardware, so that a test can afford a large size.
inline bool is_real_gpu() {
#ifdef TENSORKIT_TEST_VULKAN
  return !device().is_software();
#else
  return !TestDevice::is_host;
#endif
}

template <class D>
class DeviceTest : public ::testing::Test {
 protected:
  void SetUp() override {
#ifdef TENSORKIT_TEST_CUDA
    if (Cuda::count() == 0) GTEST_SKIP() << "no CUDA device";
#endif
    opened_ = &device();
  }

  /// Faults and validation messages of work still queued belong to this test.
  void TearDown() override {
    if (opened_ != nullptr) opened_->sync();
  }

 private:
  const D* opened_ = nullptr;
};

using Backends = ::testing::Types<TestDevice>;

struct BackendName {
  template <class D>
  static std::string GetName(int /*index*/) {
    return backend_name;
  }
};

template <Element T = float>
using TestTensor = Tensor<T, TestDevice>;

/// An input: `values` in a view of this kind, with NaN all round them.
template <Element T = float>
TestTensor<T> upload(const Array& values, ViewKind kind = ViewKind::fresh) {
  return TestTensor<T>(
      place(device().context(), dtype_of<T>, values, layout_for(values.shape, kind), poison_byte));
}

/// A tensor to be written: the same with guard bytes round it. See `expect_guards_intact`.
template <Element T = float>
TestTensor<T> guarded(const Array& values, ViewKind kind = ViewKind::fresh) {
  return TestTensor<T>(
      place(device().context(), dtype_of<T>, values, layout_for(values.shape, kind), guard_byte));
}

}  // namespace tensorkit::test
