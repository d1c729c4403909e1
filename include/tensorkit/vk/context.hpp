#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tensorkit/core/context.hpp"
#include "tensorkit/gpu/queued_context.hpp"
#include "tensorkit/vk/commands.hpp"
#include "tensorkit/vk/dispatch.hpp"
#include "tensorkit/vk/error.hpp"
#include "tensorkit/vk/gpu.hpp"
#include "tensorkit/vk/memory.hpp"
#include "tensorkit/vk/pipelines.hpp"
#include "tensorkit/vk/queue.hpp"
#include "tensorkit/vk/replay.hpp"
#include "tensorkit/vk/timestamps.hpp"

namespace tensorkit::vulkan {

/// Vulkan does not tell how many threads fill a device, so this goes by its kind.
inline gpu::Limits limits_of(const Gpu& gpu) {
  const vk::PhysicalDeviceType type = gpu.properties.deviceType;
  const int resident_bits = type == vk::PhysicalDeviceType::eDiscreteGpu ? 18
                            : type == vk::PhysicalDeviceType::eCpu       ? 12
                                                                         : 15;
  return {gpu.features.max_group, std::int64_t{1} << resident_bits,
          type == vk::PhysicalDeviceType::eCpu ? 16 : 2};
}

/// A Vulkan device's queue and memory.
class Context final : public gpu::QueuedContext {
 public:
  Context(std::unique_ptr<const Gpu> gpu, std::filesystem::path pipeline_cache)
      : QueuedContext(limits_of(*gpu)),
        gpu_(std::move(gpu)),
        largest_allocation_(largest_tensor(*gpu_)),
        pipelines_(*gpu_, std::move(pipeline_cache)),
        clock_(*gpu_),
        queue_(*gpu_, pipelines_) {}

  ~Context() override {
    try {
      queue_.await(queue_.submitted());  // First, since the last batch may fail to compile.
      queue_.await(queue_.flush());
      // A cache that cannot be written costs only time. `save_pipeline_cache` says why.
      [[maybe_unused]] const auto ignored = pipelines_.save();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a lost device is idle too
    }
    release_memory();
  }

  const Gpu& hardware() const { return *gpu_; }
  const Features& features() const { return gpu_->features; }
  bool is_software() const { return gpu_->properties.deviceType == vk::PhysicalDeviceType::eCpu; }
  std::string name() const override { return gpu_->properties.deviceName.data(); }
  std::size_t largest_allocation() const override { return largest_allocation_; }
  std::size_t free_memory() const override {
    return checked("asking for the free memory", [this] { return free_bytes(*gpu_); });
  }

  /// Queues a shader that touches no memory but the launch's operands, so scratch must be one of
  /// them. The dispatches of one launch run one after another, unless they ask to overlap.
  void dispatch(const detail::Launch& launch, const Dispatch& dispatch) {
    if (dispatch.groups == 0) return;
    const Lock held = lock();
    DispatchCommand command{pipelines_.layout(), &pipelines_.get(dispatch, launch.kernel->program),
                            fold(launch, dispatch.groups)};
    const std::size_t pushed = (std::min)(dispatch.arguments.size(), pushed_arguments);
    std::copy_n(dispatch.arguments.begin(), pushed, command.push.begin());
    if (const auto rest = dispatch.arguments.subspan(pushed); !rest.empty()) {
      ArgumentBlocks& blocks = capture_ ? capture_->arguments : queue_.argument_blocks();
      const std::uint64_t address =
          checked("storing arguments", [&] { return blocks.add(*gpu_, rest); });
      command.push[pushed] = static_cast<std::uint32_t>(address);
      command.push[pushed + 1] = static_cast<std::uint32_t>(address >> 32U);
    }
    const std::int64_t work = bytes_moved(launch) + dispatch.flops / flops_per_byte;
    add({command, work, dispatch.overlaps_previous}, launch);
  }

