#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <span>
#include <string_view>

#include "tensorkit/core/view.hpp"
#include "tensorkit/kernels/conv.hpp"
#include "tensorkit/ops/scratch.hpp"
#include "tensorkit/ops/space.hpp"

// From views with any strides and channel counts to the launches that kernels/conv.hpp describes.

namespace tensorkit::detail {

/// The operands of either product, with their groups on an axis of their own.
struct Convolution {
  View x;     ///< [images, height, width, groups, channels]
  View w;     ///< [groups, outputs, taps down, taps across, channels]
  View y;     ///< [images, height, width, groups, outputs]
  View bias;  ///< [groups, outputs], if the parameters say that there is one.
  ConvParameters parameters;
  Access w_access = Access::read;  ///< w is the result, unless it is only read.
};

/// What one of the two products needs of one element type on one back end.
struct ConvKernels {
  using Route = void (*)(std::string_view op, const Convolution&);

  const Kernel* multiply;
  std::size_t (*scratch_bytes)(const Launch&);
  /// Between views of one shape and type, which is the product's or f32.
  void (*copy)(std::string_view op, const View& target, const View& source, Access access);
  void (*clear)(std::string_view op, const View& target);
  Route small_groups = nullptr;  ///< Takes groups too small to be padded to packs.
  Route pointwise = nullptr;     ///< Takes what is a plain matrix product.
  std::int64_t pack = 1;         ///< In elements.
  std::int64_t span_limit = (std::numeric_limits<std::int64_t>::max)();
};

/// `axes[i]` of `layout` becomes axis i.
constexpr Layout permuted(const Layout& layout, const Dims& axes) {
  Layout result{{}, {}, layout.offset};
  for (const std::int64_t axis : axes) result.push_axis(layout.shape[axis], layout.strides[axis]);
  return result;
}

TENSORKIT_ON_DEMAND
class ConvLauncher {
 public:
  ConvLauncher(std::string_view op, const ConvKernels& kernels) : op_(op), kernels_(kernels) {}

  /// Writes y, or w: whichever the kernels' product gives.
  void multiply(const Convolution& given) const {
    const bool gives_w = given.w_access != Access::read;
    const View& result = gives_w ? given.w : given.y;
    if (result.shape().count() == 0) return;
    if (const std::int64_t count = groups_to_merge(given); count > 1)
      return multiply_merged(given, count);
    if (has_small_groups(given)) return kernels_.small_groups(op_, given);

    Convolution c = given;
    const Shape& w = given.w.shape();
    const std::int64_t pack = takes_narrow_groups(given) ? 1 : kernels_.pack;
    c.x = staged(given.x, padded_image(given.x, pack), false);
    c.parameters.down.input = c.x.shape()[1];
    c.parameters.across.input = c.x.shape()[2];
    const Shape padded_y = padded_image(given.y, pack);
    const Shape padded_w{w[0], padded_y.back(), w[2], w[3], c.x.shape().back()};
    c.y = gives_w ? staged(given.y, padded_y, true) : room_for(given.y, padded_y, false);
    c.w = gives_w ? room_for(given.w, padded_w, true) : staged(given.w, padded_w, true);
    if (c.parameters.has_bias) c.bias = staged(given.bias, padded_w.axes(0, 2), true);

    const View sums = gives_w ? c.w : c.y;
    const bool is_direct = sums.buffer.get() == result.buffer.get();
    if (gives_w && !is_direct) c.w_access = Access::write;
    if (kernels_.pointwise != nullptr && is_pointwise(c)) {
      kernels_.pointwise(op_, c);
    } else {
      launch_in_parts(c);
    }
    if (is_direct) return;
    kernels_.copy(op_, result, corner(sums, result.shape()),
                  gives_w ? given.w_access : Access::write);
  }

  /// Writes x with its gradient, given that of y. Each pixel of x meets only the taps of one phase
  /// of the stride, so the pixels of a phase are a convolution of y with those taps, reversed.
  void multiply_back(const Convolution& given) const {
    if (given.x.shape().count() == 0) return;
    const std::int64_t pack =
        has_small_groups(given) || takes_narrow_groups(given) ? 1 : kernels_.pack;
    const Shape& w = given.w.shape();
    const View dy = staged(given.y, padded_image(given.y, pack), false);
    const View dx = room_for(given.x, padded_image(given.x, pack), false);
    const View reversed = new_view(op_, dx.context(), dx.type,
                                   {w[0], dx.shape().back(), w[2], w[3], dy.shape().back()});
    const Layout as_given = permuted(reversed.layout, {0, 4, 2, 3, 1});
    fill(reversed.with(stepped(stepped(as_given, 2, w[2] - 1, w[2], -1), 3, w[3] - 1, w[3], -1)),
         given.w);

    const ConvAxis& down = given.parameters.down;
    const ConvAxis& across = given.parameters.across;
    if (phase_count(down) < down.stride || phase_count(across) < across.stride) {
      kernels_.clear(op_, dx);
    }
    for (std::int64_t i = 0; i < phase_count(down); ++i) {
      for (std::int64_t j = 0; j < phase_count(across); ++j) {
        Convolution phase{dy, reversed, dx, {}, given.parameters};
        keep_phase(phase, phase.parameters.down, 1, i);
        keep_phase(phase, phase.parameters.across, 2, j);
        multiply(phase);
      }
    }
    if (dx.buffer.get() == given.x.buffer.get()) return;
    kernels_.copy(op_, given.x, corner(dx, given.x.shape()), Access::write);
  }

