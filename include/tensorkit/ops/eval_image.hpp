#pragma once

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/ops/channel_order.hpp"
#include "tensorkit/ops/evaluate.hpp"

namespace tensorkit::detail {

/// Whether any image among the leaves of `e` is channels-last.
template <class E>
bool has_channels_last(const E& e) {
  if constexpr (is_node<E>) {
    return e.visit([](const auto&... arg) { return (has_channels_last(arg) || ...); });
  } else {
    const View* view = view_in(e);
    return view != nullptr && view->layout.rank() == 4 &&
           channel_order(view->layout) == ChannelOrder::last;
  }
}

/// Like `eval`, but an expression of channels-last images gives another.
template <Expression E>
TensorOf<E> eval_image(const E& e) {
  if constexpr (is_node<E>) {
    if (has_channels_last(e)) {
      TensorOf<E> image(new_image(launch_name<E>, e.device().context(), dtype_of<ValueOf<E>>,
                                  e.shape(), ChannelOrder::last));
      map_into<Identity, DeviceOf<E>, ValueOf<E>>(launch_name<E>, {image}, fitted(e));
      return image;
    }
  }
  return e;
}

}  // namespace tensorkit::detail
