#pragma once

#include <algorithm>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <ctime>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "tensorkit/core/context.hpp"
#include "tensorkit/core/layout.hpp"
#include "tensorkit/cpu/memory.hpp"
#include "tensorkit/cpu/thread_pool.hpp"

namespace tensorkit::cpu {

using detail::ceil_div;
using detail::Interval;
using detail::Launch;
using detail::Operand;

/// About as many elements as are worth handing to another thread. Work is cut by shape alone,
/// never by the number of threads, so that number cannot change a result.
inline constexpr std::int64_t task_elements = std::int64_t{1} << 14;

/// Part `index` of [0, count), cut into parts of `size`.
constexpr Interval part_of(std::int64_t count, std::int64_t size, std::int64_t index) {
  return {index * size, (std::min)(count, (index + 1) * size)};
}

/// The CPU with some number of threads. There is no queue: a launch runs when it is made.
/// Contexts live as long as the process, so tensors need not count references to them.
class Context final : public detail::Context {
 public:
  explicit Context(int threads) : detail::Context(true), pool_(threads) {}

  int threads() const { return pool_.threads(); }

  /// Calls `task(i)` for each i in [0, count), on all threads.
  void parallel_for(std::int64_t count, Task task) {
    if (count == 1) return task(0);
    pool_.run(count, task);
  }

  std::string name() const override { return detail::text("CPU (", threads(), " threads)"); }

  std::shared_ptr<detail::Context> share() override { return {std::shared_ptr<void>(), this}; }

  detail::BufferRef allocate(std::size_t bytes, detail::Memory /*unused*/) override {
    detail::BufferRef buffer(Heap::allocate(bytes));
    buffer->context = share();
    return buffer;
  }

  detail::BufferRef borrow(const detail::Place& place, std::size_t bytes,
                           std::shared_ptr<const void> owner) override {
    detail::BufferRef buffer = allocate(0, detail::Memory::host);
    buffer->bytes = bytes;
    buffer->origin = Buffer::Origin::borrowed;
    buffer->place = place;
    buffer->owner = std::move(owner);
    return buffer;
  }

  std::size_t largest_allocation() const override {
    return (std::numeric_limits<std::ptrdiff_t>::max)();
  }
  MemoryUse memory_use() const override { return Heap::instance().use(); }
  void trim() override { Heap::instance().trim(); }

  void copy(const Launch& launch) override {
    constexpr std::int64_t task_bytes = task_elements * 16;
    const std::int64_t bytes = launch.operands[0].layout.shape[0];
    parallel_for(ceil_div(bytes, task_bytes), [&](std::int64_t task) {
      const Interval part = part_of(bytes, task_bytes, task);
      std::memcpy(launch.operands[1].host() + part.begin, launch.operands[0].host() + part.begin,
                  static_cast<std::size_t>(part.size()));
    });
  }

  detail::Ticket flush() override { return 0; }
  bool reached(detail::Ticket /*unused*/) override { return true; }
  void wait(detail::Ticket /*unused*/) override {}

  std::unique_ptr<detail::Executable> compile(std::span<const detail::Step> steps) override {
    return std::make_unique<TaskList>(steps);
  }

  std::unique_ptr<detail::Timestamp> timestamp() override { return std::make_unique<Moment>(); }

  /// Column sums add a piece's rows in f32, four at a time, so pieces bound their error.
  std::int64_t reduce_piece(const detail::ReduceExtents& extents) const override {
    return extents.inner > 1 ? 256 : task_elements * 4;
  }

  std::int64_t row_group(std::int64_t /*rows*/, std::int64_t /*width*/) const override {
    return 64;
  }

 private:
  class TaskList final : public detail::Executable {
   public:
    explicit TaskList(std::span<const detail::Step> steps) : steps_(steps) {}
    void run() override {
      for (const detail::Step& step : steps_) step.launch.kernel->run(step.launch);
    }

   private:
    std::span<const detail::Step> steps_;
  };

  class Moment final : public detail::Timestamp {
   public:
    Moment() { clock_gettime(CLOCK_MONOTONIC, &at_); }  // <chrono> is slow to compile.
    double seconds_since(const Timestamp& earlier) const override {
      const timespec& start = static_cast<const Moment&>(earlier).at_;
      return static_cast<double>(at_.tv_sec - start.tv_sec) +
             static_cast<double>(at_.tv_nsec - start.tv_nsec) * 1e-9;
    }

   private:
    timespec at_{};
  };

  ThreadPool pool_;
};

}  // namespace tensorkit::cpu
