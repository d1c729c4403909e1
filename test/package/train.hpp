#pragma once

#include <cmath>

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

/// Whether a recorded step learns the slope of a line.
template <tk::Device D>
bool learns(const D& dev) {
  const tk::Tensor x = tk::tensor(dev, {1.0F, 2.0F, 3.0F});
  const tk::Var slope = tk::param(tk::zeros(dev, {}));
  tk::Sgd optimizer({slope}, {.lr = 0.1});
  const tk::Graph step = tk::record(dev, [&] {
    optimizer.step([&] { tk::mean((slope * x - 2 * x) * (slope * x - 2 * x)).backward(); });
  });
  for (int i = 0; i < 10; ++i) step.run();
  return std::abs(slope.value().item() - 2) < 1e-4;
}

/// Each is compiled in a file of its own, and is true without a device.
bool learns_on_vulkan();
bool learns_on_cuda();
