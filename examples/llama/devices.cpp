// Decides where the layers go, and how the ranks talk.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "../common/refuse.hpp"
#include "trainer.hpp"

namespace {

/// Without --gpu-memory, a tenth of what is free stays so, for the driver's own needs.
std::size_t budget_for(const Gpu& gpu, const Job& job, const Team& team) {
  const int sharing = (team.local_size + gpu.count - 1) / gpu.count;
  const std::size_t free = gpu.device.free_memory() / sharing;
  return job.gpu_memory > 0 ? std::min<std::size_t>(job.gpu_memory, free) : free / 10 * 9;
}

/// Limits the GPU's pool to the budget, if there is one, and finds what fits it by dry runs.
tk::Placement place_layers(const Gpu& gpu, const Blueprint& blueprint) {
  const Job& job = blueprint.job;
  const std::int64_t layers = blueprint.config.layers + 1;
  const bool automatic = job.gpu_layers == Job::layers_that_fit;
  if (!automatic && job.gpu_memory == 0) return {layers, job.gpu_layers};

  const std::size_t budget = budget_for(gpu, job, blueprint.team);
  gpu.device.limit_memory(budget);
  const auto build = [&](const tk::Placement& placement) {
    Blueprint trial = blueprint;
    trial.site = {gpu.device, placement, blueprint.team.mpi};
    const std::unique_ptr<Trainer> trainer = gpu.make_trainer(trial);
    if (!job.text.empty()) trainer->rehearse_prediction();
  };
  if (automatic) return tk::fit_layers(gpu.device, layers, budget, build);

  const tk::Placement wanted(layers, job.gpu_layers);
  const std::size_t needed = tk::footprint([&] { build(wanted); }).on(gpu.device).reserved;
  if (needed > budget) {
    refuse("--gpu-layers ", job.gpu_layers, " needs ", mebibytes(needed), ", but the GPU may take ",
           mebibytes(budget), "; --gpu-layers ",
           tk::fit_layers(gpu.device, layers, budget, build).gpu_layers(), " fits");
  }
  return wanted;
}

}  // namespace

std::unique_ptr<Trainer> make_trainer(Blueprint blueprint) {
  const Team& team = blueprint.team;
  Site& site = blueprint.site;
  std::optional<Gpu> gpu =
      with_backend(blueprint.job.gpu_layers == 0 ? "cpu" : blueprint.job.device,
                   [&team](auto backend) { return open_gpu(backend, team); });
  site.placement =
      gpu ? place_layers(*gpu, blueprint) : tk::Placement(blueprint.config.layers + 1, 0);
  if (site.placement.gpu_layers() == 0) gpu.reset();

  const bool direct = team.all(team.mpi && !blueprint.job.no_nccl && gpu && gpu->connect &&
                               site.placement.is_all_on_gpu() && team.local_size <= gpu->count);
  site.ranks = direct ? gpu->connect() : team.mpi;
  if (!gpu) return make_cpu_trainer(blueprint);
  site.gpu = gpu->device;
  return gpu->make_trainer(blueprint);
}
