#pragma once

#include <concepts>
#include <string_view>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/ops/channel_order.hpp"
#include "tensorkit/ops/checks.hpp"
#include "tensorkit/ops/conv_launch.hpp"
#include "tensorkit/ops/conv_routes.hpp"
#include "tensorkit/ops/conv_shape.hpp"
#include "tensorkit/ops/eval_image.hpp"
#include "tensorkit/ops/evaluate.hpp"

namespace tensorkit {
namespace detail {

/// A new image on the device of `model`, and in its order.
template <FloatElement Out, FloatElement T, Device D>
Tensor<Out, D> new_image_like(std::string_view op, const Tensor<T, D>& model, const Shape& shape) {
  const View& view = model.view();
  return Tensor<Out, D>(
      new_image(op, view.context(), dtype_of<Out>, shape, channel_order(view.layout)));
}

/// From the axes that users see to those of a `Convolution`. `bias` may have no buffer.
TENSORKIT_ON_DEMAND
Convolution in_groups(std::string_view op, const ConvShape<>& shape, const View& x, const View& w,
                      const View& y, const View& bias = {}, Access w_access = Access::read) {
  const auto split = [&](const View& view, int axis, const Dims& order) {
    require_same_device(op, x.context(), view.context());
    Layout layout = view.layout;
    layout.shape[axis] /= shape.groups;
    layout.push_axis(shape.groups, layout.shape[axis] * layout.strides[axis]);
    return view.with(permuted(layout, order));
  };
  Convolution c{split(x, 1, {0, 2, 3, 4, 1}),
                split(w, 0, {4, 0, 2, 3, 1}),
                split(y, 1, {0, 2, 3, 4, 1}),
                {},
                shape.parameters,
                w_access};
  c.parameters.tf32 = c.parameters.tf32 && x.type == DType::f32;
  c.parameters.has_bias = static_cast<bool>(bias.buffer);
  if (c.parameters.has_bias) c.bias = split(bias, 0, {1, 0});
  return c;
}

template <FloatElement T, Device D>
Tensor<T, D> convolve(const ConvShape<>& shape, const Tensor<T, D>& x, const Tensor<T, D>& w,
                      const View& bias) {
  constexpr std::string_view op = "conv2d";
  Tensor y = new_image_like<T>(op, x, shape.result);
  ConvLauncher<>(op, conv_kernels<T, D, false>)
      .multiply(in_groups(op, shape, x.view(), w.view(), y.view(), bias));
  return y;
}

/// Writes the gradient of x into `dx`, a view apart from the rest.
template <FloatElement T, Device D>
void convolve_back(const ConvShape<>& shape, const View& dx, const Tensor<T, D>& dy,
                   const Tensor<T, D>& w) {
  constexpr std::string_view op = "conv2d_back";
  ConvLauncher<>(op, conv_kernels<T, D, false>)
      .multiply_back(in_groups(op, shape, dx, w.view(), dy.view()));
}

/// Writes or adds the gradient of the weights into `dw`, an f32 view apart from the rest.
template <FloatElement T, Device D>
void sum_conv_weights(std::string_view op, const ConvShape<>& shape, const View& dw, Access access,
                      const Tensor<T, D>& dy, const Tensor<T, D>& x) {
  ConvLauncher<>(op, conv_kernels<T, D, true>)
      .multiply(in_groups(op, shape, x.view(), dw, dy.view(), {}, access));
}

}  // namespace detail

/// Slides the filters `w`, [O, C / groups, KH, KW], over the images `x`, [N, C, H, W], without
/// reversing them. Sums run in f32 and are rounded once. The result, [N, O, OH, OW], is
/// channels-last if x is. Nothing is copied if both x and w are.
template <Expression X, Expression W>
TensorOf<X> conv2d(const X& x, const W& w, const ConvOptions& options = {}) {
  detail::require_factors<X, W>();
  const detail::ConvShape<> shape("conv2d", x.shape(), w.shape(), options);
  return detail::convolve(shape, detail::eval_image(x), detail::eval_image(w), {});
}

/// That, with `bias`, [O], added before rounding. It has x's element type or is f32.
template <Expression X, Expression W, Expression Bias>
TensorOf<X> conv2d(const X& x, const W& w, const Bias& bias, const ConvOptions& options = {}) {
  detail::require_factors<X, W>();
  detail::require_device<DeviceOf<X>, Bias>();
  detail::require_own_or_f32<ValueOf<X>, Bias>();
  const detail::ConvShape<> shape("conv2d", x.shape(), w.shape(), options);
  if (bias.shape() != Shape{w.shape()[0]}) {
    detail::fail("conv2d: the bias has shape ", bias.shape(), ", but weights of shape ", w.shape(),
                 " need ", Shape{w.shape()[0]});
  }
  return detail::convolve(shape, detail::eval_image(x), detail::eval_image(w), eval(bias).view());
}

/// The gradient of x, which has `x_shape`. It is channels-last if dy is.
template <Expression Dy, Expression W>
TensorOf<Dy> conv2d_back(const Dy& dy, const W& w, const Shape& x_shape,
                         const ConvOptions& options = {}) {
  constexpr std::string_view op = "conv2d_back";
  detail::require_factors<Dy, W>();
  const detail::ConvShape<> shape(op, x_shape, w.shape(), options);
  shape.require_gradient(op, dy.shape());
  const Tensor gradient = detail::eval_image(dy);
  Tensor dx = detail::new_image_like<ValueOf<Dy>>(op, gradient, x_shape);
  detail::convolve_back(shape, dx.view(), gradient, detail::eval_image(w));
  return dx;
}

/// The gradient of w, which has `w_shape`, in f32. It is channels-last if x is.
template <Expression Dy, Expression X>
Tensor<float, DeviceOf<X>> conv2d_weight_back(const Dy& dy, const X& x, const Shape& w_shape,
                                              const ConvOptions& options = {}) {
  constexpr std::string_view op = "conv2d_weight_back";
  detail::require_factors<X, Dy>();
  const detail::ConvShape<> shape(op, x.shape(), w_shape, options);
  shape.require_gradient(op, dy.shape());
  const Tensor images = detail::eval_image(x);
  Tensor dw = detail::new_image_like<float>(op, images, w_shape);
  detail::sum_conv_weights(op, shape, dw.view(), detail::Access::write, detail::eval_image(dy),
                           images);
  return dw;
}

/// Adds that gradient to `target` in place. The result is as if dy and x had been copied first.
template <Element T, Device D, Expression Dy, Expression X>
void conv2d_weight_back_add(const Tensor<T, D>& target, const Dy& dy, const X& x,
                            const ConvOptions& options = {}) {
  constexpr std::string_view op = "conv2d_weight_back_add";
  static_assert(std::same_as<T, float>,
                "tensorkit: conv2d_weight_back_add adds into a float tensor");
  detail::require_device<D, X>();
  detail::require_factors<X, Dy>();
  const detail::ConvShape<> shape(op, x.shape(), target.shape(), options);
  shape.require_gradient(op, dy.shape());
  detail::require_writable(op, target.view().layout);
  detail::sum_conv_weights(op, shape, target.view(), detail::Access::update,
                           detail::apart_from(detail::eval_image(dy), target),
                           detail::apart_from(detail::eval_image(x), target));
}

}  // namespace tensorkit
