#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <limits>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <variant>
#include <vector>
#include <vulkan/vulkan_raii.hpp>

#include "tensorkit/core/context.hpp"
#include "tensorkit/vk/commands.hpp"
#include "tensorkit/vk/error.hpp"
#include "tensorkit/vk/gpu.hpp"
#include "tensorkit/vk/hazards.hpp"
#include "tensorkit/vk/memory.hpp"
#include "tensorkit/vk/pipelines.hpp"
#include "tensorkit/vk/schedule.hpp"

namespace tensorkit {

/// A host's semaphore, with the value to wait for or signal if it is a timeline.
struct VulkanSemaphore {
  VkSemaphore handle{};
  std::uint64_t value = 0;
};

namespace vulkan {

using detail::Ticket;

/// Gathers launches into batches and submits them. Each submission signals the next value of a
/// timeline semaphore, which is its ticket. Only `await` is thread-safe.
///
/// A launch whose pipeline is new waits in a backlog, with all that follow it, so that the
/// pipelines of one batch are compiled side by side.
class Queue {
 public:
  Queue(const Gpu& gpu, Pipelines& pipelines) : gpu_(gpu), pipelines_(pipelines) {
    const vk::SemaphoreTypeCreateInfo type(vk::SemaphoreType::eTimeline);
    timeline_ = vk::raii::Semaphore(gpu.device, vk::SemaphoreCreateInfo({}, &type));
  }

  /// For the command that is added next.
  ArgumentBlocks& argument_blocks() { return open().arguments; }

  void add(const Command& command, std::span<const detail::Operand> operands) {
    open();
    if (command.overlaps_previous) hazards_.note(operands);
    const bool after_barrier = !command.overlaps_previous && hazards_.admit(operands);
    if (backlog_.empty() && command.missing_pipeline() == nullptr) [[likely]] {
      write(command, after_barrier);
    } else {
      backlog_.push_back({command, after_barrier});
    }
    spent_ = {spent_.commands + 1, spent_.work + command.work};
    if (spent_.commands >= eager_budget.commands || spent_.work >= eager_budget.work) flush();
  }

  /// Compiles the backlog's pipelines, and those of `others` beside them, and writes it into the
  /// batch. If the driver refuses one, this throws. Its dispatch and all later ones are dropped, so
  /// that no tensor is computed from a missing result and the device can still be read.
  void compile_backlog(std::span<const Command> others = {}) {
    std::vector<Pipeline*> missing;
    const auto note = [&missing](const Command& command) {
      if (Pipeline* pipeline = command.missing_pipeline()) missing.push_back(pipeline);
    };
    for (const Waiting& waiting : backlog_) note(waiting.command);
    for (const Command& command : others) note(command);
    try {
      if (!missing.empty()) pipelines_.compile(std::move(missing));
    } catch (...) {
      write_backlog();
      throw;
    }
    write_backlog();
  }

  /// Where to write what must follow all launches so far.
  Encoder& after_all() {
    open();
    compile_backlog();
    if (spent_.commands != 0) encoder_.barrier();
    hazards_.clear();
    return encoder_;
  }

  Ticket flush() {
    if (open_) submit_one({}, {}, {});
    return submitted_;
  }

  /// Submits `recorded`, one buffer at a time, after the open batch and between the semaphores.
  void submit(std::span<const CommandBuffer> recorded, std::span<const VulkanSemaphore> waits,
              std::span<const VulkanSemaphore> signals) {
    // Launches queued earlier need not wait for the host's semaphores.
    if (!waits.empty()) flush();
    if (recorded.empty()) submit_one({}, waits, signals);
    for (const CommandBuffer& buffer : recorded) {
      submit_one(buffer.handle(), std::exchange(waits, {}),
                 &buffer == &recorded.back() ? signals : signals.first(0));
    }
  }

  Ticket submitted() const { return submitted_; }
  Ticket next_ticket() const { return submitted_ + (open_ ? 1 : 0); }

  Ticket completed() {
    if (completed_ < submitted_) {
      completed_ = checked("polling the queue", [this] { return timeline_.getCounterValue(); });
    }
    return completed_;
  }

  void await(Ticket ticket) const {
    checked("waiting for the queue", [&] {
      const vk::SemaphoreWaitInfo info({}, *timeline_, ticket);
      while (gpu_.device.waitSemaphores(info, (std::numeric_limits<std::uint64_t>::max)()) ==
             vk::Result::eTimeout) {
      }
    });
  }

 private:
  /// Batches take turns, so that their memory soon has its final size. With all of them unfinished,
  /// the host waits for the oldest and does not run further ahead.
  static constexpr std::size_t usual_batches = 16;
  /// A host's queue may be held up by a semaphore that the same thread is yet to signal.
  static constexpr std::size_t most_batches_for_a_host = 128;

