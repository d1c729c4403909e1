#include "recorded_trainer.hpp"

std::unique_ptr<Trainer> make_cpu_trainer(const Blueprint& blueprint) {
  return make_trainer_on(tk::Cpu{}, blueprint);
}