  void copy(const detail::Launch& launch) override {
    const auto offset = [](const detail::Operand& bytes) {
      return bytes.buffer->place.handle_offset + bytes.address() - bytes.buffer->place.address;
    };
    const detail::Operand& from = launch.operands[0];
    const detail::Operand& to = launch.operands[1];
    const vk::BufferCopy region(offset(from), offset(to),
                                static_cast<vk::DeviceSize>(from.addresses().size()));
    const Lock held = lock();
    add({CopyCommand{to_buffer(from.buffer->place.handle), to_buffer(to.buffer->place.handle),
                     region},
         bytes_moved(launch)},
        launch);
  }

  Ticket flush() override {
    const Lock held = lock();
    return queue_.flush();
  }

  void submit(std::span<const CommandBuffer> recorded, std::span<const VulkanSemaphore> waits,
              std::span<const VulkanSemaphore> signals) {
    const Lock held = lock();
    queue_.submit(recorded, waits, signals);
  }

  std::unique_ptr<detail::Executable> compile(std::span<const detail::Step> steps) override {
    const Lock held = lock();
    Capture capture;
    capture_ = &capture;
    const auto stop = [](Capture** active) { *active = nullptr; };
    const std::unique_ptr<Capture*, decltype(stop)> capturing(&capture_);
    std::vector<Task> tasks;
    std::vector<std::uint32_t> done_before;  // for each step, the first level that may follow it
    for (const detail::Step& step : steps) {
      std::uint32_t level = 0;
      for (const std::uint32_t earlier : step.after)
        level = (std::max)(level, done_before[earlier]);
      step.launch.kernel->run(step.launch);
      while (tasks.size() < capture.commands.size()) {
        const Command& command = capture.commands[tasks.size()];
        if (!command.overlaps_previous) ++level;
        tasks.push_back({level - 1, command.work});
      }
      done_before.push_back(level);
    }
    queue_.compile_backlog(capture.commands);
    return checked("recording a graph", [&] {
      return std::make_unique<Replay>(shared_from_this(), *gpu_, queue_, std::move(capture),
                                      schedule(tasks, replay_budget));
    });
  }

  std::unique_ptr<detail::Timestamp> timestamp() override {
    const Lock held = lock();
    return clock_.read(*this, queue_);
  }

  void save_pipeline_cache() {
    const Lock held = lock();
    queue_.compile_backlog();
    if (const auto error =
            checked("reading the pipeline cache", [this] { return pipelines_.save(); })) {
      detail::fail("save_pipeline_cache: cannot write ", pipelines_.cache_path().string(), ": ",
                   error.message());
    }
  }

 private:
  std::optional<detail::Slab> new_slab(std::size_t bytes, detail::Memory memory) override {
    return checked("allocating memory", [&] {
      return vulkan::new_slab(*gpu_, bytes,
                              memory == detail::Memory::host ? host_memory : device_memory);
    });
  }
  Ticket next_ticket() const override { return queue_.next_ticket(); }
  Ticket completed() override { return queue_.completed(); }
  void await(Ticket ticket) override { queue_.await(ticket); }

  static std::int64_t bytes_moved(const detail::Launch& launch) {
    std::int64_t bytes = 0;
    for (const detail::Operand& operand : launch.operands) {
      bytes += operand.layout.shape.count() * size_of(operand.type);
    }
    return bytes;
  }

  /// Spreads groups over two axes where one cannot hold them.
  std::array<std::uint32_t, 2> fold(const detail::Launch& launch, std::int64_t groups) const {
    constexpr std::int64_t max_groups = std::int64_t{1} << 31U;
    if (groups > max_groups) {
      detail::fail(launch.name, ": ", groups,
                   " groups of threads are above Vulkan's limit of 2^31");
    }
    const std::int64_t rows = detail::ceil_div(groups, features().max_groups_per_axis);
    return {static_cast<std::uint32_t>(detail::ceil_div(groups, rows)),
            static_cast<std::uint32_t>(rows)};
  }

  void add(const Command& command, const detail::Launch& launch) {
    if (capture_ != nullptr) return capture_->commands.push_back(command);
    queue_.add(command, launch.operands);
  }

  std::unique_ptr<const Gpu> gpu_;
  std::size_t largest_allocation_;
  Pipelines pipelines_;
  Clock clock_;
  Queue queue_;
  Capture* capture_ = nullptr;  // Set during `compile`, whose launches it receives.
};

}  // namespace tensorkit::vulkan
