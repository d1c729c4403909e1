#include "recorded_run.hpp"

Outcome run_on_cpu(const Blueprint& blueprint) { return run_on(tk::Cpu{}, blueprint); }
