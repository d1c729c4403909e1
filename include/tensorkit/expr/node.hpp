#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <tuple>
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

/// The first tensor among the leaves of `arg`; null if there is none.
template <class Arg>
const View* view_in(const Arg& arg) {
  if constexpr (requires { arg.first_view(); }) return arg.first_view();
  if constexpr (requires { arg.view(); }) return &arg.view();
  if constexpr (requires { arg.tensor; }) return &arg.tensor.view();
  return nullptr;
}

/// `Op` applied to `Args`, which are nodes, tensors and the leaves above.
template <class Op, Element T, Device D, class... Args>
class Node : public ExpressionTag {
 public:
  using value_type = T;
  using device_type = D;

  explicit Node(Args... args) : args_(std::move(args)...) {
    std::apply([this](const Args&... arg) { (include(arg), ...); }, args_);
  }

  const Shape& shape() const { return shape_; }
  std::int64_t size() const { return shape_.count(); }
  D device() const { return D(first_view()->checked_buffer().context); }

  /// These evaluate the expression, and then wait like a tensor's.
  std::vector<T> to_vector() const { return Tensor<T, D>(detach(*this)).to_vector(); }
  T item() const { return Tensor<T, D>(detach(*this)).item(); }

  /// Evaluates an expression of Vars, and calls `backward` on the result.
  template <std::same_as<Tensor<T, D>>... Gradient>
    requires tracks_gradient<Node>
  void backward(const Gradient&... gradient) const {
    eval(*this).backward(gradient...);
  }

  const std::tuple<Args...>& args() const { return args_; }

  /// The same op on `change(arg)` for each argument.
  template <class Change>
  auto rebuilt(Change change) const {
    return std::apply(
        [&](const Args&... arg) {
          return Node<Op, T, D, std::remove_cvref_t<decltype(change(arg))>...>(change(arg)...);
        },
        args_);
  }

  const View* first_view() const {
    const View* found = nullptr;
    std::apply([&found](const Args&... arg) { ((found = found ? found : view_in(arg)), ...); },
               args_);
    return found;
  }

 private:
  template <class Arg>
  void include(const Arg& arg) {
    if constexpr (Expression<Arg>) broadcast_with(Op::name, shape_, arg.shape());
  }

  std::tuple<Args...> args_;
  Shape shape_;
};

}  // namespace tensorkit::detail
