#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;
using Array = tk::Tensor<float, tk::Cpu>;

float five_expressions(const Array& a, const Array& b) {
  const Array c = a * b + 1.0F;
  const Array d = tk::exp(-c) / (a + b);
  const Array e = tk::sqrt(tk::abs(d)) - 0.5F * a;
  const Array f = tk::tanh(e) * tk::max(c, d);
  return tk::sum((f - a) * (f - a)).item();
}
