#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/ops/checks.hpp"
#include "tensorkit/ops/conv_shape.hpp"
#include "tensorkit/ops/eval_image.hpp"
#include "tensorkit/ops/window_fold.hpp"

// Pooling and nearest upsampling of images, which are (N, C, H, W). Results keep the memory order
// of what they are made from. Upsampling is the adjoint of summing windows that lie side by side.

namespace tensorkit {

struct PoolOptions {
  HeightWidth kernel;
  HeightWidth stride = kernel;
  HeightWidth padding = 0;  ///< On each side: at most half the kernel.
};

namespace detail {

/// The largest key of a window is plus or minus the place that won it: the last NaN, or else the
/// first maximum. Places count from 1.
struct WinnerKey {
  static constexpr Value apply(Value x, Value top, Value place) {
    return where(x != x, place, where(x == top, -place, -0x7FFFFFFF));
  }
};

struct WinnersGradient {
  static constexpr Value apply(Value dy, Value key, Value place) {
    return where(abs(key) == place, dy, 0);
  }
};

TENSORKIT_ON_DEMAND
void require_image(std::string_view op, const Shape& shape) {
  if (shape.rank() != 4) fail(op, ": shape ", shape, " is not (N, C, H, W)");
}

/// An option as `{height, width}`.
TENSORKIT_ON_DEMAND
Dims both_ways(std::string_view op, std::string_view role, HeightWidth given, std::int64_t least) {
  require_from(op, least, role, given);
  return {given.height, given.width};
}

/// The windows over an image of some shape, and the launches that go between the two.
template <FloatElement T, Device D>
class Pooling {
 public:
  using Image = Tensor<T, D>;

  Pooling(std::string_view op, const Shape& image, ChannelOrder order, const PoolOptions& options)
      : op_(op), image_(image), order_(order) {
    require_image(op, image);
    checked_count(op, image);
    const Dims size = both_ways(op, "kernel", options.kernel, 1);
    const Dims stride = both_ways(op, "stride", options.stride, 1);
    const Dims padding = both_ways(op, "padding", options.padding, 0);
    if (size.count() >= 1 << 30) fail(op, ": kernel ", size, " is above the limit of 2^30 pixels");
    for (int axis = 0; axis < 2; ++axis) {
      if (2 * padding[axis] > size[axis]) {
        fail(op, ": padding ", padding, " is more than half of kernel ", size);
      }
      if (image[axis + 2] == 0 || image[axis + 2] + 2 * padding[axis] < size[axis]) {
        fail(op, ": kernel ", size, " does not fit shape ", image, " with padding ", padding);
      }
    }
    down_ = {image[2], size[0], stride[0], padding[0]};
    across_ = {image[3], size[1], stride[1], padding[1]};
  }

  /// Of windows that tile the image, and are `size` apart.
  Pooling(std::string_view op, const Shape& image, ChannelOrder order, const Dims& size)
      : op_(op),
        image_(image),
        order_(order),
        down_{image[2], size[0], size[0], 0},
        across_{image[3], size[1], size[1], 0} {}

  Shape pooled() const { return {image_[0], image_[1], down_.windows(), across_.windows()}; }
  std::int64_t area() const { return down_.size * across_.size; }

  Image maxima(const Image& x) const {
    if (goes_by_channels()) return by_channels().maxima(channels_last(x)).contiguous();
    if (clips_in_many_ways()) return without_padding().maxima(padded(x, -HUGE_VAL));
    if (goes_in_two()) return only_across().maxima(only_down().maxima(x));
    return gathered<T>(window_fold<Reducer::maximum, Identity, Image, 1, T, 4, 9>(), x);
  }

  Image sums(const Image& x, std::int64_t divisor) const {
    if (goes_by_channels()) return by_channels().sums(channels_last(x), divisor).contiguous();
    if (clips_in_many_ways()) return without_padding().sums(padded(x, 0), divisor);
    if (sums_in_two()) return only_across().sums(only_down().sums(x, 1), divisor);
    return gathered<T>(summing(divisor), x);
  }

  Image sums_back(const Image& dy, std::int64_t divisor) const {
    require_same_shape(op_, dy.shape(), pooled());
    if (goes_by_channels()) return by_channels().sums_back(channels_last(dy), divisor).contiguous();
    if (sums_in_two() && down_.size > down_.stride) {
      return only_down().sums_back(only_across().sums_back(dy, divisor), 1);
    }
    return scattered(summing(divisor), dy);
  }

  Image maxima_back(const Image& dy, const Image& x, const Image& y) const {
    require_same_shape(op_, y.shape(), pooled());
    require_same_shape(op_, dy.shape(), pooled());
    if (goes_by_channels()) {
      return by_channels()
          .maxima_back(channels_last(dy), channels_last(x), channels_last(y))
          .contiguous();
    }
    using Places = Index<std::int32_t, D>;
    using Key = Node<WinnerKey, std::int32_t, D, Image, Image, Places>;
    using Share = Node<WinnersGradient, T, D, Image, Tensor<std::int32_t, D>, Places>;
    const Tensor keys = gathered<std::int32_t>(
        window_fold<Reducer::maximum, WinnerKey, Key, 1, std::int32_t, 4, 9>(), x, &y.view());
    return scattered(window_fold<Reducer::sum, WinnersGradient, Share, 2, T, 1, 4>(), dy,
                     &keys.view());
  }

