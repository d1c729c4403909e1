// Every header that MinGW can compile, after windows.h and its macros.
#ifdef _WIN32
#include <windows.h>
#endif

#include <cstdlib>

#include <tensorkit/devices.hpp>
#include <tensorkit/graph/plan_svg.hpp>
#include <tensorkit/interop/eigen.hpp>
#include <tensorkit/interop/mdspan.hpp>
#include <tensorkit/io/checkpoint.hpp>
#include <tensorkit/vk.hpp>

#include "train.hpp"

int main() {
  const tk::Tensor x = tk::tensor(tk::Cpu{}, {1.0F, 2.0F});
  tk::SafetensorsWriter writer;
  writer.add("x", x);
  for (int i = 0; i < 2; ++i) writer.save("x.safetensors");
  const bool reads =
      tk::Safetensors("x.safetensors").load<float>(tk::Cpu{}, "x").to_vector() == x.to_vector();
  const bool trains =
      tk::with_device<tk::Vulkan, tk::Cpu>("auto", [](auto dev) { return learns(dev); });
  return reads && trains ? EXIT_SUCCESS : EXIT_FAILURE;
}
