#include "team.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#ifdef TENSORKIT_HAVE_MPI
#include <tensorkit/mpi.hpp>
#endif

#include "../common/refuse.hpp"

bool Team::all(bool condition) const { return std::ranges::min(gather<int>(condition)) != 0; }

#ifdef TENSORKIT_HAVE_MPI

void Team::gather_bytes(std::span<const std::byte> own, void* all) const {
  if (mpi) static_cast<const tensorkit::Mpi&>(*mpi).gather(own, all);
}

Team join_team(const Job& job) {
  // Open MPI's mpirun sets the first, and MPICH's and Slurm's launchers one of the others.
  const std::array marks{"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"};
  if (std::ranges::none_of(marks, [](const char* name) { return std::getenv(name); })) return {};
  const auto mpi = std::make_shared<const tensorkit::Mpi>();
  Team team{.rank = mpi->rank(),
            .size = mpi->size(),
            .local_rank = mpi->local_rank(),
            .local_size = mpi->local_size(),
            .core_sharers = mpi->core_sharers(),
            .mpi = mpi};
  std::int64_t batches = 0;
  for (int rank = 0;
       const auto& [batch, count] : team.gather(std::array{job.batch, job.accumulate})) {
    if (rank < team.rank) team.samples_before += batch * count;
    if (rank++ != team.rank) team.samples_of_others += batch * count;
    batches += count;
  }
  team.batch_weight = static_cast<double>(job.batch * batches) / team.samples_per_step(job);
  return team;
}

#else

void Team::gather_bytes(std::span<const std::byte> /*own*/, void* /*all*/) const {}

Team join_team(const Job& /*job*/) {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    const char* size = std::getenv(name);
    if (size != nullptr && std::atoi(size) > 1) {
      refuse("mpirun has started ", size, " ranks, but this program was built without MPI");
    }
  }
  return {};
}

#endif
