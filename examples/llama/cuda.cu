#include <tensorkit/cuda.hpp>
#include <tensorkit/devices.hpp>
#ifdef TENSORKIT_HAVE_NCCL
#include <tensorkit/cuda/nccl.hpp>
#endif

#include "recorded_trainer.hpp"

int gpu_count(OnCuda /*unused*/) { return tk::gpu_count<tk::Cuda>(); }

std::optional<Gpu> open_gpu(OnCuda /*unused*/, const Team& team) {
  const int count = tk::Cuda::count();
  const bool take_turns = team.local_size > 1 && count > 0;
  // If GPU 0 stayed the current device, every rank would make a context there too.
  if (take_turns) tk::cuda::check("Cuda", cudaSetDevice(team.local_rank % count));
  const tk::Cuda device = take_turns ? tk::Cuda{team.local_rank % count} : tk::Cuda{};
  Gpu gpu{.device = device, .count = count};
  gpu.make_trainer = [device](const Blueprint& blueprint) {
    // The step's kernels follow one another faster in one chain than across branches.
    return make_trainer_on(device, blueprint, {.overlap = false});
  };
#ifdef TENSORKIT_HAVE_NCCL
  gpu.connect = [device, team] {
    const tk::NcclId id = team.gather(team.leads() ? tk::Nccl::new_id() : tk::NcclId{})[0];
    return std::make_shared<const tk::Nccl>(device, id,
                                            tk::NcclOptions{.rank = team.rank, .size = team.size});
  };
#endif
  return gpu;
}
