#include <algorithm>

#include "recorded_trainer.hpp"

namespace {

tk::Cpu cpu_for(const Team& team) {
  return tk::Cpu{std::max(tk::cpu::available_cores() / team.core_sharers, 1)};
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
