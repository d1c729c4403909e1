// A convolution and its two gradients. A shape is {images, channels, side, outputs, window, stride,
// groups}, and the padding is half the window. The weights' gradient is f32.

#include "harness/case.hpp"

namespace bench {
namespace {

using enum tk::DType;

Work convolution(const Case& c) {
  const Extents& s = c.shape;
  const std::int64_t side = (s.at(2) + s.at(4) / 2 * 2 - s[4]) / s.at(5) + 1;
  const std::int64_t weights = s[3] * s[1] / s.at(6) * s[4] * s[4];
  const std::int64_t elements = s[0] * (s[1] * s[2] * s[2] + s[3] * side * side) + weights;
  return {static_cast<double>(elements * tk::size_of(c.type)), 2.0 * s[0] * side * side * weights};
}

void add(const std::string& group, const std::string& order, const std::vector<tk::DType>& types,
         const std::vector<Extents>& shapes) {
  for (const char* op : {"conv2d", "conv2d_back", "conv2d_weight_back"}) {
    add_cases(group, op + order, types, shapes, convolution);
  }
}

[[maybe_unused]] const bool conv_added = [] {
  const std::vector<Extents> diffusion{{1, 256, 512, 256, 3, 1, 1},
                                       {1, 512, 128, 512, 3, 1, 1},
                                       {1, 320, 64, 320, 3, 1, 1},
                                       {1, 1280, 8, 1280, 3, 1, 1},
                                       {1, 128, 512, 3, 3, 1, 1}};
  add("diffusion", "_channels_last", {f32, f16}, diffusion);
  add_cases("diffusion", "conv2d_tf32_channels_last", {f32}, diffusion, convolution);
  for (const char* order : {"", "_channels_last"}) {
    add("convnet", order, {f32, f16},
        {{16, 3, 224, 64, 7, 2, 1},
         {16, 64, 56, 64, 3, 1, 1},
         {16, 256, 56, 64, 1, 1, 1},
         {16, 128, 56, 128, 3, 2, 1},
         {16, 512, 7, 512, 3, 1, 1},
         {16, 128, 56, 128, 3, 1, 32},
         {16, 144, 56, 144, 3, 1, 144}});
  }
  return true;
}();

}  // namespace
}  // namespace bench
