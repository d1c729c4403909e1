// error: tensorkit: this op needs a float element type
#include "mistake.hpp"

auto mistake(CpuTensor<std::int32_t> a) { return tk::exp(a); }
