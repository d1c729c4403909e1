#include "train.hpp"

void train_on_cpu(const Job& job) { train(tk::Cpu{}, job); }
