// error: tensorkit: this would cut a Var's gradient; keep the result in a Var
#include "mistake.hpp"

CpuTensor<float> mistake(const tk::Var<float, tk::Cpu>& w) { return w * 2; }
