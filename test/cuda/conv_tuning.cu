// Times every tiling of the f16 convolution kernels, to fill in `Tuned` in cuda/conv_tiling.hpp.
// It is not part of the build: docs/convolution.md has the command.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <limits>
#include <utility>

#include "cuda/conv_plans.hpp"

namespace conv_tuning {

namespace tk = tensorkit;
using namespace tk::cuda::convolution;
using tk::cuda::Target;
using tk::test::ForcedPlan;

/// The library's tilings, and after them some others to try.
template <Pass P>
struct Candidates : Tuned<tk::f16, P> {
  using Library = Tuned<tk::f16, P>;
  static constexpr int sizes = Library::sizes + 4;

  static constexpr Tiling tiling(Target target, int size) {
    if (size < Library::sizes || target == Target::sm_75) return Library::tiling(target, size);
    constexpr std::array<Tiling, 4> with_wgmma{{{128, 256, 8, 1, 4, 1, 0, false},
                                                {256, 128, 16, 1, 4, 1, 0, true},
                                                {128, 128, 8, 1, 3, 2, 0, true},
                                                {128, 128, 8, 1, 6, 1, 0, true}}};
    constexpr std::array<Tiling, 4> with_mma{{{256, 128, 4, 2, 2, 1, 0},
                                              {128, 128, 2, 2, 3, 2, 0},
                                              {128, 128, 2, 2, 2, 2, 0},
                                              {128, 128, 2, 4, 3, 2, 0}}};
    return (target == Target::sm_90a ? with_wgmma : with_mma)[size - Library::sizes];
  }
};

/// 3 by 3, on one image.
struct Layer {
  int channels;
  int outputs;
  int side;
};

constexpr std::array<Layer, 7> layers{{{256, 256, 512},
                                       {512, 512, 128},
                                       {320, 320, 64},
                                       {128, 128, 512},
                                       {128, 8, 512},
                                       {640, 640, 32},
                                       {1280, 1280, 8}}};

template <class Call>
double microseconds(const tk::Cuda& device, const Call& call) {
  constexpr int calls = 20;
  const tk::Graph graph = tk::record(device, [&] {
    for (int index = 0; index < calls; ++index) call();
  });
  double best = std::numeric_limits<double>::infinity();
  for (int round = 0; round < 4; ++round) {
    const auto start = std::chrono::steady_clock::now();
    graph.run();
    device.sync();
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    best = std::min(best, time.count() / calls);
  }
  return best;
}

template <tk::FloatElement T>
tk::detail::View image(const tk::Cuda& device, int count, int channels, int side) {
  return tk::randn<T>(device, {count, side, side, channels}, 1)
      .transpose(1, 3)
      .transpose(2, 3)
      .view();
}

/// A line for each plan. `cycles` is what its time implies for that member of its tiling.
template <Pass P>
void time_plans(const tk::Cuda& device, const Layer& layer) {
  using Policy = Candidates<P>;
  constexpr bool forward = P == Pass::forward;
  const auto [channels, outputs, side] = layer;
  const auto x = image<tk::f16>(device, 1, channels, side);
  const auto y = image<tk::f16>(device, 1, outputs, side);
  const auto w = (forward ? image<tk::f16> : image<float>)(device, outputs, channels, 3);
  const tk::detail::ConvShape<> shape("conv2d", x.shape(), w.shape(), {.padding = 1});
  const auto access = forward ? tk::detail::Access::read : tk::detail::Access::write;
  const auto operands = in_groups("conv2d", shape, x, w, y, {}, access);

  auto& context = static_cast<tk::cuda::Context&>(device.context());
  const Target target = tk::cuda::compiled_target<tk::f16>(context, "conv2d");
  const int multiprocessors = context.properties().multiProcessorCount;
  const double cycles_a_microsecond =
      tk::cuda::device_attribute(device.index(), cudaDevAttrClockRate) / 1e3;
  const Product product = product_of(P, tk::DType::f16, 1, side * side, outputs, 9 * channels);
  const Plan chosen = quickest_plan<typename Policy::Library>(product, target, multiprocessors);
  for (int size = 0; size < Policy::sizes; ++size) {
    const Tiling tiling = Policy::tiling(target, size);
    std::int64_t last_pieces = 0;
    for (int waves = 0; waves <= 4; ++waves) {
      const Plan plan(
          product, size,
          std::max(product.fewest_pieces(), waves * multiprocessors / product.tiles(tiling)));
      if (std::exchange(last_pieces, plan.pieces) == plan.pieces) continue;
      const double time =
          microseconds(device, [&] { ForcedPlan<Policy>::multiply(operands, size, plan.pieces); });
      std::printf(
          "%s %d>%d@%d size %d pieces %3d: %7.1f us, %3.0f TFLOP/s, cycles %5.0f%s\n",
          forward ? "forward" : "weights", channels, outputs, side, size,
          static_cast<int>(plan.pieces), time, 18e-6 * channels * outputs * side * side / time,
          time * cycles_a_microsecond / steps_in_turn(product, tiling, plan, multiprocessors),
          size == chosen.size && plan.pieces == chosen.pieces ? ", chosen" : "");
    }
  }
}

}  // namespace conv_tuning

int main() {
  using namespace conv_tuning;
  const tensorkit::Cuda device;
  for (const Layer& layer : layers) {
    time_plans<Pass::forward>(device, layer);
    time_plans<Pass::weight_gradient>(device, layer);
  }
}
