#pragma once

#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/view.hpp"

// The two orders in which memory holds an image of shape (N, C, pixels...).

namespace tensorkit::detail {

enum class ChannelOrder : std::uint8_t { first, last };

/// Whether a pixel's channels lie closer together than a channel's pixels.
TENSORKIT_ON_DEMAND
ChannelOrder channel_order(const Layout& image) {
  int across = image.rank() - 1;
  while (across > 2 && image.shape[across] == 1) --across;
  const std::int64_t stride = std::abs(image.strides[1]);
  const bool closer = stride != 0 && stride < std::abs(image.strides[across]);
  return closer ? ChannelOrder::last : ChannelOrder::first;
}

TENSORKIT_ON_DEMAND
Layout packed_image(const Shape& shape, ChannelOrder order) {
  Layout image = Layout::contiguous(shape);
  if (order == ChannelOrder::last) {
    for (int axis = 2; axis < shape.rank(); ++axis) image.strides[axis] *= shape[1];
    image.strides[1] = 1;
  }
  return image;
}

TENSORKIT_ON_DEMAND
View new_image(std::string_view op, Context& context, DType type, const Shape& shape,
               ChannelOrder order) {
  return new_view(op, context, type, shape).with(packed_image(shape, order));
}

}  // namespace tensorkit::detail
