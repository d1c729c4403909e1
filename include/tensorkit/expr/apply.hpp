#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/builder.hpp"
#include "tensorkit/expr/node.hpp"

// The typing rules of elementwise ops, and `apply`, through which all of them are called.

namespace tensorkit {

/// The element types that an op accepts.
enum class Domain : std::uint8_t { any, real, integer };

/// An elementwise op: a `name`, a `domain`, and `static constexpr Value apply(Value...)`. Its
/// operands share one element type, which is also its result's unless it names a `Result`.
template <class Op>
concept ElementwiseOp = requires {
  { Op::name } -> std::convertible_to<std::string_view>;
  { Op::domain } -> std::convertible_to<Domain>;
};

template <class V>
concept ValueArgument = std::same_as<std::remove_cvref_t<V>, Value>;

/// What an elementwise function takes: expressions and scalars, or, in a formula, Values and
/// scalars. Not all of them are scalars.
template <class... Args>
concept Operands =
    ((ExpressionOrScalar<Args> && ...) && (Expression<Args> || ...)) ||
    (((ValueArgument<Args> || HostScalar<Args>) && ...) && (ValueArgument<Args> || ...));

namespace detail {

template <class... Args>
struct FirstExpression;

template <class First, class... Rest>
struct FirstExpression<First, Rest...>
    : std::conditional_t<Expression<First>, std::type_identity<First>, FirstExpression<Rest...>> {};

template <class... Args>
using Leading = typename FirstExpression<Args...>::type;

template <class D, class Arg>
constexpr bool on_device() {
  if constexpr (Expression<Arg>) return std::same_as<DeviceOf<Arg>, D>;
  return true;
}

template <class T, class Arg>
constexpr bool has_element() {
  if constexpr (Expression<Arg>) return std::same_as<ValueOf<Arg>, T>;
  return true;
}

template <Device D, class... Args>
constexpr void require_device() {
  static_assert((on_device<D, Args>() && ...),
                "tensorkit: operands are on different devices; move one with to(device)");
}

template <Element T, class... Args>
constexpr void require_element() {
  static_assert((has_element<T, Args>() && ...),
                "tensorkit: operands have different element types; convert one with cast<T>(e)");
}

template <Element T>
constexpr void require_real() {
  static_assert(FloatElement<T>,
                "tensorkit: this op needs a float element type; convert with cast<float>(e)");
}

/// A host number as it takes part in an op on elements of type T: an f32 beside any float type,
/// and exact beside an integer type.
template <Element T, HostScalar S>
Scalar<Widened<T>> scalar_for(std::string_view op, S value) {
  if constexpr (FloatElement<T>) {
    return {static_cast<float>(value)};
  } else if constexpr (std::integral<S>) {
    if (!std::in_range<T>(+value)) fail(op, ": scalar ", +value, " does not fit ", dtype_of<T>);
    return {static_cast<Widened<T>>(value)};
  } else {
    static_assert(std::integral<S>,
                  "tensorkit: a real scalar beside an integer tensor; use cast<float>(e) first");
    return {};
  }
}

/// What a node stores for one argument.
template <Element T, ExpressionOrScalar Arg>
decltype(auto) operand_for(std::string_view op, Arg&& arg) {
  if constexpr (Expression<Arg>) {
    return std::forward<Arg>(arg);
  } else {
    return scalar_for<T>(op, arg);
  }
}

template <class Op, Element T, Device D, class... Args>
Node<Op, T, D, std::remove_cvref_t<Args>...> make_node(Args&&... args) {
  return Node<Op, T, D, std::remove_cvref_t<Args>...>(std::in_place, std::forward<Args>(args)...);
}

template <class First, class... Rest>
constexpr Value first_value(const First& first, const Rest&... rest) {
  if constexpr (ValueArgument<First>) {
    return first;
  } else {
    return first_value(rest...);
  }
}

/// A number in a formula becomes a constant of the type of the Value beside it.
template <class Arg>
constexpr Value value_like(const Value& other, const Arg& arg) {
  if constexpr (ValueArgument<Arg>) {
    return arg;
  } else {
    return other.builder->constant(other.type, arg);
  }
}

template <class Op, class T>
struct ResultOf : std::type_identity<T> {};

template <class Op, class T>
  requires Element<typename Op::Result>
struct ResultOf<Op, T> : std::type_identity<typename Op::Result> {};

}  // namespace detail

/// `Op` on `args`: a lazy expression, or inside a formula the next Value.
template <ElementwiseOp Op, class... Args>
  requires Operands<Args...>
constexpr auto apply(Args&&... args) {
  if constexpr ((ValueArgument<Args> || ...)) {
    const Value leading = detail::first_value(args...);
    return Op::apply(detail::value_like(leading, args)...);
  } else {
    using T = ValueOf<detail::Leading<Args...>>;
    using D = DeviceOf<detail::Leading<Args...>>;
    detail::require_device<D, Args...>();
    detail::require_element<T, Args...>();
    if constexpr (Op::domain == Domain::real) detail::require_real<T>();
    static_assert(Op::domain != Domain::integer || IntegerElement<T>,
                  "tensorkit: this op needs an integer element type; convert with cast<T>(e)");
    return detail::make_node<Op, typename detail::ResultOf<Op, T>::type, D>(
        detail::operand_for<T>(Op::name, std::forward<Args>(args))...);
  }
}

}  // namespace tensorkit
