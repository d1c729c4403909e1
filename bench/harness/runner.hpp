#pragma once

// What the files in ops/ are written with. Each is compiled once for each back end.

#include <any>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <tensorkit/tensorkit.hpp>
#if defined(TENSORKIT_BENCH_CUDA)
#include <tensorkit/cuda.hpp>
#elif defined(TENSORKIT_BENCH_VULKAN)
#include <tensorkit/vk.hpp>
#endif

#include "harness/harness.hpp"

namespace bench {

#if defined(TENSORKIT_BENCH_CUDA)
using Device = tk::Cuda;
#elif defined(TENSORKIT_BENCH_VULKAN)
using Device = tk::Vulkan;
#else
using Device = tk::Cpu;
#endif

template <tk::Element T>
using Tensor = tk::Tensor<T, Device>;

const Device& device();

// These draw fresh values each time.
template <tk::FloatElement T>
Tensor<T> normal(const tk::Shape& shape);
/// From [0, bound).
Tensor<std::int32_t> integers(const tk::Shape& shape, std::int64_t bound);
Tensor<std::int32_t> permutation(std::int64_t count);

/// A case whose element type is `T`.
template <tk::Element T>
struct Inputs : Case {
  Tensor<T> normal() const {
    tk::Shape stored = shape;
    if (view == View::sliced) ++stored.back();
    if (view == View::transposed) std::swap(stored[-1], stored[-2]);
    const Tensor<T> values = bench::normal<T>(stored);
    return view == View::transposed ? values.transpose(-1, -2)
                                    : values.slice(-1, stored.back() - width(), stored.back());
  }
  Tensor<T> normal(const tk::Shape& extents) const { return bench::normal<T>(extents); }
};

/// Runs an op on operands that it holds, and returns the results.
using Call = std::function<std::any()>;

/// Records `calls` into one graph, and times its replay by the device's clock. Their results stay
/// alive, so that each is written to memory of its own.
Timer replay(std::vector<Call> calls);

/// Times `calls` by the host's clock, until the device has finished them.
Timer call_eagerly(std::vector<Call> calls);

/// Implements `op` for the given element types. `make(Inputs<T>)` draws one set of operands and
/// returns the call on them, which must return every tensor that it makes.
template <tk::Element... Types, class Make>
bool define_for(const std::string& op, Make make) {
  return implement(op, [make](const Case& c) {
    std::vector<Call> calls;
    const auto fill = [&](const auto& inputs) {
      for (int i = 0; i < batch_size(c); ++i) calls.emplace_back(make(inputs));
      return true;
    };
    const bool known = ((c.type == tk::dtype_of<Types> && fill(Inputs<Types>{c})) || ...);
    if (!known) return Timer{};
    return (c.eager ? call_eagerly : replay)(std::move(calls));
  });
}

template <class Make>
bool define(const std::string& op, Make make) {
#ifdef TENSORKIT_BENCH_F16
  return define_for<float, tk::f16, tk::bf16>(op, make);
#else
  return define_for<float, tk::bf16>(op, make);
#endif
}

}  // namespace bench
