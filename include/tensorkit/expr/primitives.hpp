#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tensorkit/expr/apply.hpp"
#include "tensorkit/expr/builder.hpp"
#include "tensorkit/expr/program.hpp"

// The operators and functions that are one instruction each. All are lazy and broadcast.

namespace tensorkit {
namespace detail {

constexpr std::string_view to_string(Opcode op) {
  constexpr std::array<std::string_view, static_cast<std::size_t>(Opcode::philox) + 1> names{
      "load",       "scalar",      "constant",  "reduced",    "convert", "negate",
      "abs",        "bit_not",     "round_f16", "round_bf16", "floor",   "round",
      "exp",        "expm1",       "log",       "log1p",      "erf",     "sqrt",
      "rsqrt",      "sin",         "cos",       "tanh",       "sigmoid", "swap_pairs",
      "add",        "subtract",    "multiply",  "divide",     "minimum", "maximum",
      "equal",      "not_equal",   "less",      "less_equal", "pow",     "remainder",
      "shift_left", "shift_right", "bit_and",   "bit_or",     "bit_xor", "multiply_high",
      "require",    "select",      "philox"};
  return names[static_cast<std::size_t>(op)];
}

template <Opcode Op, Domain In = Domain::any>
struct Primitive {
  static constexpr std::string_view name = to_string(Op);
  static constexpr Domain domain = In;

  static constexpr Value apply(Value a, std::same_as<Value> auto... rest) {
    if (((rest.type != a.type) || ...)) fail("formula: the operands of an op differ in type");
    return a.builder->emit(Op, is_comparison(Op) ? DType::i32 : a.type, {a, rest...});
  }
};

template <Opcode Op>
struct Comparison : Primitive<Op> {
  using Result = std::int32_t;
};

template <Element T>
struct Cast {
  static constexpr std::string_view name = "cast";
  static constexpr Domain domain = Domain::any;
  using Result = T;

  static constexpr Value apply(Value x) {
    Builder& builder = *x.builder;
    const Value wide = convert(x, widened(dtype_of<T>));
    if constexpr (HalfElement<T>) {
      const Opcode round = std::same_as<T, f16> ? Opcode::round_f16 : Opcode::round_bf16;
      return builder.emit(round, DType::f32, {wide});
    } else if constexpr (std::same_as<T, std::uint8_t>) {
      const Opcode narrow = x.type == DType::f32 ? Opcode::minimum : Opcode::bit_and;
      return builder.emit(narrow, DType::u32, {wide, builder.constant(DType::u32, 255)});
    } else {
      return wide;
    }
  }
};

struct Where {
  static constexpr std::string_view name = "where";
  static constexpr Domain domain = Domain::any;

