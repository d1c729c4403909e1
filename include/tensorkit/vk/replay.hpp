#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>
#include <vulkan/vulkan_raii.hpp>

#include "tensorkit/core/context.hpp"
#include "tensorkit/gpu/queued_context.hpp"
#include "tensorkit/vk/commands.hpp"
#include "tensorkit/vk/memory.hpp"
#include "tensorkit/vk/queue.hpp"
#include "tensorkit/vk/schedule.hpp"

namespace tensorkit::vulkan {

/// What the steps of a recording asked of the device.
struct Capture {
  std::vector<Command> commands;
  ArgumentBlocks arguments;
};

/// A recording as command buffers, written once. It may be run again, or dropped, while it runs.
class Replay final : public detail::Executable {
 public:
  Replay(std::shared_ptr<gpu::QueuedContext> context, const Gpu& gpu, Queue& queue, Capture capture,
         std::vector<Turn> turns)
      : context_(std::move(context)),
        gpu_(gpu),
        queue_(queue),
        turns_(std::move(turns)),
        held_(std::make_shared<Held>(std::move(capture))) {
    Encoder encoder;
    for (const Turn& turn : turns_) {
      if (turn.after == Turn::After::submission) {
        held_->buffers.emplace_back(gpu);
        encoder = held_->buffers.back().begin(vk::CommandBufferUsageFlagBits::eSimultaneousUse);
      }
      if (turn.after == Turn::After::barrier) encoder.barrier();
      encoder.write(held_->capture.commands[turn.task]);
    }
    for (CommandBuffer& buffer : held_->buffers) buffer.end();
  }

  ~Replay() override { context_->retire(std::move(held_)); }

  void run() override {
    const auto lock = context_->lock();
    queue_.submit(buffers(), {}, {});
  }

  /// One for each submission.
  std::span<const CommandBuffer> buffers() const { return held_->buffers; }

  /// Writes all steps into a host's command buffer, ordered against all that it holds besides.
  void write(vk::CommandBuffer buffer) const {
    Encoder encoder(gpu_, buffer);
    encoder.enter();
    for (const Turn& turn : turns_) {
      if (turn.after != Turn::After::nothing && &turn != &turns_.front()) encoder.barrier();
      encoder.write(held_->capture.commands[turn.task]);
    }
    encoder.leave();
  }

 private:
  /// What the device may still be reading when the Replay goes.
  struct Held {
    explicit Held(Capture captured) : capture(std::move(captured)) {}

    Capture capture;
    std::vector<CommandBuffer> buffers;
  };

  std::shared_ptr<gpu::QueuedContext> context_;
  const Gpu& gpu_;
  Queue& queue_;
  std::vector<Turn> turns_;
  std::shared_ptr<Held> held_;
};

}  // namespace tensorkit::vulkan
