// error: tensorkit: class labels are int32
#include "mistake.hpp"

auto mistake(CpuTensor<float> logits, CpuTensor<std::uint8_t> labels) {
  return tk::cross_entropy(logits, labels);
}
