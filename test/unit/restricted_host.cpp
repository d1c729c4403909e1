// A host program that is built with -fno-exceptions, and has the macros of windows.h. It passes
// by reaching its error handler with the right message, after a right result.

// The standard library and Eigen look after themselves.
#include <Eigen/Core>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <mutex>
#include <numeric>
#include <string_view>
#include <thread>

// NOLINTBEGIN(readability-identifier-naming)
#define min(a, b) (((a) < (b)) ? (a) : (b))
#define max(a, b) (((a) > (b)) ? (a) : (b))
#define near
#define far
// NOLINTEND(readability-identifier-naming)

#include "tensorkit/tensorkit.hpp"

namespace tk = tensorkit;

int main() {
  const tk::Tensor x = tk::tensor(tk::Cpu{1}, {1.0F, 2.0F, 3.0F});
  if (tk::sum((tk::max)(x, 2)).item() != 7) return EXIT_FAILURE;
  tk::set_error_handler([](const char* message) {
    std::_Exit(std::string_view(message).starts_with("reshape:") ? EXIT_SUCCESS : EXIT_FAILURE);
  });
  x.reshape({2});
  return EXIT_FAILURE;
}
