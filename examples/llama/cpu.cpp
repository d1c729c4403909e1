#include <algorithm>
#include <thread>

#include "recorded_trainer.hpp"

namespace {

/// The ranks on one machine share its cores.
tk::Cpu cpu_for(const Team& team) {
  if (team.local_size == 1) return {};
  const int share = static_cast<int>(std::thread::hardware_concurrency()) / team.local_size;
  return tk::Cpu{std::clamp(share, 1, tk::cpu::available_cores())};
}

}  // namespace

template <tk::FloatElement T>
std::unique_ptr<Trainer> make_split_trainer(const Blueprint& blueprint,
                                            const tk::RecordOptions& options,
                                            const Offload<T, tk::Cpu>& offload) {
  return std::make_unique<RecordedTrainer<T, tk::Cpu>>(cpu_for(blueprint.team), blueprint, options,
                                                       offload);
}

template std::unique_ptr<Trainer> make_split_trainer(const Blueprint&, const tk::RecordOptions&,
                                                     const Offload<float, tk::Cpu>&);
template std::unique_ptr<Trainer> make_split_trainer(const Blueprint&, const tk::RecordOptions&,
                                                     const Offload<tk::bf16, tk::Cpu>&);
template std::unique_ptr<Trainer> make_split_trainer(const Blueprint&, const tk::RecordOptions&,
                                                     const Offload<tk::f16, tk::Cpu>&);

std::unique_ptr<Trainer> make_cpu_trainer(const Blueprint& blueprint) {
  return make_trainer_on(cpu_for(blueprint.team), blueprint, {});
}
