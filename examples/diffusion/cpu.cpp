#include "recorded_run.hpp"

Outcome run_on(OnCpu /*unused*/, const Blueprint& blueprint) {
  return run_recorded(tk::Cpu{}, blueprint);
}