  /// Fills each window with its value.
  Image spread(const Image& values) const {
    if (goes_by_channels()) return by_channels().spread(channels_last(values)).contiguous();
    const Image result = made<T>(values, image_);
    for_boxes(&WindowAxis<>::scatter, [&](const WindowBox<>& box) {
      using Copy = Lowered<Identity, Outputs<T>, Image>;
      CallOf<Copy> call(op_, Image(side(box, values.view(), &WindowRun::source)));
      call.add(side(box, result.view(), &WindowRun::target), Access::write);
      submit_box(call, kernel_of<D, MapKernel<Copy>>, box, order_);
    });
    return result;
  }

 private:
  /// Whether rows are too short for the CPU's vectors, so that two transposes cost less. One window
  /// over a whole image is a plain reduction.
  bool goes_by_channels() const {
    return D::is_host && order_ == ChannelOrder::first && across_.pixels <= 32 && image_[1] >= 16 &&
           down_.windows() * across_.windows() > 1;
  }

  Pooling by_channels() const {
    Pooling last = *this;
    last.order_ = ChannelOrder::last;
    return last;
  }

  Image channels_last(const Image& image) const {
    return by_channels().template made<T>(image, image.shape()).assign(image);
  }

  /// Each way in which padding clips a window takes a launch, so wide padding is better stored,
  /// unless it dwarfs the image.
  bool clips_in_many_ways() const {
    const auto is_near = [](const WindowAxis<>& axis) { return 2 * axis.padding <= axis.pixels; };
    return is_near(down_) && is_near(across_) &&
           ceil_div(down_.padding, down_.stride) + ceil_div(across_.padding, across_.stride) > 2;
  }

  Pooling without_padding() const {
    Pooling whole = *this;
    whole.image_[2] = whole.down_.pixels += 2 * std::exchange(whole.down_.padding, 0);
    whole.image_[3] = whole.across_.pixels += 2 * std::exchange(whole.across_.padding, 0);
    return whole;
  }

  Image padded(const Image& x, double filler) const {
    const Image whole = made<T>(x, without_padding().image_).assign(filler);
    whole.slice(2, down_.padding, down_.padding + down_.pixels)
        .slice(3, across_.padding, across_.padding + across_.pixels)
        .assign(x);
    return whole;
  }

  /// Whether two maps, down and then across, can stand in for a reduction with long rows.
  bool goes_in_two() const {
    return area() > 9 && down_.size <= 9 && across_.size <= 9 && across_.windows() >= 8;
  }
  /// In 16 bits, that would round twice.
  bool sums_in_two() const { return std::same_as<T, float> && goes_in_two(); }

  Pooling only_down() const {
    Pooling first = *this;
    first.across_ = {across_.pixels, 1, 1, 0};
    return first;
  }

  Pooling only_across() const {
    Pooling second = *this;
    second.image_[2] = down_.windows();
    second.down_ = {down_.windows(), 1, 1, 0};
    return second;
  }

  static WindowFold<> summing(std::int64_t divisor) {
    return window_fold<Reducer::sum, Identity, Image, 1, T, 1, 4, 9>(static_cast<float>(divisor));
  }

  static View side(const WindowBox<>& box, const View& image, Progression WindowRun::* which) {
    return image.with(box.view(image.layout, which));
  }

  template <Element Out>
  Tensor<Out, D> made(const Image& beside, const Shape& shape) const {
    return Tensor<Out, D>(new_image(op_, beside.view().context(), dtype_of<Out>, shape, order_));
  }

  using Direction = void (WindowAxis<>::*)(WindowAxis<>::Visit) const;

  void for_boxes(Direction runs, FunctionRef<void(const WindowBox<>&)> visit) const {
    if (image_.count() == 0) return;
    (down_.*runs)([&](const WindowRun& down) {
      (across_.*runs)([&](const WindowRun& across) { visit({{}, down, across}); });
    });
  }

  /// With `per_window`, a term also takes that and its place.
  void fold(const WindowFold<>& how, Direction runs, const View& source, const View* per_window,
            const View& target) const {
    const auto windows = runs == &WindowAxis<>::gather ? &WindowRun::target : &WindowRun::source;
    const View places{{}, {image_, {0, 0, across_.size, 1}, 1}, DType::i32};
    for_boxes(runs, [&](const WindowBox<>& box) {
      std::array<View, 3> inputs{side(box, source, &WindowRun::source)};
      if (per_window != nullptr) {
        inputs[1] = side(box, *per_window, windows);
        inputs[2] = side(box, places, &WindowRun::place);
      }
      how.run(op_, box, std::span(inputs).first(per_window != nullptr ? 3 : 1),
              side(box, target, &WindowRun::target), order_);
    });
  }

