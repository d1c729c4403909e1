#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include "tensorkit/core/device.hpp"
#include "tensorkit/core/error.hpp"
#include "tensorkit/graph/footprint.hpp"

namespace tensorkit {

/// Which of a model's layers are on a GPU: the first ones, so that activations cross over once in
/// each direction. The rest are on the CPU. Count the final norm with the head as the last layer.
class Placement {
 public:
  /// More `gpu_layers` than `layers` means all.
  Placement(std::int64_t layers, std::int64_t gpu_layers)
      : layers_(layers), gpu_layers_((std::min)(gpu_layers, layers)) {
    if (gpu_layers_ < 0) {
      detail::fail("Placement: ", gpu_layers, " of ", layers, " layers is a negative count");
    }
  }

  std::int64_t layers() const { return layers_; }
  std::int64_t gpu_layers() const { return gpu_layers_; }
  bool is_on_gpu(std::int64_t layer) const { return layer < gpu_layers_; }
  bool is_all_on_gpu() const { return gpu_layers_ == layers_; }

 private:
  std::int64_t layers_;
  std::int64_t gpu_layers_;
};

/// The placement with the most layers for which `gpu` reserves at most `budget` bytes; it may have
/// none. `build(placement)` makes the model and its optimizer, records the step, and drops them.
/// It is called in dry runs (see `footprint`), about log2(layers) times, and never for 0 layers.
template <std::invocable<const Placement&> Build>
Placement fit_layers(const DeviceHandle& gpu, std::int64_t layers, std::size_t budget,
                     const Build& build) {
  Placement best(layers, 0);
  // All layers are tried first, since they usually fit.
  for (std::int64_t count = layers, too_many = layers + 1; count > best.gpu_layers();
       count = (best.gpu_layers() + too_many) / 2) {
    const Placement trial(layers, count);
    if (footprint([&] { build(trial); }).fits(gpu, budget)) {
      best = trial;
    } else {
      too_many = count;
    }
  }
  return best;
}

}  // namespace tensorkit