 private:
  static bool takes_narrow_groups(const Convolution& c) {
    return c.w_access == Access::read && has_narrow_groups(c.w.shape());
  }

  bool has_small_groups(const Convolution& c) const {
    constexpr std::int64_t most_products = 4;
    const Shape& w = c.w.shape();
    return kernels_.small_groups != nullptr && w[0] > 1 && w.count() != 0 &&
           w[1] * w[4] <= most_products && !takes_narrow_groups(c);
  }

  /// How many groups fill a GPU's tile of the gradient of w between them; 1 if they are best apart.
  std::int64_t groups_to_merge(const Convolution& c) const {
    const Shape& w = c.w.shape();
    const bool is_f32 = c.x.type == DType::f32;
    if (c.w_access == Access::read || kernels_.pack == 1) return 1;
    constexpr std::int64_t most_sums = 1 << 22;
    std::int64_t count =
        (std::min)({w[0], (is_f32 ? 32 : 64) / (std::max)(w[1], w[4]), most_sums / w.count()});
    while (count > 1 && w[0] % count != 0) --count;
    // The smallest groups have a route that wastes no products, which only tensor cores outrun.
    return has_small_groups(c) && (is_f32 || count * w[1] < 16) ? 1 : count;
  }

  /// Takes the gradient of a layer with fewer, wider groups, and keeps the blocks on its diagonal.
  /// The forward pass cannot do likewise: its zero weights would spread infinities as NaN.
  void multiply_merged(const Convolution& given, std::int64_t count) const {
    const auto widened_groups = [count](const View& image) {
      const Shape& shape = image.shape();
      return image.with(*reshaped(
          image.layout, {shape[0], shape[1], shape[2], shape[3] / count, shape[4] * count}));
    };
    const Shape& w = given.w.shape();
    const View dense = new_view(op_, given.w.context(), given.w.type,
                                {w[0] / count, w[1] * count, w[2], w[3], w[4] * count});
    multiply({widened_groups(given.x),
              dense,
              widened_groups(given.y),
              {},
              given.parameters,
              Access::write});
    const Strides& s = dense.layout.strides;
    const Layout blocks{{w[0] / count, count, w[1], w[2], w[3], w[4]},
                        {s[0], w[1] * s[1] + w[4], s[1], s[2], s[3], 1}};
    kernels_.copy(op_, given.w.with(*reshaped(given.w.layout, blocks.shape)), dense.with(blocks),
                  given.w_access);
  }

  static bool is_pointwise(const Convolution& c) {
    const auto is_plain = [](const ConvAxis& axis) {
      return axis.taps == 1 && axis.stride == 1 && axis.padding == 0 && axis.input == axis.output;
    };
    return is_plain(c.parameters.down) && is_plain(c.parameters.across) && c.w.shape()[0] == 1 &&
           c.x.layout.is_contiguous() && c.y.layout.is_contiguous();
  }

  /// Also gives every axis one position at least: a sum of no terms is that of one zero.
  static Shape padded_image(const View& image, std::int64_t pack) {
    Shape shape = image.shape();
    for (std::int64_t& extent : shape) extent = (std::max<std::int64_t>)(extent, 1);
    shape.back() = round_up(shape.back(), pack);
    return shape;
  }

  static View corner(View view, const Shape& shape) {
    view.layout.shape = shape;
    return view;
  }

  /// Positions `first`, `first + step` and so on of an axis.
  static Layout stepped(Layout layout, int axis, std::int64_t first, std::int64_t count,
                        std::int64_t step) {
    layout.offset += first * layout.strides[axis];
    layout.shape[axis] = count;
    layout.strides[axis] *= step;
    return layout;
  }

  /// Whether a kernel can take the view as it is, where it needs one of `shape`.
  bool suits(const View& view, const Shape& shape, bool contiguous) const {
    const Layout& layout = view.layout;
    const auto pack_bytes = static_cast<std::uint64_t>(kernels_.pack > 1 ? conv_pack_bytes : 1);
    if (layout.shape != shape || view.operand().address() % pack_bytes != 0) return false;
    if (layout.is_contiguous()) return true;
    if (contiguous || !permuted(layout, {3, 4}).is_contiguous()) return false;
    for (int axis = 0; axis < 3; ++axis) {
      const std::int64_t stride = layout.shape[axis] == 1 ? 0 : layout.strides[axis];
      if (stride < 0 || stride % kernels_.pack != 0) return false;
    }
    return !may_repeat_elements(layout);
  }