  template <Element Out>
  Tensor<Out, D> gathered(const WindowFold<>& how, const Image& x,
                          const View* per_window = nullptr) const {
    const Tensor<Out, D> result = made<Out>(x, pooled());
    fold(how, &WindowAxis<>::gather, x.view(), per_window, result.view());
    return result;
  }

  Image scattered(const WindowFold<>& how, const Image& dy,
                  const View* per_window = nullptr) const {
    const Image dx = made<T>(dy, image_);
    if (down_.size < down_.stride || across_.size < across_.stride) {
      dx.assign(0);
    } else {
      dx.slice(2, down_.reach(), down_.pixels).assign(0);
      dx.slice(3, across_.reach(), across_.pixels).assign(0);
    }
    fold(how, &WindowAxis<>::scatter, dy.view(), per_window, dx.view());
    return dx;
  }

  std::string_view op_;
  Shape image_;
  ChannelOrder order_;
  WindowAxis<> down_{};
  WindowAxis<> across_{};
};

template <Expression X>
using PoolingOf = Pooling<ValueOf<X>, DeviceOf<X>>;

/// The windows over an image of shape `image`, with results in the memory order of `like`.
template <Element T, Device D>
auto pooling(std::string_view op, const Shape& image, const Tensor<T, D>& like,
             const PoolOptions& options) {
  require_real<T>();
  require_image(op, like.shape());
  return Pooling<T, D>(op, image, channel_order(like.view().layout), options);
}

/// The windows that upsampling `x` fills.
template <Element T, Device D>
auto upsampling(std::string_view op, const Tensor<T, D>& x, HeightWidth scale) {
  require_real<T>();
  require_image(op, x.shape());
  const Dims size = both_ways(op, "scale", scale, 1);
  const Shape& small = x.shape();
  checked_count(op, {small[0], small[1], small[2], size[0], small[3], size[1]});
  return Pooling<T, D>(op, {small[0], small[1], small[2] * size[0], small[3] * size[1]},
                       channel_order(x.view().layout), size);
}

}  // namespace detail

/// The largest value in each window, or NaN if it has one. Padding never wins.
template <Expression X>
TensorOf<X> max_pool2d(const X& input, const PoolOptions& options) {
  const TensorOf<X> x = detail::eval_image(input);
  return detail::pooling("max_pool2d", x.shape(), x, options).maxima(x);
}

/// The gradient of `y = max_pool2d(x, options)`. All of a window's goes to one pixel: its last NaN,
/// or else its first maximum.
template <Expression Dy, Expression X, Expression Y>
TensorOf<X> max_pool2d_back(const Dy& dy, const X& input, const Y& y, const PoolOptions& options) {
  const TensorOf<X> x = detail::eval_image(input);
  return detail::pooling("max_pool2d_back", x.shape(), x, options).maxima_back(dy, x, y);
}

/// The mean of each window. Padding counts as zeros.
template <Expression X>
TensorOf<X> avg_pool2d(const X& input, const PoolOptions& options) {
  const TensorOf<X> x = detail::eval_image(input);
  const auto windows = detail::pooling("avg_pool2d", x.shape(), x, options);
  return windows.sums(x, windows.area());
}

/// The gradient of `avg_pool2d(x, options)` for an x of this shape.
template <Expression Dy>
TensorOf<Dy> avg_pool2d_back(const Dy& gradient, const Shape& shape, const PoolOptions& options) {
  const TensorOf<Dy> dy = detail::eval_image(gradient);
  const auto windows = detail::pooling("avg_pool2d_back", shape, dy, options);
  return windows.sums_back(dy, windows.area());
}

/// Repeats each pixel `scale` times.
template <Expression X>
TensorOf<X> upsample_nearest(const X& input, HeightWidth scale) {
  const TensorOf<X> x = detail::eval_image(input);
  return detail::upsampling("upsample_nearest", x, scale).spread(x);
}

/// The gradient of `upsample_nearest(x, scale)`: the sum of each pixel's copies.
template <Expression Dy>
TensorOf<Dy> upsample_nearest_back(const Dy& gradient, HeightWidth scale) {
  constexpr std::string_view op = "upsample_nearest_back";
  const TensorOf<Dy> dy = detail::eval_image(gradient);
  detail::require_image(op, dy.shape());
  const Dims size = detail::both_ways(op, "scale", scale, 1);
  if (dy.shape()[2] % size[0] != 0 || dy.shape()[3] % size[1] != 0) {
    detail::fail(op, ": scale ", size, " does not divide the pixels of shape ", dy.shape());
  }
  return detail::PoolingOf<Dy>(op, dy.shape(), detail::channel_order(dy.view().layout), size)
      .sums(dy, 1);
}

}  // namespace tensorkit
