// error: tensorkit: this op needs an integer element type
#include "mistake.hpp"

auto mistake(CpuTensor<float> a) { return a % a; }
