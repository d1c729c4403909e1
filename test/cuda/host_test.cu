// tensorkit inside a program that uses CUDA itself.

#include <cstddef>
#include <cuda/std/mdspan>
#include <memory>
#include <numeric>
#include <vector>

#include "support/backend.hpp"
#include "tensorkit/interop/mdspan.hpp"

namespace cuda_host_test {

using namespace tensorkit::test;

TENSORKIT_TEST_SUITE(CudaHost);

__global__ void add_one(float* values) { values[threadIdx.x] += 1; }

TEST(CudaBuild, EigenKeepsTheHostsVectors) {
#if defined(__AVX512F__)
  EXPECT_EQ(sizeof(tk::cpu::Packet), 64U);
#elif defined(__AVX__)
  EXPECT_EQ(sizeof(tk::cpu::Packet), 32U);
#else
  EXPECT_EQ(sizeof(tk::cpu::Packet), 16U);
#endif
}

TEST(CudaBuild, AMissingDeviceIsNamed) {
  expect_error({"Cuda", "no CUDA device"}, [] { return tk::Cuda{tk::Cuda::count()}; });
  expect_error({"Cuda", "no CUDA device"}, [] { return tk::Cuda{-1}; });
}

template <std::size_t Rank, class Layout = ::cuda::std::layout_stride>
using Mdspan = ::cuda::std::mdspan<float, ::cuda::std::dextents<int, Rank>, Layout>;

TEST(CudaBuild, MdspansAndTensorsShareMemory) {
  std::vector<float> values{0, 1, 2, 3, 4, 5};
  const auto x = tk::wrap(tk::Cpu{}, Mdspan<2, ::cuda::std::layout_left>(values.data(), 2, 3));
  EXPECT_EQ(x.to_vector(), (std::vector<float>{0, 2, 4, 1, 3, 5}));
  const auto part = tk::as_mdspan<Mdspan<2>>(x.slice(1, 1, 3));
  EXPECT_EQ(part.extent(1), 2);
  EXPECT_EQ(&part(1, 1), &values[5]);
  expect_error("3 axes", [&] { tk::as_mdspan<Mdspan<3>>(x); });
  expect_error("repeats", [&] { tk::as_mdspan<Mdspan<3>>(x.broadcast_to({2, 2, 3})); });
  expect_error("backwards",
               [&] { tk::as_mdspan<Mdspan<1>>(tk::wrap(tk::Cpu{}, &values[5], {2}, {-1})); });
}

__global__ void number(Mdspan<2> cells) {
  cells(blockIdx.x, threadIdx.x) = 10.0F * blockIdx.x + threadIdx.x;
}

TYPED_TEST(CudaHost, AKernelWritesATensorThroughAnMdspan) {
  const auto x = tk::zeros(device(), {3, 2});
  const auto cells = tk::as_mdspan<Mdspan<2>>(x.transpose(0, 1));
  number<<<2, 3, 0, device().stream()>>>(cells);
  expect_equal(tk::wrap(device(), cells), Array({2, 3}, {0, 1, 2, 10, 11, 12}));
}

TYPED_TEST(CudaHost, OneIndexIsOneQueue) {
  const tk::Cuda first{0};
  EXPECT_EQ(first, tk::Cuda{std::size_t{0}});
  EXPECT_EQ(tk::Cuda{}, tk::Cuda{tk::Cuda{}.index()});
  EXPECT_NE(first, tk::Cuda(0, first.stream()));
}

TYPED_TEST(CudaHost, ABorrowedStreamKeepsOrderWithTheHostsKernels) {
  const tk::cuda::Stream stream = tk::cuda::new_stream(cudaStreamNonBlocking);
  {
    const tk::Cuda borrowed{0, stream.get()};
    EXPECT_EQ(borrowed.stream(), stream.get());
    const auto x = tk::zeros<float>(borrowed, {32});
    const tk::Graph twice = tk::record(borrowed, [&] { x *= 2; });
    for (int round = 0; round < 10; ++round) {
      add_one<<<1, 32, 0, stream.get()>>>(x.data());
      round % 2 == 0 ? twice.run() : void(x *= 2);
    }
    expect_equal(x, Array({32}, 2046));
  }
  EXPECT_EQ(cudaStreamQuery(stream.get()), cudaSuccess);
}

TYPED_TEST(CudaHost, WrappedMemoryIsUsedInPlaceAndReleasedAfterItsLastLaunch) {
  std::vector<float> values(12);
  std::iota(values.begin(), values.end(), 0.0F);
  const std::size_t bytes = values.size() * sizeof(float);
  float* pointer = nullptr;
  ASSERT_EQ(cudaMalloc(&pointer, bytes), cudaSuccess);
  const std::shared_ptr<void> owner(pointer, cudaFree);
  ASSERT_EQ(cudaMemcpy(pointer, values.data(), bytes, cudaMemcpyDefault), cudaSuccess);

  tk::wrap(device(), pointer + 1, {2, 2}, {6, 2}, owner) *= 10;
  EXPECT_GT(owner.use_count(), 1);
  device().sync();
  EXPECT_EQ(owner.use_count(), 1);
  ASSERT_EQ(cudaMemcpy(values.data(), pointer, bytes, cudaMemcpyDefault), cudaSuccess);
  EXPECT_EQ(values, (std::vector<float>{0, 10, 2, 30, 4, 5, 6, 70, 8, 90, 10, 11}));
}

TYPED_TEST(CudaHost, RunningOutOfMemoryLeavesTheDeviceUsable) {
  const auto x = upload(list({1, 2}));
  const std::size_t all = device().context().largest_allocation();
  expect_error("out of memory", [&] { tk::empty<std::uint8_t>(device(), {all - 4096}); });
  expect_error("above the limit", [&] { tk::empty<std::uint8_t>(device(), {all + 1}); });
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  expect_equal(x * 2, list({2, 4}));
}

TYPED_TEST(CudaHost, TheCurrentDeviceStays) {
  if (tk::Cuda::count() < 2) GTEST_SKIP() << "one GPU only";
  ASSERT_EQ(cudaSetDevice(0), cudaSuccess);
  expect_equal(tk::zeros<float>(tk::Cuda{1}, {2}) * 2, list({0, 0}));
  int current = -1;
  ASSERT_EQ(cudaGetDevice(&current), cudaSuccess);
  EXPECT_EQ(current, 0);
}

}  // namespace cuda_host_test
