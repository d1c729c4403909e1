// error: tensorkit: adamw_step needs f32 weights and moments
#include "mistake.hpp"

void mistake(CpuTensor<tk::bf16> w, CpuTensor<float> g, CpuTensor<float> m, CpuTensor<float> v) {
  tk::adamw_step(w, g, m, v, {}, 1);
}
