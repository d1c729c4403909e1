#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <numbers>
#include <string_view>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/primitives.hpp"
#include "tensorkit/ops/checks.hpp"
#include "tensorkit/ops/create.hpp"
#include "tensorkit/ops/draw_log.hpp"
#include "tensorkit/ops/map.hpp"

namespace tensorkit {
namespace detail {

/// Word `Which` of the random bits of element `index` in draw `draw`.
template <std::uint32_t Which>
constexpr Value random_word(Value index, Value draw, Value key) {
  return index.builder->emit(Opcode::philox, DType::u32, {index, draw, key}, Which);
}

/// Uniform on [0, 1), in steps of 2^-Digits.
template <int Digits = 24>
constexpr Value unit_real(Value word) {
  return cast<float>(word >> (32 - Digits)) * (1.0F / (1 << Digits));
}

/// Has no more digits than T, so that rounding cannot reach 1.
template <FloatElement T>
struct Uniform {
  static constexpr std::string_view name = "rand";
  static constexpr int digits = std::same_as<T, float> ? 24 : std::same_as<T, f16> ? 11 : 8;
  static constexpr Value apply(Value index, Value draw, Value key) {
    return unit_real<digits>(random_word<0>(index, draw, key));
  }
};

/// By the Box-Muller transform.
struct Normal {
  static constexpr std::string_view name = "randn";
  static constexpr Value apply(Value index, Value draw, Value key) {
    const Value radius = sqrt(-2 * log(1 - unit_real(random_word<0>(index, draw, key))));
    const Value turn = unit_real(random_word<1>(index, draw, key)) - 0.5F;
    return radius * cos(turn * (2 * std::numbers::pi_v<float>));
  }
};

/// `Op::apply(index, draw, key)`, lazily.
template <class Op, Element T, Device D>
using Draw =
    Node<Op, T, D, Index<std::uint32_t, D>, PerRow<std::uint32_t, D>, Scalar<std::uint32_t>>;

struct CountDraw {
  static constexpr auto apply(Value next) { return std::array{next, next + 1}; }
};

/// A bijection that scatters neighbouring seeds (SplitMix64's finaliser).
constexpr std::uint64_t mix_bits(std::uint64_t seed) {
  seed += 0x9E3779B97F4A7C15U;
  seed = (seed ^ (seed >> 30U)) * 0xBF58476D1CE4E5B9U;
  seed = (seed ^ (seed >> 27U)) * 0x94D049BB133111EBU;
  return seed ^ (seed >> 31U);
}

}  // namespace detail

/// A counter-based random stream (Philox). A value depends on the seed, the number of the draw and
/// its position in the draw, and so not on the device. The count of draws lives on the device and
/// advances in a replay. Copies share the stream.
template <Device D>
class Rng {
 public:
  Rng(const D& device, std::uint64_t seed)
      : key_(static_cast<std::uint32_t>(detail::mix_bits(seed))),
        state_(full<std::uint32_t>(device, {}, detail::mix_bits(seed) >> 32U)) {}

  D device() const { return state_.device(); }

  /// The number of the next draw. With the seed, it is all that resuming the stream needs.
  const Tensor<std::uint32_t, D>& state() const { return state_; }

  /// Takes a draw now, and returns the lazy expression `Op::apply(index, draw, key)`
  /// over `shape`. Evaluating it again gives the same values.
  template <class Op, Element T>
  detail::Draw<Op, T, D> draw(const Shape& shape) const {
    const Tensor<std::uint32_t, D> number(detail::DrawLog::next([this] {
      const Tensor taken = empty<std::uint32_t>(device(), {});
      detail::map_into<detail::CountDraw, D, std::uint32_t, std::uint32_t>("draw", {taken, state_},
                                                                           state_);
      return taken.view();
    }));
    return detail::make_node<Op, T, D>(
        detail::Index<std::uint32_t, D>(detail::Layout::contiguous(shape)), detail::PerRow(number),
        detail::Scalar<std::uint32_t>{key_});
  }

 private:
  std::uint32_t key_;
  Tensor<std::uint32_t, D> state_;
};

namespace detail {

template <class Op, FloatElement T, Device D>
Tensor<T, D> sample(const D& device, const Shape& shape, const Rng<D>& rng) {
  constexpr std::int64_t most_per_draw = std::int64_t{1} << 31U;
  const Tensor<T, D> result(new_view(Op::name, device.context(), dtype_of<T>, shape));
  const Tensor<T, D> flat = result.reshape({result.size()});
  for (std::int64_t begin = 0; begin < flat.size(); begin += most_per_draw) {
    const Tensor part = flat.slice(0, begin, (std::min)(flat.size(), begin + most_per_draw));
    part.assign(rng.template draw<Op, T>(part.shape()));
  }
  return result;
}

}  // namespace detail

/// Uniform on [0, 1).
template <FloatElement T = float, Device D>
Tensor<T, D> rand(const D& device, const Shape& shape, const Rng<D>& rng) {
  return detail::sample<detail::Uniform<T>, T>(device, shape, rng);
}

template <FloatElement T = float, Device D>
Tensor<T, D> rand(const Rng<D>& rng, const Shape& shape) {
  return rand<T>(rng.device(), shape, rng);
}

/// The first draw of the stream with this seed.
template <FloatElement T = float, Device D>
Tensor<T, D> rand(const D& device, const Shape& shape, std::uint64_t seed) {
  return rand<T>(Rng(device, seed), shape);
}

/// Normal, with mean 0 and variance 1.
template <FloatElement T = float, Device D>
Tensor<T, D> randn(const D& device, const Shape& shape, const Rng<D>& rng) {
  return detail::sample<detail::Normal, T>(device, shape, rng);
}

template <FloatElement T = float, Device D>
Tensor<T, D> randn(const Rng<D>& rng, const Shape& shape) {
  return randn<T>(rng.device(), shape, rng);
}

template <FloatElement T = float, Device D>
Tensor<T, D> randn(const D& device, const Shape& shape, std::uint64_t seed) {
  return randn<T>(Rng(device, seed), shape);
}

}  // namespace tensorkit
