#pragma once

#include <concepts>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/apply.hpp"
#include "tensorkit/expr/primitives.hpp"
#include "tensorkit/ops/map.hpp"

namespace tensorkit {
namespace detail {

/// The name under which an expression's launch is reported: that of its last op.
template <class E>
inline constexpr std::string_view launch_name = Expression<E> ? "copy" : "fill";

template <class Op, Element T, Device D, class... Args>
inline constexpr std::string_view launch_name<Node<Op, T, D, Args...>> = Op::name;

template <class D>
struct Evaluator {
  template <Element T, Expression E>
  static View evaluate(const E& e) {
    require_device<D, E>();
    require_element<T, E>();
    return map_new<Identity, T, D>(launch_name<E>, e.shape(), fitted(e)).take_view();
  }

  template <Element T, ExpressionOrScalar E>
  static void assign(const Tensor<T, D>& target, const E& source) {
    require_device<D, E>();
    require_element<T, E>();
    require_writable("assign", target.view().layout);
    if constexpr (Expression<E>) {
      if (source.shape() != target.shape()) {
        broadcast("assign", Layout::contiguous(source.shape()), target.shape());
      }
      write(target, fitted(source));
    } else {
      map_into<Identity, D, T>("fill", {target}, scalar_for<T>("assign", source));
    }
  }

 private:
  template <Element T, Expression E>
  static void write(const Tensor<T, D>& target, const E& source) {
    using F = Lowered<Identity, Outputs<T>, E>;
    CallOf<F> call(launch_name<E>, source);
    if (endangers("assign", call.operands(), target.view().operand())) {
      return map_into<Identity, D, T>("copy", {target}, Tensor<T, D>(evaluate<T>(source)));
    }
    call.add(target.view(), Access::write);
    submit_map(call, kernel_of<D, MapKernel<F>>);
  }
};

}  // namespace detail

/// Evaluates an expression into new memory. A tensor passes through.
template <Expression E>
TensorOf<E> eval(E&& e) {
  return std::forward<E>(e);
}

namespace detail {

/// The value of `e` in memory that none of `targets` shares.
template <Expression E, Expression... Targets>
TensorOf<E> apart_from(const E& e, const Targets&... targets) {
  const TensorOf<E> value = e;
  const bool shared = (may_overlap(value.view().operand(), targets.view().operand()) || ...);
  return shared ? value.clone() : value;
}

/// `x`, or a contiguous copy where it is large and crosswise. A kernel that goes along such rows
/// uses one element of each memory line that it loads, unless they are so narrow that it takes
/// several at a time.
template <Element T, Device D>
Tensor<T, D> in_rows(const Tensor<T, D>& x, std::int64_t narrow = 1) {
  const Layout& layout = x.view().layout;
  const bool pays = layout.is_crosswise() && layout.shape.back() > narrow && x.size() >= 1 << 19;
  return pays && layout.stored_count() == x.size() ? x.clone() : x;
}

}  // namespace detail

template <Element T, Device D, ExpressionOrScalar E>
const Tensor<T, D>& operator+=(const Tensor<T, D>& target, const E& e) {
  return target.assign(target + e);
}

template <Element T, Device D, ExpressionOrScalar E>
const Tensor<T, D>& operator-=(const Tensor<T, D>& target, const E& e) {
  return target.assign(target - e);
}

template <Element T, Device D, ExpressionOrScalar E>
const Tensor<T, D>& operator*=(const Tensor<T, D>& target, const E& e) {
  return target.assign(target * e);
}

template <Element T, Device D, ExpressionOrScalar E>
const Tensor<T, D>& operator/=(const Tensor<T, D>& target, const E& e) {
  return target.assign(target / e);
}

template <Element T, Device D, ExpressionOrScalar E>
const Tensor<T, D>& operator%=(const Tensor<T, D>& target, const E& e) {
  return target.assign(target % e);
}

template <Element T, Device D, ExpressionOrScalar E>
const Tensor<T, D>& operator<<=(const Tensor<T, D>& target, const E& e) {
  return target.assign(target << e);
}

template <Element T, Device D, ExpressionOrScalar E>
const Tensor<T, D>& operator>>=(const Tensor<T, D>& target, const E& e) {
  return target.assign(target >> e);
}

template <Element T, Device D, ExpressionOrScalar E>
const Tensor<T, D>& operator&=(const Tensor<T, D>& target, const E& e) {
  return target.assign(target & e);
}

template <Element T, Device D, ExpressionOrScalar E>
const Tensor<T, D>& operator|=(const Tensor<T, D>& target, const E& e) {
  return target.assign(target | e);
}

template <Element T, Device D, ExpressionOrScalar E>
const Tensor<T, D>& operator^=(const Tensor<T, D>& target, const E& e) {
  return target.assign(target ^ e);
}

}  // namespace tensorkit
