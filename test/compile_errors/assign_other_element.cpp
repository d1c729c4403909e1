// error: tensorkit: operands have different element types
#include "mistake.hpp"

void mistake(CpuTensor<tk::bf16> a, CpuTensor<float> b) { a.assign(b); }
