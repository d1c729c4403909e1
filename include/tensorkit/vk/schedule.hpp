#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

// Ordering a recording's commands, and cutting them into submissions. Needs no device.

namespace tensorkit::vulkan {

/// How much one submission may hold. Desktop drivers reset a device that spends seconds on one.
struct SubmissionBudget {
  std::size_t commands = 0;
  std::int64_t work = 0;  ///< In bytes moved.
};

/// Arithmetic that takes about as long as moving one byte, on a modest GPU.
inline constexpr std::int64_t flops_per_byte = 64;
/// Small, so that the device starts while the host is still queueing.
inline constexpr SubmissionBudget eager_budget{256, std::int64_t{1} << 30U};
/// A fraction of a second on an integrated GPU.
inline constexpr SubmissionBudget replay_budget{4096, std::int64_t{8} << 30U};

/// A command, to the scheduler. Those of one level are independent, and follow all lower levels.
struct Task {
  std::uint32_t level = 0;
  std::int64_t work = 0;
};

/// A task's turn, and what separates it from the turn before.
struct Turn {
  enum class After : std::uint8_t { nothing, barrier, submission };

  std::size_t task = 0;
  After after = After::nothing;
};

/// Puts one barrier between levels. Only a task that is over budget by itself makes a submission
/// so.
inline std::vector<Turn> schedule(std::span<const Task> tasks, const SubmissionBudget& budget) {
  std::vector<Turn> turns(tasks.size());
  for (std::size_t task = 0; task < tasks.size(); ++task) turns[task].task = task;
  std::sort(turns.begin(), turns.end(), [tasks](const Turn& a, const Turn& b) {
    return std::pair(tasks[a.task].level, a.task) < std::pair(tasks[b.task].level, b.task);
  });
  SubmissionBudget spent;
  std::uint32_t level = 0;
  for (Turn& turn : turns) {
    const Task& task = tasks[turn.task];
    if (spent.commands == 0 || spent.commands == budget.commands ||
        spent.work + task.work > budget.work) {
      turn.after = Turn::After::submission;
      spent = {};
    } else if (task.level != level) {
      turn.after = Turn::After::barrier;
    }
    level = task.level;
    spent = {spent.commands + 1, spent.work + task.work};
  }
  return turns;
}

}  // namespace tensorkit::vulkan
