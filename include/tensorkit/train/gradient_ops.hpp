#pragma once

#include <cstdint>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/ops/evaluate.hpp"
#include "tensorkit/ops/repeat.hpp"

namespace tensorkit::detail {

/// The kernels with which the tape, which knows no types, collects the gradient of one value. The
/// views that they take have that value's element type, or are f32.
struct GradientOps {
  void (*zero)(const View& target);
  /// target = term, or, with a base of the target's type, base + term.
  void (*write)(const View& target, const View* base, const View& term);
  /// The f32 sum over the axes along which `shape` broadcasts to the term's.
  View (*sum_to)(const View& term, const Shape& shape);
};

/// Calls `fn` with `view` as a tensor of T or of float, whichever it is.
template <FloatElement T, Device D, class Fn>
decltype(auto) as_own_or_f32(const View& view, Fn fn) {
  return view.type == DType::f32 ? fn(Tensor<float, D>(view)) : fn(Tensor<T, D>(view));
}

struct AddGradient {
  static constexpr Value apply(Value base, Value term) { return base + term; }
};

template <FloatElement T, Device D>
struct GradientKernels {
  static void zero(const View& target) {
    as_own_or_f32<T, D>(target, [](const auto& tensor) { tensor.assign(0); });
  }

  template <FloatElement Out>
  static void write_as(const View& target, const View* base, const View& term) {
    const Tensor<Out, D> out(target);
    as_own_or_f32<T, D>(term, [&](const auto& in) {
      if (base == nullptr) return map_into<Identity, D, Out>("gradient", {out}, in);
      map_into<AddGradient, D, Out>("gradient", {out}, Tensor<Out, D>(*base), in);
    });
  }

  static void write(const View& target, const View* base, const View& term) {
    if (target.type == DType::f32) return write_as<float>(target, base, term);
    write_as<T>(target, base, term);
  }

  static View sum_to(const View& term, const Shape& shape) {
    return as_own_or_f32<T, D>(
        term, [&shape](const auto& in) { return sum_tiles<float>(in, shape).take_view(); });
  }
};

template <FloatElement T, Device D>
inline constexpr GradientOps gradient_ops{
    &GradientKernels<T, D>::zero, &GradientKernels<T, D>::write, &GradientKernels<T, D>::sum_to};

}  // namespace tensorkit::detail
