#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <thread>
#include <utility>
#include <vector>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/function_ref.hpp"

namespace tensorkit::cpu {

using Task = detail::FunctionRef<void(std::int64_t)>;

/// Fork and join for loops that last microseconds. The caller works too, and never waits for a
/// worker that has not started, so a busy machine or a forked child only loses the speed-up.
/// Workers are detached: a pool must never be destroyed.
class ThreadPool {
 public:
  explicit ThreadPool(int threads) : shares_(static_cast<std::size_t>(threads)) {}

  int threads() const { return static_cast<int>(shares_.size()); }

  /// Calls `task(i)` for each i in [0, count), and returns when all are done. If a task throws, so
  /// does this. While another loop has the pool, the caller runs them all.
  TENSORKIT_OUTLINE void run(std::int64_t count, Task task) {
    if (count < 2 || threads() == 1 || taken_.exchange(true, std::memory_order_acquire)) {
      for (std::int64_t i = 0; i < count; ++i) task(i);
      return;
    }
    if (started_ < shares_.size()) start_workers();
    // Each thread starts on the same part every time, which keeps its data in its own cache.
    for (std::int64_t part = 0; Share & share : shares_) {
      share.next.store(count * part / threads(), std::memory_order_relaxed);
      share.end = count * ++part / threads();
    }
    task_.store(&task);
    generation_.fetch_add(1);
    if (sleepers_.load() != 0) generation_.notify_all();
    work(0, task);
    task_.store(nullptr);
    for (int spins = 0; working_.load() != 0; ++spins) relax(spins);
    const std::exception_ptr failure = std::exchange(failure_, nullptr);
    failed_.store(false, std::memory_order_relaxed);
    taken_.store(false, std::memory_order_release);
    if (failure) std::rethrow_exception(failure);
  }

 private:
  static constexpr std::size_t cache_line = 128;
  /// A worker stays awake for a few hundred microseconds, which spans the gaps within a step.
  static constexpr int spins_before_sleep = 4096;

  struct alignas(cache_line) Share {
    std::atomic<std::int64_t> next{0};
    std::int64_t end = 0;
  };

  static void relax(int spins) {
    if (spins % 64 == 63) return std::this_thread::yield();
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
  }

  /// Keeps the loop's first exception, such as running out of memory, for its caller.
  template <std::invocable Fn>
  void guarded(Fn fn) noexcept {
#ifdef __cpp_exceptions
    try {
      fn();
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
#else
    fn();
#endif
  }

  /// The others take the share of a thread that the system will not start.
  TENSORKIT_COLD void start_workers() {
    for (; started_ < shares_.size(); ++started_) {
      guarded([this] { std::thread([this, home = started_] { serve(home); }).detach(); });
    }
    failure_ = nullptr;
    failed_.store(false);
  }

  /// Does the thread's own share, and then helps with the others.
  void work(std::size_t home, Task task) noexcept {
    for (std::size_t visited = 0; visited < shares_.size(); ++visited) {
      Share& share = shares_[(home + visited) % shares_.size()];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const std::int64_t i = share.next.fetch_add(1, std::memory_order_relaxed);
        if (i < share.end) guarded([&] { task(i); });
      }
    }
  }

  [[noreturn]] void serve(std::size_t home) {
    for (std::uint32_t seen = 0;;) {
      for (int spins = 0; generation_.load() == seen; ++spins) {
        if (spins < spins_before_sleep) {
          relax(spins);
        } else {
          sleepers_.fetch_add(1);
          generation_.wait(seen);
          sleepers_.fetch_sub(1);
        }
      }
      seen = generation_.load();
      working_.fetch_add(1);
      if (const Task* task = task_.load()) work(home, *task);
      working_.fetch_sub(1);
    }
  }

  std::vector<Share> shares_;
  std::size_t started_ = 1;  // The caller is thread 0.
  std::atomic<bool> taken_{false};
  std::atomic<bool> failed_{false};
  std::exception_ptr failure_;
  alignas(cache_line) std::atomic<std::uint32_t> generation_{0};
  std::atomic<const Task*> task_{nullptr};
  std::atomic<int> sleepers_{0};
  alignas(cache_line) std::atomic<int> working_{0};
};

}  // namespace tensorkit::cpu
