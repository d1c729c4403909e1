#include "refuse.hpp"
#include "trainer.hpp"

std::unique_ptr<Trainer> make_trainer(const Blueprint& blueprint) {
  const std::string& device = blueprint.job.device;
  const auto allows = [&](const char* name) { return device == name || device == "auto"; };
  std::unique_ptr<Trainer> trainer;
#ifdef TENSORKIT_HAVE_CUDA
  if (allows("cuda")) trainer = make_cuda_trainer(blueprint);
#endif
#ifdef TENSORKIT_HAVE_VULKAN
  if (!trainer && allows("vulkan")) trainer = make_vulkan_trainer(blueprint);
#endif
  if (!trainer && allows("cpu")) trainer = make_cpu_trainer(blueprint);
  if (!trainer) refuse("no ", device, " device: this program was built without that back end");
  return trainer;
}
