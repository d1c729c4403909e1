#pragma once

#include <cstdint>

#include "tensorkit/tensorkit.hpp"

namespace tk = tensorkit;

template <tk::Element T>
using CpuTensor = tk::Tensor<T, tk::Cpu>;

/// Stands for a GPU, so that no toolkit is needed.
struct OtherDevice : tk::Cpu {
  using Cpu::Cpu;
};
