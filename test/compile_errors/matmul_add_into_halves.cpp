// error: tensorkit: matmul_add adds into a float tensor
#include "mistake.hpp"

void mistake(CpuTensor<tk::bf16> target, CpuTensor<tk::bf16> a) { tk::matmul_add(target, a, a); }