  static constexpr Value apply(Value condition, Value a, Value b) {
    Builder& builder = *condition.builder;
    if (condition.type != DType::i32) {
      condition = Primitive<Opcode::not_equal>::apply(condition, value_like(condition, 0));
    }
    if (a.type != b.type) fail("formula: the branches of a where differ in type");
    return builder.emit(Opcode::select, a.type, {condition, a, b});
  }
};

/// The element type of `where`'s result: its branches', and for two scalars f32 or i32.
template <class A, class B>
constexpr auto branch_element() {
  if constexpr (Expression<A> || Expression<B>) {
    return ValueOf<Leading<A, B>>{};
  } else if constexpr (std::integral<std::decay_t<A>> && std::integral<std::decay_t<B>>) {
    return std::int32_t{};
  } else {
    return float{};
  }
}

template <Opcode Op, Domain In = Domain::any, class... Args>
constexpr auto primitive(Args&&... args) {
  return tensorkit::apply<Primitive<Op, In>>(std::forward<Args>(args)...);
}

template <Opcode Op, class A, class B>
constexpr auto comparison(A&& a, B&& b) {
  return tensorkit::apply<Comparison<Op>>(std::forward<A>(a), std::forward<B>(b));
}

}  // namespace detail

/// Converts, and rounds where it stands. Reals become integers by truncation, saturating, with NaN
/// as 0; an integer that does not fit another integer type wraps.
template <Element T, Operands X>
constexpr auto cast(X&& x) {
  return tensorkit::apply<detail::Cast<T>>(std::forward<X>(x));
}

/// `a` where `condition` is not 0, else `b`.
template <Operands Condition, class A, class B>
  requires Operands<Condition, A, B>
constexpr auto where(Condition&& condition, A&& a, B&& b) {
  using detail::Where;
  if constexpr (ValueArgument<Condition>) {
    constexpr DType scalars = dtype_of<decltype(detail::branch_element<A, B>())>;
    const Value like = detail::first_value(a, b, Value{condition.builder, 0, scalars});
    return Where::apply(condition, detail::value_like(like, a), detail::value_like(like, b));
  } else {
    using T = decltype(detail::branch_element<A, B>());
    detail::require_device<DeviceOf<Condition>, A, B>();
    detail::require_element<T, A, B>();
    return detail::make_node<Where, T, DeviceOf<Condition>>(
        std::forward<Condition>(condition), detail::operand_for<T>(Where::name, std::forward<A>(a)),
        detail::operand_for<T>(Where::name, std::forward<B>(b)));
  }
}

/// Integer arithmetic wraps.
template <class A, Operands<A> B>
constexpr auto operator+(A&& a, B&& b) {
  return detail::primitive<detail::Opcode::add>(std::forward<A>(a), std::forward<B>(b));
}

template <class A, Operands<A> B>
constexpr auto operator-(A&& a, B&& b) {
  return detail::primitive<detail::Opcode::subtract>(std::forward<A>(a), std::forward<B>(b));
}

template <class A, Operands<A> B>
constexpr auto operator*(A&& a, B&& b) {
  return detail::primitive<detail::Opcode::multiply>(std::forward<A>(a), std::forward<B>(b));
}

/// Integer division truncates, and gives 0 for a zero divisor.
template <class A, Operands<A> B>
constexpr auto operator/(A&& a, B&& b) {
  return detail::primitive<detail::Opcode::divide>(std::forward<A>(a), std::forward<B>(b));
}

template <Operands X>
constexpr auto operator-(X&& x) {
  return detail::primitive<detail::Opcode::negate>(std::forward<X>(x));
}

/// Comparisons give int32 0 or 1.
template <class A, Operands<A> B>
constexpr auto operator==(A&& a, B&& b) {
  return detail::comparison<detail::Opcode::equal>(std::forward<A>(a), std::forward<B>(b));
}

template <class A, Operands<A> B>
constexpr auto operator!=(A&& a, B&& b) {
  return detail::comparison<detail::Opcode::not_equal>(std::forward<A>(a), std::forward<B>(b));
}

template <class A, Operands<A> B>
constexpr auto operator<(A&& a, B&& b) {
  return detail::comparison<detail::Opcode::less>(std::forward<A>(a), std::forward<B>(b));
}

template <class A, Operands<A> B>
constexpr auto operator<=(A&& a, B&& b) {
  return detail::comparison<detail::Opcode::less_equal>(std::forward<A>(a), std::forward<B>(b));
}

template <class A, Operands<A> B>
constexpr auto operator>(A&& a, B&& b) {
  return detail::comparison<detail::Opcode::less>(std::forward<B>(b), std::forward<A>(a));
}

template <class A, Operands<A> B>
constexpr auto operator>=(A&& a, B&& b) {
  return detail::comparison<detail::Opcode::less_equal>(std::forward<B>(b), std::forward<A>(a));
}

/// Has the sign of `a`, and is 0 for a zero divisor.
template <class A, Operands<A> B>
constexpr auto operator%(A&& a, B&& b) {
  return detail::primitive<detail::Opcode::remainder, Domain::integer>(std::forward<A>(a),
                                                                       std::forward<B>(b));
}

/// A count outside [0, width) shifts every bit out.
template <class A, Operands<A> B>
constexpr auto operator<<(A&& a, B&& b) {
  return detail::primitive<detail::Opcode::shift_left, Domain::integer>(std::forward<A>(a),
                                                                        std::forward<B>(b));
}

template <class A, Operands<A> B>
constexpr auto operator>>(A&& a, B&& b) {
  return detail::primitive<detail::Opcode::shift_right, Domain::integer>(std::forward<A>(a),
                                                                         std::forward<B>(b));
}

template <class A, Operands<A> B>
constexpr auto operator&(A&& a, B&& b) {
  return detail::primitive<detail::Opcode::bit_and, Domain::integer>(std::forward<A>(a),
                                                                     std::forward<B>(b));
}

template <class A, Operands<A> B>
constexpr auto operator|(A&& a, B&& b) {
  return detail::primitive<detail::Opcode::bit_or, Domain::integer>(std::forward<A>(a),
                                                                    std::forward<B>(b));
}

template <class A, Operands<A> B>
constexpr auto operator^(A&& a, B&& b) {
  return detail::primitive<detail::Opcode::bit_xor, Domain::integer>(std::forward<A>(a),
                                                                     std::forward<B>(b));
}

template <Operands X>
constexpr auto operator~(X&& x) {
  return detail::primitive<detail::Opcode::bit_not, Domain::integer>(std::forward<X>(x));
}

/// NaN wins, here and in `max`.
template <class A, Operands<A> B>
constexpr auto(min)(A&& a, B&& b) {
  return detail::primitive<detail::Opcode::minimum>(std::forward<A>(a), std::forward<B>(b));
}

template <class A, Operands<A> B>
constexpr auto(max)(A&& a, B&& b) {
  return detail::primitive<detail::Opcode::maximum>(std::forward<A>(a), std::forward<B>(b));
}

template <Operands X>
constexpr auto abs(X&& x) {
  return detail::primitive<detail::Opcode::abs>(std::forward<X>(x));
}

template <Operands X>
constexpr auto floor(X&& x) {
  return detail::primitive<detail::Opcode::floor, Domain::real>(std::forward<X>(x));
}

/// Ties go to even.
template <Operands X>
constexpr auto round(X&& x) {
  return detail::primitive<detail::Opcode::round, Domain::real>(std::forward<X>(x));
}

template <Operands X>
constexpr auto exp(X&& x) {
  return detail::primitive<detail::Opcode::exp, Domain::real>(std::forward<X>(x));
}

template <Operands X>
constexpr auto expm1(X&& x) {
  return detail::primitive<detail::Opcode::expm1, Domain::real>(std::forward<X>(x));
}

template <Operands X>
constexpr auto log(X&& x) {
  return detail::primitive<detail::Opcode::log, Domain::real>(std::forward<X>(x));
}

template <Operands X>
constexpr auto log1p(X&& x) {
  return detail::primitive<detail::Opcode::log1p, Domain::real>(std::forward<X>(x));
}

template <Operands X>
constexpr auto erf(X&& x) {
  return detail::primitive<detail::Opcode::erf, Domain::real>(std::forward<X>(x));
}

template <Operands X>
constexpr auto sqrt(X&& x) {
  return detail::primitive<detail::Opcode::sqrt, Domain::real>(std::forward<X>(x));
}

template <Operands X>
constexpr auto rsqrt(X&& x) {
  return detail::primitive<detail::Opcode::rsqrt, Domain::real>(std::forward<X>(x));
}

template <Operands X>
constexpr auto sin(X&& x) {
  return detail::primitive<detail::Opcode::sin, Domain::real>(std::forward<X>(x));
}

template <Operands X>
constexpr auto cos(X&& x) {
  return detail::primitive<detail::Opcode::cos, Domain::real>(std::forward<X>(x));
}

template <Operands X>
constexpr auto tanh(X&& x) {
  return detail::primitive<detail::Opcode::tanh, Domain::real>(std::forward<X>(x));
}

template <Operands X>
constexpr auto sigmoid(X&& x) {
  return detail::primitive<detail::Opcode::sigmoid, Domain::real>(std::forward<X>(x));
}

template <class A, Operands<A> B>
constexpr auto pow(A&& a, B&& b) {
  return detail::primitive<detail::Opcode::pow, Domain::real>(std::forward<A>(a),
                                                              std::forward<B>(b));
}

}  // namespace tensorkit
