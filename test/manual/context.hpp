#pragma once

// The names that each page's code takes for granted. They are only declared: the code is compiled,
// and never run.

#include <cstdint>
#include <fstream>
#include <iostream>
#include <mutex>
#include <span>
#include <vector>

#ifdef __CUDACC__
#include "tensorkit/cuda.hpp"
#else
#include "tensorkit/vk.hpp"
#endif

namespace manual {

namespace tk = tensorkit;

#ifdef __CUDACC__
namespace cuda_page {
extern tk::Cuda dev;
extern cudaStream_t stream;
extern float* device_pointer;
extern int rows, width, blocks, threads;
__global__ void my_kernel(float* values) { values[threadIdx.x] = 0; }
}  // namespace cuda_page
#else
using D = tk::Vulkan;
extern D dev;
extern tk::Tensor<float, D> x, w, a, b, bias, dw, dy, q, k, qkv, images;
extern tk::Tensor<std::int32_t, D> labels;
extern tk::AdamW optimizer;
extern tk::Graph step;
extern std::vector<std::vector<float>> batches;
extern int rows, height, width, H, G;  // NOLINT(readability-identifier-naming)

namespace several_devices_page {
struct Trainer {
  Trainer(D, tk::Cpu, tk::Placement);
};
struct Batch {
  int tokens;
};
extern D gpu;
extern tk::Cpu cpu;
extern int layers;
extern std::size_t budget;
extern tk::Tensor<std::int32_t, tk::Cpu> labels;
extern std::vector<tk::Var<float, D>> weights;
std::vector<Batch> my_share(int rank, int size);
tk::Var<float, D> loss_of(const Batch& batch);
}  // namespace several_devices_page

namespace vulkan_page {
extern VkInstance instance;
extern VkPhysicalDevice physical;
extern VkDevice device;
extern VkQueue queue;
extern VkBuffer buffer;
extern VkCommandBuffer command_buffer;
extern std::uint32_t family, byte_offset;
extern std::mutex mutex;
extern std::span<const tk::VulkanSemaphore> waits, signals;
void train_on(const tk::Tensor<float, D>& pixels);
}  // namespace vulkan_page
#endif

}  // namespace manual
