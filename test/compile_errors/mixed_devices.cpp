// error: tensorkit: operands are on different devices; move one with to(device)
#include "mistake.hpp"

auto mistake(CpuTensor<float> a, tk::Tensor<float, OtherDevice> b) { return a + b; }
