#include <cstdlib>

#include "train.hpp"

int main() {
#ifdef WITH_VULKAN
  if (!learns_on_vulkan()) return EXIT_FAILURE;
#endif
#ifdef WITH_CUDA
  if (!learns_on_cuda()) return EXIT_FAILURE;
#endif
  return learns(tk::Cpu{}) ? EXIT_SUCCESS : EXIT_FAILURE;
}
