// The f32 cases that CUB has an algorithm for, and a plain kernel for the streaming ceiling.
// A batch is one CUDA graph, timed by events.

#include <cstddef>
#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_segmented_reduce.cuh>
#include <cub/device/device_transform.cuh>

#include "harness/harness.hpp"

namespace bench {
namespace {

const cudaStream_t stream = cudaStreamPerThread;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// Hashes each position to a value in (-2, 2).
template <class T>
__global__ void fill_random(T* values, unsigned count, unsigned seed) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned bits = (i + seed * 0x9E3779B9U) * 0x85EBCA6BU;
  bits = (bits ^ (bits >> 15U)) * 0xC2B2AE35U;
  if (i < count) values[i] = static_cast<T>(static_cast<int>(bits) * 0x1p-30F);
}

__global__ void add_four(float4* y, const float4* a, const float4* b, const float4* c,
                         const float4* d, unsigned count) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const auto add = [](float4 p, float4 q) {
    return float4{p.x + q.x, p.y + q.y, p.z + q.z, p.w + q.w};
  };
  y[i] = add(add(a[i], b[i]), add(c[i], d[i]));
}

constexpr unsigned block = 256;
unsigned blocks(std::int64_t threads) { return static_cast<unsigned>((threads - 1) / block + 1); }

/// An algorithm as CUB has them: without scratch memory, it only says how much it needs.
using Call = std::function<cudaError_t(void* scratch, std::size_t& bytes)>;

class Batch : public Case {
 public:
  Batch(const Case& c, Call (*make)(Batch&)) : Case(c), calls_(batch_size(c)) {
    std::vector<Call> calls(calls_);
    for (Call& call : calls) call = make(*this);
    std::size_t bytes = 1;
    check(calls[0](nullptr, bytes));
    void* scratch = empty<std::byte>(static_cast<std::int64_t>(bytes));
    cudaGraph_t graph{};
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (const Call& call : calls) check(call(scratch, bytes));
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiate(&graph_, graph));
    check(cudaGraphDestroy(graph));
    check(cudaEventCreate(&start_));
    check(cudaEventCreate(&end_));
  }
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch() {
    cudaEventDestroy(start_);
    cudaEventDestroy(end_);
    cudaGraphExecDestroy(graph_);
  }

  template <class T = float>
  T* empty(std::int64_t size) {
    void* pointer = nullptr;
    check(cudaMalloc(&pointer, size * sizeof(T)));
    memory_.emplace_back(pointer, cudaFree);
    return static_cast<T*>(pointer);
  }

  template <class T = float>
  T* random() {
    T* values = empty<T>(count());
    fill_random<<<blocks(count()), block, 0, stream>>>(values, count(), memory_.size());
    return values;
  }

  double seconds() const {
    check(cudaGraphLaunch(graph_, stream));  // keeps the GPU busy while the timed one is queued
    check(cudaEventRecord(start_, stream));
    check(cudaGraphLaunch(graph_, stream));
    check(cudaEventRecord(end_, stream));
    check(cudaEventSynchronize(end_));
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_, end_));
    return 1e-3 * milliseconds / calls_;
  }

 private:
  int calls_;
  std::vector<std::shared_ptr<void>> memory_;
  cudaGraphExec_t graph_{};
  cudaEvent_t start_{};
  cudaEvent_t end_{};
};

void define(const std::string& op, Call (*make)(Batch&)) {
  implement(op, [make](const Case& c) -> Timer {
    if (tk::size_of(c.type) != 4) return {};
    return [batch = std::make_shared<Batch>(c, make)] { return batch->seconds(); };
  });
}

__device__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }

struct Silu {
  __device__ float operator()(float x) const { return x * sigmoid(x); }
};

struct SiluBack {
  __device__ float operator()(float dy, float x) const {
    return dy * sigmoid(x) * (1 + x * (1 - sigmoid(x)));
  }
};

struct FusedMap {
  __device__ float operator()(float a, float b, float c, float d) const {
    return a * b + Silu{}(c)*d - 0.5F * a;
  }
};

struct SquaredError {
  const float *a, *b;
  __host__ __device__ float operator()(int i) const { return (a[i] - b[i]) * (a[i] - b[i]); }
};

struct Equal {
  const int *a, *b;
  __host__ __device__ int operator()(int i) const { return a[i] == b[i] ? 1 : 0; }
};

struct RowStart {
  int width;
  __host__ __device__ int operator()(int row) const { return row * width; }
};

auto tabulated(auto function) {
  return thrust::make_transform_iterator(thrust::counting_iterator<int>(0), function);
}

Call map(Batch& b, auto function, auto... inputs) {
  return [=, y = b.empty(b.count()), n = b.count()](void*, std::size_t&) {
    return cub::DeviceTransform::Transform(cuda::std::make_tuple(inputs...), y, n, function,
                                           stream);
  };
}

template <class T>
Call sum(Batch& b, auto values) {
  return [=, y = b.empty<T>(1), n = static_cast<int>(b.count())](void* scratch, std::size_t& size) {
    return cub::DeviceReduce::Sum(scratch, size, values, y, n, stream);
  };
}

Call argmax(Batch& b) {
  const float* x = b.random();
  auto* y = b.empty<cub::KeyValuePair<int, float>>(b.rows());
  const auto rows = static_cast<int>(b.rows());
  const auto width = static_cast<int>(b.width());
  return [=](void* scratch, std::size_t& size) {
    if (rows == 1)
      return cub::DeviceReduce::ArgMax(scratch, size, x, &y->value, &y->key, width, stream);
    const auto starts = tabulated(RowStart{width});
    return cub::DeviceSegmentedReduce::ArgMax(scratch, size, x, y, rows, starts, starts + 1,
                                              stream);
  };
}

Call stream_four(Batch& b) {
  const auto quads = [&] { return reinterpret_cast<float4*>(b.random()); };
  return [y = quads(), p = quads(), q = quads(), r = quads(), s = quads(), n = b.count() / 4](
             void*, std::size_t&) {
    add_four<<<blocks(n), block, 0, stream>>>(y, p, q, r, s, n);
    return cudaGetLastError();
  };
}

std::string device_name() {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0));
  return properties.name;
}

void define_all() {
  define("stream", stream_four);
  define("sub", [](Batch& b) { return map(b, cuda::std::minus<float>{}, b.random(), b.random()); });
  define("silu", [](Batch& b) { return map(b, Silu{}, b.random()); });
  define("silu_back", [](Batch& b) { return map(b, SiluBack{}, b.random(), b.random()); });
  define("fused_map", [](Batch& b) {
    return map(b, FusedMap{}, b.random(), b.random(), b.random(), b.random());
  });
  define("sum", [](Batch& b) { return sum<float>(b, b.random()); });
  define("squared_error",
         [](Batch& b) { return sum<float>(b, tabulated(SquaredError{b.random(), b.random()})); });
  define("count_equal",
         [](Batch& b) { return sum<int>(b, tabulated(Equal{b.random<int>(), b.random<int>()})); });
  define("argmax", argmax);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  bench::define_all();
  return bench::run(argc, argv, {true, bench::device_name});
}