  struct Batch {
    CommandBuffer commands;
    ArgumentBlocks arguments{};
    Ticket ticket = 0;
  };

  struct Waiting {
    Command command;
    bool after_barrier = false;
  };

  /// Separate arrays, as Vulkan wants them. Kept, so that a submission allocates nothing.
  struct Semaphores {
    std::vector<vk::Semaphore> handles;
    std::vector<std::uint64_t> values;

    void assign(std::span<const VulkanSemaphore> semaphores) {
      handles.clear();
      values.clear();
      for (const VulkanSemaphore& semaphore : semaphores)
        add(vk::Semaphore(semaphore.handle), semaphore.value);
    }
    void add(vk::Semaphore handle, std::uint64_t value) {
      handles.push_back(handle);
      values.push_back(value);
    }
  };

  Batch& open() {
    if (!open_) [[unlikely]] {
      checked("starting a batch", [this] {
        Batch batch = idle_batch();
        batch.arguments.clear();
        encoder_ = batch.commands.begin(vk::CommandBufferUsageFlagBits::eOneTimeSubmit);
        open_.emplace(std::move(batch));
      });
      hazards_.clear();
      spent_ = {};
    }
    return *open_;
  }

  void write(const Command& command, bool after_barrier) {
    if (after_barrier) encoder_.barrier();
    encoder_.write(command);
  }

  void write_backlog() {
    bool is_broken = false;
    for (const auto& [command, after_barrier] : backlog_) {
      is_broken = is_broken || command.missing_pipeline() != nullptr;
      if (!is_broken || std::holds_alternative<CopyCommand>(command.action)) {
        write(command, after_barrier || is_broken);
      }
    }
    backlog_.clear();
  }

  Batch idle_batch() {
    if (pending_.size() < usual_batches) return {CommandBuffer(gpu_)};
    const Ticket oldest = pending_.front().ticket;
    if (oldest > completed_ && oldest > completed()) {
      const bool may_grow =
          gpu_.instance.is_borrowed() && pending_.size() < most_batches_for_a_host;
      if (may_grow) return {CommandBuffer(gpu_)};
      await(oldest);
    }
    Batch batch = std::move(pending_.front());
    pending_.pop_front();
    return batch;
  }

  /// Submits the open batch, if any, and then `recorded`, if any.
  void submit_one(vk::CommandBuffer recorded, std::span<const VulkanSemaphore> waits,
                  std::span<const VulkanSemaphore> signals) {
    compile_backlog();
    checked("submitting work", [&] {
      std::array<vk::CommandBuffer, 2> buffers;
      std::uint32_t count = 0;
      if (open_) {
        open_->ticket = submitted_;  // Until it is accepted: a refused batch is free again.
        pending_.push_back(*std::exchange(open_, std::nullopt));
        pending_.back().commands.end();
        buffers[count++] = pending_.back().commands.handle();
      }
      const bool has_batch = count != 0;
      if (recorded) buffers[count++] = recorded;
      send({buffers.data(), count}, waits, signals);
      if (has_batch) pending_.back().ticket = submitted_;
    });
  }

  void send(std::span<const vk::CommandBuffer> buffers, std::span<const VulkanSemaphore> waits,
            std::span<const VulkanSemaphore> signals) {
    waits_.assign(waits);
    wait_stages_.assign(waits.size(), vk::PipelineStageFlagBits::eAllCommands);
    signals_.assign(signals);
    signals_.add(*timeline_, submitted_ + 1);
    const vk::TimelineSemaphoreSubmitInfo values(waits_.values, signals_.values);
    const vk::SubmitInfo info(waits_.handles, wait_stages_, buffers, signals_.handles, &values);
    std::unique_lock<std::mutex> held;
    if (gpu_.queue_mutex != nullptr) held = std::unique_lock(*gpu_.queue_mutex);
    gpu_.queue.submit(info);
    ++submitted_;
  }

  const Gpu& gpu_;
  Pipelines& pipelines_;
  vk::raii::Semaphore timeline_{nullptr};
  Ticket submitted_ = 0;
  Ticket completed_ = 0;
  std::deque<Batch> pending_;
  std::optional<Batch> open_;
  Encoder encoder_;
  std::vector<Waiting> backlog_;  // Of the open batch.
  Hazards hazards_;
  SubmissionBudget spent_;
  Semaphores waits_;
  Semaphores signals_;
  std::vector<vk::PipelineStageFlags> wait_stages_;
};

}  // namespace vulkan
}  // namespace tensorkit
