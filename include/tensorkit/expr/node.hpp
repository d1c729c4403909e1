#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/builder.hpp"
#include "tensorkit/expr/tracking.hpp"

// The nodes of a lazy expression. Each holds its operands by value, so none can dangle.

namespace tensorkit::detail {

/// A host number, passed with the launch.
template <Element T>
struct Scalar {
  T value;
};

/// A tensor that is constant along the last axis, such as one label a row, or a learning rate.
template <Element T, Device D>
struct PerRow : ExpressionTag {
  using value_type = T;
  using device_type = D;

  explicit PerRow(Tensor<T, D> values) : tensor(std::move(values)) {}
  const Shape& shape() const { return tensor.shape(); }

  Tensor<T, D> tensor;
};

/// Part of a long expression, evaluated early. It is stored wide, so that nothing is rounded.
template <Element T, Device D>
struct Spilled : ExpressionTag {
  using value_type = T;
  using device_type = D;

  explicit Spilled(Tensor<Widened<T>, D> values) : tensor(std::move(values)) {}
  const Shape& shape() const { return tensor.shape(); }

  Tensor<Widened<T>, D> tensor;
};

/// The offsets of a layout as values, with no memory behind them.
template <IntegerElement T, Device D>
  requires(sizeof(T) >= 4)
struct Index : ExpressionTag {
  using value_type = T;
  using device_type = D;

  explicit Index(const Layout& offsets) : layout(offsets) {}
  const Shape& shape() const { return layout.shape; }

  Layout layout;
};

/// 0, 1, ... along `axis` (counted from the end, so negative), to broadcast against `shape`.
template <Device D>
Index<std::int32_t, D> positions(const Shape& shape, int axis) {
  Shape line = shape.axes(shape.rank() + axis, shape.rank());
  for (int later = 1; later < line.rank(); ++later) line[later] = 1;
  return Index<std::int32_t, D>(Layout::contiguous(line));
}

/// Null for a scalar.
template <class Arg>
const Shape* shape_of(const Arg& arg) {
  if constexpr (Expression<Arg>) return &arg.shape();
  return nullptr;
}

TENSORKIT_OUTLINE inline Shape broadcast_shapes(std::string_view op,
                                                std::initializer_list<const Shape*> shapes) {
  Shape result;
  for (const Shape* shape : shapes) {
    if (shape == nullptr) continue;
    if (result.empty()) {
      result = *shape;
    } else if (result != *shape) {
      broadcast_with(op, result, *shape);
    }
  }
  return result;
}

/// The first tensor among the leaves of `arg`; null if there is none.
template <class Arg>
const View* view_in(const Arg& arg) {
  if constexpr (requires { arg.first_view(); }) return arg.first_view();
  if constexpr (requires { arg.view(); }) return &arg.view();
  if constexpr (requires { arg.tensor; }) return &arg.tensor.view();
  return nullptr;
}

template <std::size_t Position, class T>
struct Argument {
  T value;
};

/// A tuple that costs the compiler far less than the standard one.
template <class Positions, class... Args>
struct Arguments;

template <std::size_t... Position, class... Args>
struct Arguments<std::index_sequence<Position...>, Args...> : Argument<Position, Args>... {
  template <class Fn>
  decltype(auto) visit(Fn&& fn) const {
    return fn(static_cast<const Argument<Position, Args>&>(*this).value...);
  }
};

/// `Op` applied to `Args`, which are nodes, tensors and the leaves above.
template <class Op, Element T, Device D, class... Args>
class Node : public ExpressionTag {
 public:
  using value_type = T;
  using device_type = D;

  template <class... Given>
  explicit Node(std::in_place_t /*unused*/, Given&&... args)
      : shape_(broadcast_shapes(Op::name, {shape_of(args)...})),
        args_{{std::forward<Given>(args)}...} {}

  const Shape& shape() const { return shape_; }
  std::int64_t size() const { return shape_.count(); }
  D device() const { return D(first_view()->checked_buffer().context); }

  /// These evaluate the expression, and then wait like a tensor's.
  std::vector<T> to_vector() const { return Tensor<T, D>(detach(*this)).to_vector(); }
  T item() const { return Tensor<T, D>(detach(*this)).item(); }

  /// These evaluate the expression, and then do what a tensor or a Var does.
  auto slice(std::integral auto axis, std::integral auto begin, std::integral auto end) const {
    return eval(*this).slice(axis, begin, end);
  }
  auto transpose(std::int64_t a, std::int64_t b) const { return eval(*this).transpose(a, b); }
  auto reshape(const Shape& shape) const { return eval(*this).reshape(shape); }
  auto broadcast_to(const Shape& shape) const { return eval(*this).broadcast_to(shape); }
  auto to(const Device auto& device) const { return eval(*this).to(device); }
  auto read_async() const { return eval(detach(*this)).read_async(); }

  /// Evaluates an expression of Vars, and calls `backward` on the result.
  template <std::same_as<Tensor<T, D>>... Gradient>
    requires tracks_gradient<Node>
  void backward(const Gradient&... gradient) const {
    eval(*this).backward(gradient...);
  }

  /// `fn(args...)`.
  template <class Fn>
  decltype(auto) visit(Fn&& fn) const {
    return args_.visit(fn);
  }

  /// The same op on `change(arg)` for each argument.
  template <class Change>
  auto rebuilt(Change change) const {
    return visit([&](const Args&... arg) {
      return Node<Op, T, D, std::remove_cvref_t<decltype(change(arg))>...>(std::in_place,
                                                                           change(arg)...);
    });
  }

  const View* first_view() const {
    const View* found = nullptr;
    visit([&found](const Args&... arg) { ((found = found ? found : view_in(arg)), ...); });
    return found;
  }

 private:
  Shape shape_;
  Arguments<std::index_sequence_for<Args...>, Args...> args_;
};

}  // namespace tensorkit::detail
