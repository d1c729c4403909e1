// error: tensorkit: a real scalar beside an integer tensor
#include "mistake.hpp"

auto mistake(CpuTensor<std::int32_t> a) { return a * 0.5; }
