#pragma once

#include <concepts>
#include <string_view>
#include <type_traits>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/ops/checks.hpp"
#include "tensorkit/ops/evaluate.hpp"
#include "tensorkit/ops/matmul_launch.hpp"

namespace tensorkit {

struct MatmulOptions {
  /// Lets a device round f32 factors to TF32, which has 11 significant bits, where that is faster.
  bool tf32 = false;
};

namespace detail {

/// The element type that was asked for, or by default that of the factors.
template <class Out, Expression A>
using ProductOf = Tensor<std::conditional_t<std::is_void_v<Out>, ValueOf<A>, Out>, DeviceOf<A>>;

template <Element Out, Expression A, Expression B>
constexpr void require_product() {
  require_factors<A, B>();
  static_assert(std::same_as<Out, ValueOf<A>> || std::same_as<Out, float>,
                "tensorkit: a matrix product has its factors' element type, or float");
}

/// `bias` is contiguous, or null.
template <class Out, Expression A, Expression B>
ProductOf<Out, A> multiply(const A& a, const B& b, const View* bias, const MatmulOptions& options) {
  constexpr std::string_view op = "matmul";
  using Result = typename ProductOf<Out, A>::value_type;
  require_product<Result, A, B>();
  const ProductShape shape(op, a.shape(), b.shape());
  if (bias != nullptr) require_row_vector(op, "bias", bias->shape(), b.shape());
  const TensorOf<A> left = a;
  const TensorOf<B> right = b;
  ProductOf<Out, A> result(new_view(op, left.view().context(), dtype_of<Result>, shape.result));
  submit_matmul(matmul_kernels<ValueOf<A>, DeviceOf<A>>, shape,
                {op, left.view(), right.view(), result.view(), Access::write, bias, options.tf32});
  return result;
}

/// Writes or adds the f32 product into `target`, which has its shape and may be any writable view.
template <Device D, Expression A, Expression B>
void multiply_into(const Tensor<float, D>& target, Access access, const A& a, const B& b,
                   const MatmulOptions& options) {
  const std::string_view op = access == Access::update ? "matmul_add" : "matmul";
  const ProductShape shape(op, a.shape(), b.shape());
  const bool direct = shape.can_write(target.view().layout);
  const Tensor<float, D> sums = direct ? target : target.clone();
  submit_matmul(matmul_kernels<ValueOf<A>, D>, shape,
                {op, apart_from(a, sums).view(), apart_from(b, sums).view(), sums.view(), access,
                 nullptr, options.tf32});
  if (!direct) target.assign(sums);
}

}  // namespace detail

/// The matrix product over the last two axes; the axes before them broadcast. A vector counts as a
/// row on the left and as a column on the right, and that axis is dropped from the result.
/// Sums run in f32, and `matmul<float>(a, b)` returns them unrounded from 16-bit factors.
template <class Out = void, Expression A, Expression B>
detail::ProductOf<Out, A> matmul(const A& a, const B& b, const MatmulOptions& options = {}) {
  return detail::multiply<Out>(a, b, nullptr, options);
}

/// That, with one value a column of `b` added before rounding. The bias has the factors' element
/// type or is f32.
template <class Out = void, Expression A, Expression B, Expression Bias>
detail::ProductOf<Out, A> matmul(const A& a, const B& b, const Bias& bias,
                                 const MatmulOptions& options = {}) {
  detail::require_device<DeviceOf<A>, Bias>();
  detail::require_own_or_f32<ValueOf<A>, Bias>();
  if (b.shape().rank() == 1) {
    detail::fail("matmul: a bias needs a matrix on the right, not shape ", b.shape());
  }
  return detail::multiply<Out>(a, b, &eval(bias).contiguous().view(), options);
}

/// Adds `matmul<float>(a, b)`, whose shape must be the target's, to `target` in place. The result
/// is as if the factors had been copied first, however they overlap the target.
template <Element T, Device D, Expression A, Expression B>
void matmul_add(const Tensor<T, D>& target, const A& a, const B& b,
                const MatmulOptions& options = {}) {
  constexpr std::string_view op = "matmul_add";
  static_assert(std::same_as<T, float>, "tensorkit: matmul_add adds into a float tensor");
  detail::require_device<D, A>();
  detail::require_product<float, A, B>();
  const detail::ProductShape shape(op, a.shape(), b.shape());
  if (shape.result != target.shape()) {
    detail::fail(op, ": shapes ", a.shape(), " and ", b.shape(), " give ", shape.result,
                 ", but the target has shape ", target.shape());
  }
  detail::require_writable(op, target.view().layout);
  detail::multiply_into(target, detail::Access::update, a, b, options);
}

}  // namespace tensorkit
