#pragma once

#include <cstddef>

#include "tensorkit/cuda/conv_operands.hpp"
#include "tensorkit/cuda/launch.hpp"
#include "tensorkit/gpu/conv_direct.hpp"

// The forward pass of narrow groups, which would leave the tiles of a matrix product nearly empty.

namespace tensorkit::cuda::convolution {

struct DirectArguments {
  Patches patches;
  const void* weights;
  Destination destination;
  const void* bias;  ///< Null if there is none.
  bool bias_is_f32;
  unsigned packs;
  unsigned channels;  ///< Of a group.
  unsigned taps_down;
  Extent across;
};

/// `Run` is `gpu::DirectConv::run`.
template <FloatElement T, int Run>
class DirectWorker {
 public:
  TENSORKIT_DEVICE explicit DirectWorker(const DirectArguments& arguments) : a_(arguments) {
    unsigned block = blockIdx.x;
    pack_ = a_.across.split(block) * group_packs + threadIdx.x % group_packs;
    first_pixel_ = block * pixel_step * pixels + threadIdx.x / group_packs;
#pragma unroll
    for (int k = 0; k < pixels; ++k) windows_[k] = a_.patches.row(first_pixel_ + k * pixel_step);
  }

  TENSORKIT_DEVICE void run() const {
    if (pack_ >= a_.packs) return;
    const Pack<float> bias = a_.bias == nullptr ? Pack<float>{}
                             : a_.bias_is_f32   ? own_pack<float>(a_.bias)
                                                : own_pack<T>(a_.bias);
    Sums sums;
#pragma unroll
    for (Pack<float>& sum : sums.items) sum = bias;
#pragma unroll 1
    for (unsigned row = 0; row < a_.taps_down; ++row) {
      const Sums terms = window_row(row);
#pragma unroll
      for (int k = 0; k < pixels; ++k) {
        sums[k] = make_pack([&](int lane) { return sums[k][lane] + terms[k][lane]; });
      }
    }
#pragma unroll
    for (int k = 0; k < pixels; ++k) {
      const unsigned pixel = first_pixel_ + k * pixel_step;
      if (pixel >= a_.patches.rows) break;
      Destination::store<T, pack_size>(a_.destination.row<T>(0, 0, pixel) + pack_ * pack_size,
                                       sums[k], false);
    }
  }

 private:
  static constexpr unsigned group_packs = gpu::DirectConv::group_packs;
  static constexpr unsigned pixel_step = gpu::DirectConv::group / group_packs;
  static constexpr int pixels = gpu::DirectConv::thread_pixels;

  using Sums = Array<Pack<float>, pixels>;
  struct alignas(Run * sizeof(T)) Weights {
    Array<BitsOf<T>, Run> of;
  };

  template <FloatElement Stored>
  TENSORKIT_DEVICE Pack<float> own_pack(const void* values) const {
    return static_cast<const RawPack<Stored, true>*>(values)[pack_].unpack();
  }

  TENSORKIT_DEVICE Sums window_row(unsigned row) const {
    const Patches& patches = a_.patches;
    const auto taps_across = static_cast<unsigned>(patches.taps_across.size);
    const unsigned runs = Run < pack_size ? 1 : a_.channels / pack_size;  // 1 or 2
    const unsigned filter = a_.taps_down * taps_across * runs;
    const Weights* weights = static_cast<const Weights*>(a_.weights) + pack_ * pack_size * filter +
                             row * taps_across * runs;
    const std::byte* const first = patches.data + (pack_ & (0U - runs)) * sizeof(RawPack<T, true>);
    Sums sums{};
#pragma unroll 1
    for (unsigned step = 0; step < taps_across * runs; ++step) {
      const unsigned y = row * patches.down.dilation;
      const unsigned x = (step >> (runs - 1)) * patches.across.dilation;
      const Patches::Column tap{patches.strides.offset({0, y, x}) +
                                    (step & (runs - 1)) * unsigned{sizeof(RawPack<T, true>)},
                                y, x};
      const auto own = make_pack([&](int lane) { return weights[lane * filter + step]; });
      Array<RawPack<T, true>, pixels> loaded;
#pragma unroll
      for (int k = 0; k < pixels; ++k) {
        const unsigned offset = patches.has(windows_[k], tap) ? windows_[k].offset + tap.offset : 0;
        loaded[k] = *reinterpret_cast<const RawPack<T, true>*>(first + offset);
      }
#pragma unroll
      for (int k = 0; k < pixels; ++k) {
        const Pack<float> values =
            (patches.has(windows_[k], tap) ? loaded[k] : RawPack<T, true>{}).unpack();
#pragma unroll
        for (int at = 0; at < pack_size * Run; ++at) {
          const int lane = at / Run;
          sums[k][lane] += widen<T>(own[lane].of[at % Run]) * values[lane / Run * Run + at % Run];
        }
      }
    }
    return sums;
  }

  const DirectArguments& a_;
  unsigned pack_;
  unsigned first_pixel_;
  Array<Patches::Row, pixels> windows_;
};

template <FloatElement T, int Run>
__global__ void __launch_bounds__(gpu::DirectConv::group)
    direct_kernel(const __grid_constant__ DirectArguments arguments) {
  const DirectWorker<T, Run> worker(arguments);
  await_earlier_kernels();
  worker.run();
}

}  // namespace tensorkit::cuda::convolution
