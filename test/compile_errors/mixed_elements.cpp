// error: tensorkit: operands have different element types; convert one with cast<T>(e)
#include "mistake.hpp"

auto mistake(CpuTensor<float> a, CpuTensor<tk::f16> b) { return a * b; }