  /// For a result: the view itself if it suits, or else new memory.
  View room_for(const View& view, const Shape& shape, bool contiguous) const {
    return suits(view, shape, contiguous) ? view : new_view(op_, view.context(), view.type, shape);
  }

  /// For an input: the same, with the view's values and zeros after them.
  View staged(const View& view, const Shape& shape, bool contiguous) const {
    View room = room_for(view, shape, contiguous);
    if (room.buffer.get() != view.buffer.get()) fill(room, view);
    return room;
  }

  void fill(const View& room, const View& values) const {
    if (room.shape() != values.shape()) kernels_.clear(op_, room);
    kernels_.copy(op_, corner(room, values.shape()), values, Access::write);
  }

  /// How far apart two taps are that meet the same pixels of x.
  static std::int64_t phase_period(const ConvAxis& axis) {
    return axis.stride / std::gcd(axis.stride, axis.dilation);
  }

  static std::int64_t phase_count(const ConvAxis& axis) {
    return (std::min)(phase_period(axis), axis.taps);
  }

  /// Narrows one axis to the phase that begins with reversed tap `first_tap`. `along` comes in as
  /// that of the forward convolution.
  static void keep_phase(Convolution& c, ConvAxis& along, int axis, std::int64_t first_tap) {
    const ConvAxis forward = along;
    const std::int64_t period = phase_period(forward);
    const std::int64_t reach = forward.source(0, forward.taps - 1 - first_tap);
    const std::int64_t first = (reach % forward.stride + forward.stride) % forward.stride;
    along = {.input = forward.output,
             .output = ceil_div(forward.input - first, forward.stride),
             .taps = ceil_div(forward.taps - first_tap, period),
             .dilation = forward.dilation * period / forward.stride,
             .padding = (reach - first) / forward.stride};
    c.y.layout = stepped(c.y.layout, axis, first, along.output, forward.stride);
    c.w.layout = stepped(c.w.layout, axis + 1, first_tap, along.taps, period);
  }

  bool is_within_limit(const View& view) const {
    return view.layout.span().size() * size_of(view.type) < kernels_.span_limit;
  }

  /// Halves the images, and then their rows, until kernels can address them.
  void launch_in_parts(const Convolution& c) const {
    const int axis = c.y.shape()[0] > 1 ? 0 : 1;
    const std::int64_t extent = c.y.shape()[axis];
    if (is_within_limit(c.w) && is_within_limit(c.x) && is_within_limit(c.y)) return launch(c);
    if (!is_within_limit(c.w) || extent == 1) {
      fail(op_, ": on a GPU the weights, and what one row of the result reads and writes, must ",
           "each lie within ", kernels_.span_limit, " bytes");
    }
    for (const Interval half : {Interval{0, extent / 2}, Interval{extent / 2, extent}}) {
      Convolution part = c;
      Interval read = half;
      if (axis == 1) {
        ConvAxis& down = part.parameters.down;
        read.begin = std::clamp<std::int64_t>(down.source(half.begin, 0), 0, down.input - 1);
        read.end =
            std::clamp(down.source(half.end - 1, down.taps - 1) + 1, read.begin + 1, down.input);
        down.padding = read.begin - down.source(half.begin, 0);
        down.input = read.size();
        down.output = half.size();
      }
      part.x.layout = sliced(c.x.layout, axis, read.begin, read.end);
      part.y.layout = sliced(c.y.layout, axis, half.begin, half.end);
      if (half.begin > 0 && c.w_access == Access::write) part.w_access = Access::update;
      launch_in_parts(part);
    }
  }

  /// With the axis of groups, which is `axis`, and the next as one.
  static Operand merged(const View& view, int axis, Access access) {
    Operand operand = view.operand(access);
    operand.layout = {{}, {}, view.layout.offset};
    const Layout packed = Layout::contiguous(view.shape());
    for (int at = 0; at < view.layout.rank(); ++at) {
      if (at == axis) continue;
      const std::int64_t extent = view.shape()[at] * (at == axis + 1 ? view.shape()[axis] : 1);
      operand.layout.push_axis(extent, (at < axis ? view.layout : packed).strides[at]);
    }
    return operand;
  }

  void launch(const Convolution& c) const {
    const Access y_access = c.w_access == Access::read ? Access::write : Access::read;
    std::array<Operand, 5> operands{merged(c.x, 3, Access::read), merged(c.w, 0, c.w_access),
                                    merged(c.y, 3, y_access)};
    std::size_t count = 3;
    if (c.parameters.has_bias) operands[count++] = merged(c.bias, 0, Access::read);
    submit_with_scratch({op_,
                         kernels_.multiply,
                         &c.x.context(),
                         std::span(operands).first(count),
                         {},
                         bytes_of(c.parameters)},
                        operands[count], kernels_.scratch_bytes);
  }

  std::string_view op_;
  const ConvKernels& kernels_;
};

}  // namespace tensorkit::detail
