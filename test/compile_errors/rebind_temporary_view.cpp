// error: tensorkit: = on a temporary view would do nothing
#include "mistake.hpp"

void mistake(CpuTensor<float> a, CpuTensor<float> b) { a.slice(0, 0, 1) = b; }
