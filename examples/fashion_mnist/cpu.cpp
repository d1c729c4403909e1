#include "train.hpp"

void train_on(OnCpu /*unused*/, const Job& job) { train(tk::Cpu{}, job); }
