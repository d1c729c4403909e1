#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "job.hpp"

namespace tensorkit {
class Ranks;
}

/// The processes that mpirun has started for one job. By default, this one alone.
struct Team {
  int rank = 0;
  int size = 1;
  int local_rank = 0;  ///< Among those on this machine.
  int local_size = 1;
  int core_sharers = 1;                ///< Those that may run on this one's cores, itself included.
  std::int64_t samples_before = 0;     ///< That the earlier ranks take of each step.
  std::int64_t samples_of_others = 0;  ///< That all other ranks take.
  double batch_weight = 1;             ///< This rank's batch size over the mean of all ranks'.
  std::shared_ptr<const tensorkit::Ranks> mpi{};

  /// Whether this is the rank that reports and saves.
  bool leads() const { return rank == 0; }

  std::int64_t samples_per_step(const Job& job) const {
    return job.accumulate * job.batch + samples_of_others;
  }

  /// Waits for all ranks, and returns each one's value.
  template <class T>
  std::vector<T> gather(const T& value) const {
    std::vector<T> values(size, value);
    gather_bytes(std::as_bytes(std::span(&value, 1)), values.data());
    return values;
  }

  /// Waits for all ranks, and tells whether it holds on each.
  bool all(bool condition) const;

 private:
  void gather_bytes(std::span<const std::byte> own, void* all) const;
};

/// Starts MPI only if a launcher has started this process.
Team join_team(const Job& job);
