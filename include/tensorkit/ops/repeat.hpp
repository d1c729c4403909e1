#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/ops/create.hpp"
#include "tensorkit/ops/reduce.hpp"

namespace tensorkit {
namespace detail {

/// How one shape tiles another. Splitting each axis into (copies, extent) turns tiling into
/// broadcasting, and its adjoint into a sum.
class Tiling {
 public:
  Tiling(std::string_view op, const Shape& tile, const Shape& whole) : tile_(whole), whole_(whole) {
    checked_count(op, tile);
    checked_count(op, whole);
    bool divides = tile.rank() <= whole.rank();
    for (int axis = -1; divides && axis >= -whole.rank(); --axis) {
      tile_[axis] = -axis > tile.rank() ? 1 : tile[axis];
      divides = tile_[axis] == 0 ? whole[axis] == 0 : whole[axis] % tile_[axis] == 0;
    }
    if (!divides) fail(op, ": shape ", tile, " does not tile ", whole, " a whole number of times");
  }

  struct Split {
    Shape tile;  ///< With 1 for the number of copies.
    Shape whole;
    AxisSet copies = 0;
  };

  /// Nothing if that takes more axes than a tensor has. For shapes with elements.
  std::optional<Split> split() const {
    // A reduction needs an axis to work along, and a rank of 6 has no room to add one.
    if (tile_ == whole_) return Split{{1, whole_.count()}, {1, whole_.count()}, 1U};
    Split split;
    for (int axis = 0; axis < whole_.rank(); ++axis) {
      const std::int64_t copies = whole_[axis] / tile_[axis];
      if (split.whole.rank() + (copies > 1) + (tile_[axis] > 1) > max_rank) return std::nullopt;
      if (copies > 1) {
        split.copies |= 1U << split.whole.rank();
        split.tile.push_back(1);
        split.whole.push_back(copies);
      }
      if (tile_[axis] > 1) {
        split.tile.push_back(tile_[axis]);
        split.whole.push_back(tile_[axis]);
      }
    }
    return split;
  }

  /// Where `split` fails, the first tiled axis is dealt with alone: `step` goes from the tile to
  /// the shape `between`, which tiles the whole.
  struct Halfway {
    Split step;
    Shape between;
  };

  Halfway halfway() const {
    int axis = 0;
    while (tile_[axis] == whole_[axis]) ++axis;
    Shape between = tile_;
    between[axis] = whole_[axis];
    const std::int64_t before = tile_.axes(0, axis).count();
    const std::int64_t after = tile_.count() / before;
    return {{{before, 1, after}, {before, whole_[axis] / tile_[axis], after}, 1U << 1U}, between};
  }

 private:
  Shape tile_;  // with the whole's rank
  Shape whole_;
};

template <Element Out, Element T, Device D>
Tensor<Out, D> sum_tiles(const Tensor<T, D>& dy, const Shape& shape) {
  constexpr std::string_view op = "repeat_back";
  const Tiling tiling(op, shape, dy.shape());
  if (dy.size() == 0) return zeros<Out>(dy.device(), shape);
  const auto fold = [&](const auto& values, const Tiling::Split& split) {
    return reduce<Reducer::sum, Out>(op, values.reshape(split.whole), split.copies).reshape(shape);
  };
  if (const auto split = tiling.split()) return fold(dy, *split);
  const auto [step, between] = tiling.halfway();
  return fold(sum_tiles<Accumulator<Reducer::sum, Widened<T>>>(dy, between), step);
}

}  // namespace detail

/// Tiles `x` to `shape`, whose extents are whole multiples of x's: [p, q] becomes [p, q, p, q].
/// Missing leading axes count as 1.
template <Expression X>
TensorOf<X> repeat(const X& x, const Shape& shape) {
  const detail::Tiling tiling("repeat", x.shape(), shape);
  if (shape.count() == 0) return empty<ValueOf<X>>(x.device(), shape);
  const auto spread = [source = eval(x)](const detail::Tiling::Split& split, const Shape& result) {
    return source.reshape(split.tile).broadcast_to(split.whole).clone().reshape(result);
  };
  if (const auto split = tiling.split()) return spread(*split, shape);
  const auto [step, between] = tiling.halfway();
  return repeat(spread(step, between), shape);
}

/// The adjoint of `repeat`: the sum of all tiles of `dy` that have `shape`. Floats keep their type,
/// and integers give an int64.
template <Expression Dy>
auto repeat_back(const Dy& dy, const Shape& shape) {
  return detail::sum_tiles<detail::ByDomain<Dy, ValueOf<Dy>, std::int64_t>>(eval(dy), shape);
}

/// The same with a result type of choice, such as f32 for a 16-bit layer's parameter gradient.
template <FloatElement Out, Expression Dy>
Tensor<Out, DeviceOf<Dy>> repeat_back(const Dy& dy, const Shape& shape) {
  detail::require_real<ValueOf<Dy>>();
  return detail::sum_tiles<Out>(eval(dy), shape);
}

}  // namespace tensorkit
