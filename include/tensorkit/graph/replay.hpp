#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/context.hpp"
#include "tensorkit/graph/arena.hpp"
#include "tensorkit/graph/dependencies.hpp"
#include "tensorkit/graph/lifetimes.hpp"
#include "tensorkit/graph/planner.hpp"
#include "tensorkit/graph/recording.hpp"

namespace tensorkit {

struct RecordOptions {
  /// False gives every temporary memory of its own.
  bool reuse = true;
  /// False runs each launch after the one before it, even where they are independent.
  bool overlap = true;
  /// The most bytes of a GPU's own memory that temporaries may take. Those with the least traffic
  /// for their size and life go to host-visible memory instead.
  std::size_t memory_budget = PlanOptions::unlimited;
  /// Pass one arena to several recordings to have them share it.
  Arena arena{};
};

namespace detail {

/// A recording with its temporaries planned and its launches compiled by their back ends.
TENSORKIT_ON_DEMAND
class Replay final : public ArenaTenant {
 public:
  static std::shared_ptr<Replay> make(Recording recording, const RecordOptions& options) {
    auto replay = std::make_shared<Replay>(std::move(recording), options);
    ArenaState<>& arena = replay->arena_.state();
    const std::lock_guard held(arena.mutex());
    for (const DevicePlan& device : replay->devices_) arena.reserve(*device.context, device.plan);
    replay->move_in();
    arena.add(replay);
    return replay;
  }

  Replay(Recording recording, const RecordOptions& options)
      : recording_(std::move(recording)),
        arena_(dry_run != nullptr ? Arena{} : options.arena),  // Real graphs may live in that one.
        overlap_(options.overlap) {
    for (const BufferRef& buffer : recording_.temporaries) {
      auto device = find_device(devices_, *buffer->context);
      if (device == devices_.end()) device = devices_.insert(device, {buffer->context.get()});
      device->temporaries.push_back(buffer.get());
    }
    for (DevicePlan& device : devices_) {
      const Context& context = *device.context;
      const std::vector requests = requests_for(device.temporaries, recording_.launches);
      std::size_t largest = context.largest_allocation();
      for (const BufferRequest& request : requests) {  // Only a dry run has larger ones.
        if (request.bytes > largest) largest = round_up(request.bytes, buffer_alignment);
      }
      device.plan = plan_memory(
          requests,
          {.reuse = options.reuse,
           .largest_allocation = largest,
           .fast_capacity = context.is_host() ? PlanOptions::unlimited : options.memory_budget});
    }
  }

  std::size_t launch_count() const { return recording_.launches.size(); }

  const Plan& plan(const Context& context) const {
    static const Plan nothing;
    const auto device = find_device(devices_, context);
    return device == devices_.end() ? nothing : device->plan;
  }

  void run() {
    const std::lock_guard held(arena_.state().mutex());
    if (dry_run != nullptr && interceptor == dry_run) return;
    if (is_dry_ && dry_run == nullptr) fail("graph: it was made in a dry run, and has no memory");
    if (recording()) return record_again();
    for (Buffer* buffer : recording_.written) buffer->note_write();
    // A profile and check mode look at one launch at a time.
    const bool stepwise = interceptor != nullptr || checking();
    for (const Segment& segment : segments_) {
      if (segment.executable && !stepwise) {
        segment.executable->run();
        continue;
      }
      for (const Step& step : segment.steps) {
        if (step.launch.kernel->on_host) {
          // The staging that it fills may still be in use by the run before.
          for (const Operand& operand : step.launch.operands) operand.buffer->context->sync();
        }
        submit(step.launch);
      }
    }
  }

  /// The compiled form of a recording that stays on `context`; null if it has no launches.
  Executable* executable_on(std::string_view op, const Context& context) const {
    if (segments_.empty()) return nullptr;
    const Segment& only = segments_.front();
    if (checking()) fail(op, ": check mode can check a graph only through run()");
    if (segments_.size() > 1 || !only.executable || only.steps[0].launch.context != &context) {
      fail(op, ": the graph has launches on a device other than ", context.name());
    }
    return only.executable.get();
  }

  void move_in() override {
    for (const DevicePlan& device : devices_) {
      for (std::size_t i = 0; i < device.temporaries.size(); ++i) {
        const PlannedBuffer& place = device.plan.buffers[i];
        place_within(*device.temporaries[i],
                     arena_.state().chunk(*device.context, device.plan, place.chunk), place.offset);
      }
    }
    if (!is_dry_) compile();
  }

 private:
  struct DevicePlan {
    Context* context = nullptr;
    std::vector<Buffer*> temporaries{};
    Plan plan{};
  };

  /// Launches in a row on one device, or one launch that the host does.
  struct Segment {
    std::vector<std::vector<std::uint32_t>> links;
    std::vector<Step> steps;
    std::unique_ptr<Executable> executable;
  };

  static auto find_device(auto& devices, const Context& context) -> decltype(devices.begin()) {
    return std::find_if(devices.begin(), devices.end(), [&context](const DevicePlan& device) {
      return same_device(*device.context, context);
    });
  }

  void compile() {
    std::vector<Segment> segments;
    for (std::span<const KeptLaunch<>> rest = recording_.launches; !rest.empty();) {
      Segment& segment = segments.emplace_back();
      const Launch first = rest.front().view();
      DependencyTracker<> tracker;
      do {
        const Launch launch = rest.front().view();
        std::vector<std::uint32_t>& after = segment.links.emplace_back(tracker.add(launch));
        if (!overlap_ && !segment.steps.empty()) {
          after = {static_cast<std::uint32_t>(segment.steps.size() - 1)};
        }
        segment.steps.push_back({launch, after});
        rest = rest.subspan(1);
      } while (!rest.empty() && !first.kernel->on_host && !rest.front().view().kernel->on_host &&
               rest.front().view().context == first.context);
      // Check mode waits for each launch, which a back end cannot do while it compiles.
      if (!first.kernel->on_host && !checking()) {
        segment.executable = first.context->compile(segment.steps);
      }
    }
    segments_ = std::move(segments);
  }

  /// Inside another recording, the launches join it with temporaries for its own plan.
  void record_again() const {
    std::map<const Buffer*, BufferRef> fresh;
    for (const BufferRef& buffer : recording_.temporaries) {
      fresh.emplace(buffer.get(), allocate(*buffer->context, buffer->bytes));
    }
    for (KeptLaunch<> launch : recording_.launches) {
      for (Operand& operand : launch.operands()) {
        const auto found = fresh.find(operand.buffer);
        if (found != fresh.end()) operand.buffer = found->second.get();
      }
      submit(launch.view());
    }
  }

  Recording recording_;
  Arena arena_;
  bool overlap_;
  bool is_dry_ = dry_run != nullptr;
  std::vector<DevicePlan> devices_;
  std::vector<Segment> segments_;  // Last, so that they go before the memory that they use.
};

}  // namespace detail
}  // namespace tensorkit
