#pragma once

#include <array>
#include <cstdint>
#include <variant>
#include <vulkan/vulkan_raii.hpp>

#include "tensorkit/vk/dispatch.hpp"
#include "tensorkit/vk/gpu.hpp"
#include "tensorkit/vk/pipelines.hpp"

// Launches as Vulkan sees them, and how they are written into command buffers.

namespace tensorkit::vulkan {

struct DispatchCommand {
  vk::PipelineLayout layout;
  Pipeline* pipeline = nullptr;
  std::array<std::uint32_t, 2> groups{};
  std::array<std::uint32_t, push_words> push{};
};

struct CopyCommand {
  vk::Buffer from;
  vk::Buffer to;
  vk::BufferCopy region;
};

struct Command {
  /// What must be compiled before the command can be written, or null.
  Pipeline* missing_pipeline() const {
    const auto* dispatch = std::get_if<DispatchCommand>(&action);
    return dispatch == nullptr || dispatch->pipeline->is_compiled() ? nullptr : dispatch->pipeline;
  }

  std::variant<DispatchCommand, CopyCommand> action;
  std::int64_t work = 0;  ///< A measure of its duration: bytes moved, or the like in arithmetic.
  bool overlaps_previous = false;  ///< See `Dispatch`.
};

/// Writes commands into a command buffer that is being recorded, which may be the host's.
class Encoder {
 public:
  Encoder() = default;
  Encoder(const Gpu& gpu, vk::CommandBuffer buffer) : gpu_(&gpu), buffer_(buffer) {}

  void write(const Command& command) {
    if (const auto* copy = std::get_if<CopyCommand>(&command.action)) {
      return buffer_.copyBuffer(copy->from, copy->to, copy->region, calls());
    }
    const auto& dispatch = std::get<DispatchCommand>(command.action);
    if (*dispatch.pipeline->handle != bound_) {
      bound_ = *dispatch.pipeline->handle;
      buffer_.bindPipeline(vk::PipelineBindPoint::eCompute, bound_, calls());
    }
    buffer_.pushConstants(dispatch.layout, vk::ShaderStageFlagBits::eCompute, 0,
                          sizeof dispatch.push, dispatch.push.data(), calls());
    buffer_.dispatch(dispatch.groups[0], dispatch.groups[1], 1, calls());
  }

  /// Later commands wait for earlier ones, and see what they wrote.
  void barrier() { order(own_stages, own_writes, own_stages, own_writes | own_reads); }

  /// The same for whatever a host program has put on the queue before.
  void enter() {
    order(Stage::eAllCommands, Access::eMemoryWrite, own_stages, own_writes | own_reads);
  }

  /// The same for whatever follows on the queue, and for the CPU.
  void leave() {
    order(own_stages, own_writes, Stage::eAllCommands | Stage::eHost,
          Access::eMemoryRead | Access::eMemoryWrite);
  }

  void reset_queries(vk::QueryPool pool, std::uint32_t count) {
    buffer_.resetQueryPool(pool, 0, count, calls());
  }

  void write_timestamp(vk::QueryPool pool, std::uint32_t query) {
    buffer_.writeTimestamp(Stage::eBottomOfPipe, pool, query, calls());
  }

 private:
  using Stage = vk::PipelineStageFlagBits;
  using Access = vk::AccessFlagBits;
  static constexpr vk::PipelineStageFlags own_stages = Stage::eComputeShader | Stage::eTransfer;
  static constexpr vk::AccessFlags own_reads = Access::eShaderRead | Access::eTransferRead;
  static constexpr vk::AccessFlags own_writes = Access::eShaderWrite | Access::eTransferWrite;
  using Calls = decltype(*Gpu::device.getDispatcher());

  Calls calls() const { return *gpu_->device.getDispatcher(); }

  void order(vk::PipelineStageFlags before, vk::AccessFlags written, vk::PipelineStageFlags after,
             vk::AccessFlags used) {
    buffer_.pipelineBarrier(before, after, {}, vk::MemoryBarrier(written, used), {}, {}, calls());
  }

  const Gpu* gpu_ = nullptr;
  vk::CommandBuffer buffer_;
  vk::Pipeline bound_;
};

/// One command buffer, with a pool to itself.
class CommandBuffer {
 public:
  explicit CommandBuffer(const Gpu& gpu)
      : gpu_(&gpu),
        pool_(gpu.device, vk::CommandPoolCreateInfo({}, gpu.queue_family)),
        // The pool frees it.
        buffer_(vk::raii::CommandBuffers(gpu.device, {*pool_, vk::CommandBufferLevel::ePrimary, 1})
                    .front()
                    .release()) {}

  /// Discards what it held, which must not be pending.
  Encoder begin(vk::CommandBufferUsageFlags usage) {
    pool_.reset();
    buffer_.begin(vk::CommandBufferBeginInfo(usage), *gpu_->device.getDispatcher());
    Encoder encoder(*gpu_, buffer_);
    // Each of tensorkit's own buffers ends in a barrier, but a host's need not.
    if (gpu_->instance.is_borrowed()) encoder.enter();
    return encoder;
  }

  void end() {
    Encoder(*gpu_, buffer_).leave();
    buffer_.end(*gpu_->device.getDispatcher());
  }

  vk::CommandBuffer handle() const { return buffer_; }

 private:
  const Gpu* gpu_;
  vk::raii::CommandPool pool_;
  vk::CommandBuffer buffer_;
};

}  // namespace tensorkit::vulkan
