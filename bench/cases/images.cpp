// Group norm, pooling and upsampling. The shape is that of the larger image, as (N, C, H, W).

#include <string>

#include "harness/case.hpp"

namespace bench {
namespace {

/// In both memory orders. `images` counts the arrays of that shape that are read or written.
void add_image_op(const std::string& op, const std::vector<Extents>& shapes, double images) {
  for (const char* order : {"", "_channels_last"}) {
    add_cases("images", op + order, {tk::DType::f32, tk::DType::f16, tk::DType::bf16}, shapes,
              [images](const Case& c) { return Work{images * c.array_bytes()}; });
  }
}

[[maybe_unused]] const bool images_added = [] {
  const Extents decoder{1, 256, 512, 512};
  const Extents resnet{64, 64, 112, 112};
  add_image_op("group_norm", {decoder, {64, 320, 32, 32}}, 2);  // of 32 groups
  add_image_op("group_norm_back", {decoder}, 3);
  add_image_op("max_pool2d", {resnet}, 1.25);          // 3 x 3, with stride 2 and padding 1
  add_image_op("max_pool2d_and_back", {resnet}, 2.5);  // PyTorch finds the winners going forward
  add_image_op("avg_pool2d", {resnet}, 1.25);          // 2 x 2
  add_image_op("avg_pool2d_back", {resnet}, 1.25);
  add_image_op("upsample_nearest", {decoder}, 1.25);  // by 2
  add_image_op("upsample_nearest_back", {decoder}, 1.25);
  return true;
}();

}  // namespace
}  // namespace bench
