#include <Eigen/Core>

using Array = Eigen::ArrayXf;

float five_expressions(const Array& a, const Array& b) {
  const Array c = a * b + 1.0F;
  const Array d = (-c).exp() / (a + b);
  const Array e = d.abs().sqrt() - 0.5F * a;
  const Array f = e.tanh() * c.max(d);
  return ((f - a) * (f - a)).sum();
}
