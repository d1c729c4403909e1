#include <cstdlib>
#include <vector>

#include <tensorkit/tensorkit.hpp>

int main() {
  namespace tk = tensorkit;
  const auto x = tk::tensor(tk::Cpu{}, std::vector<float>{1, 2, 3}, {3});
  return tk::sum(x * x).item() == 14 ? EXIT_SUCCESS : EXIT_FAILURE;
}
