#include "harness/runner.hpp"

namespace bench {
namespace {

template <tk::FloatElement T>
struct ConvLayer {
  ConvLayer(const Inputs<T>& in, bool is_channels_last)
      : x({in.shape[0], in.shape[1], in.shape[2], in.shape[2]}),
        w({in.shape[3], in.shape[1] / in.shape[6], in.shape[4], in.shape[4]}),
        options{.stride = in.shape[5], .padding = in.shape[4] / 2, .groups = in.shape[6]},
        y(tk::detail::ConvShape<>("conv2d", x, w, options).result),
        channels_last(is_channels_last) {}

  Tensor<T> draw(const tk::Shape& shape) const {
    if (!channels_last) return normal<T>(shape);
    return normal<T>({shape[0], shape[2], shape[3], shape[1]}).transpose(2, 3).transpose(1, 2);
  }

  tk::Shape x;
  tk::Shape w;
  tk::ConvOptions options;
  tk::Shape y;
  bool channels_last;
};

/// Defines `op` in both memory orders.
template <class Make>
void define_conv(const std::string& op, Make make) {
  for (const bool last : {false, true}) {
    define_for<float, tk::f16>(last ? op + "_channels_last" : op,
                               [=](const auto& in) { return make(ConvLayer(in, last)); });
  }
}

[[maybe_unused]] const bool conv_defined = [] {
  for (const bool tf32 : {false, true}) {
    define_conv(tf32 ? "conv2d_tf32" : "conv2d", [tf32](auto layer) {
      layer.options.tf32 = tf32;
      return [x = layer.draw(layer.x), w = layer.draw(layer.w), layer] {
        return tk::conv2d(x, w, layer.options);
      };
    });
  }
  define_conv("conv2d_back", [](const auto& layer) {
    return [dy = layer.draw(layer.y), w = layer.draw(layer.w), layer] {
      return tk::conv2d_back(dy, w, layer.x, layer.options);
    };
  });
  define_conv("conv2d_weight_back", [](const auto& layer) {
    return [dy = layer.draw(layer.y), x = layer.draw(layer.x), layer] {
      return tk::conv2d_weight_back(dy, x, layer.w, layer.options);
    };
  });
  return true;
}();

}  // namespace
}  // namespace bench
