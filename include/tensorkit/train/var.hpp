#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/lower.hpp"
#include "tensorkit/expr/tracking.hpp"
#include "tensorkit/ops/create.hpp"
#include "tensorkit/train/backward.hpp"
#include "tensorkit/train/tape.hpp"

namespace tensorkit {
namespace detail {

template <Element T, Device D>
struct Lowering<Var<T, D>> : Lowering<Tensor<T, D>> {};

/// Evaluates expressions of Vars. Defined in train/elementwise.hpp, which builds on this header.
template <class E>
struct TrackedEvaluator;

/// A parameter's node. It also holds the f32 weights that an optimizer steps.
struct ParameterNode : TapeNode {
  using TapeNode::TapeNode;

  View value;
  View master;                       ///< `value` itself if that is f32.
  std::uint64_t synced_version = 0;  ///< Of `value`, when it was last made from `master`.
};

/// Notes the buffers of an expression's tensors as they are now.
template <class E>
void stamp(const E& e, std::vector<Stamp>& stamps) {
  if constexpr (is_node<E>) {
    e.visit([&stamps](const auto&... arg) { (stamp(arg, stamps), ...); });
  } else if (const View* view = view_in(e)) {
    stamps.emplace_back(&view->checked_buffer());
  }
}

/// Puts an op on the tape, unless no gradient would flow through it. `backward(dy, edges)` gets the
/// result's gradient as a tensor. `saved` are the expressions that it will read.
template <FloatElement T, Device D, class Backward, class... Saved>
Edge tape(std::string_view op, const D& device, const Shape& shape, std::vector<Edge> inputs,
          Backward backward, const Saved&... saved) {
  if (!taping || std::none_of(inputs.begin(), inputs.end(), std::mem_fn(&Edge::node))) return {};
  auto node =
      std::make_shared<TapeNode>(op, device.context(), dtype_of<T>, shape, gradient_ops<T, D>);
  node->inputs = std::move(inputs);
  node->backward = [backward = std::move(backward)](const View& dy, std::span<const Edge> edges) {
    backward(Tensor<T, D>(dy), edges);
  };
  (stamp(saved, node->saved), ...);
  return {std::move(node), Layout::contiguous(shape)};
}

/// The Var of an op's result.
template <FloatElement T, Device D, class Backward, class... Saved>
Var<T, D> taped(std::string_view op, const Tensor<T, D>& result, std::vector<Edge> inputs,
                Backward backward, const Saved&... saved) {
  return {result, tape<T>(op, result.device(), result.shape(), std::move(inputs),
                          std::move(backward), saved...)};
}

/// The backward pass of an op that only copies or broadcasts.
inline constexpr auto pass_gradient = [](const auto& dy, std::span<const Edge> edges) {
  edges[0].add(dy.view());
};

}  // namespace detail

/// A tensor that remembers where it came from, so that `backward` can work out gradients. It mixes
/// with tensors in expressions, and every op that has a gradient accepts it.
template <FloatElement T, Device D>
class Var : public detail::ExpressionTag {
 public:
  using value_type = T;
  using device_type = D;

  Var() = default;

  /// A constant, such as a frozen weight: it has no gradient, and takes no more memory.
  explicit Var(Tensor<T, D> value) : value_(std::move(value)) {}

  /// Evaluates an expression in one kernel. Its backward pass is one kernel too.
  template <Differentiable E>
    requires(!std::same_as<E, Var>)
  Var(const E& expression) {
    detail::require_device<D, E>();
    detail::require_element<T, E>();
    *this = detail::TrackedEvaluator<E>::evaluate(expression);
  }

  Var(Tensor<T, D> value, detail::Edge edge) : value_(std::move(value)), edge_(std::move(edge)) {}

  Var(const Var&) = default;
  Var(Var&&) noexcept = default;
  Var& operator=(const Var&) & = default;
  Var& operator=(Var&&) & noexcept = default;
  ~Var() = default;

  const Tensor<T, D>& value() const& { return value_; }
  Tensor<T, D> value() && { return std::move(value_); }

  /// A parameter's gradient: the sum over the backward passes since it was last zeroed.
  Tensor<float, D> grad() const {
    detail::ParameterNode& node = parameter("grad");
    if (std::exchange(node.is_empty, false)) node.ops->zero(node.gradient);
    return Tensor<float, D>(node.gradient.with(edge_.layout));
  }

  /// A parameter's f32 weights, which an optimizer steps. For an f32 one they are its value.
  Tensor<float, D> master() const {
    const detail::View& whole = parameter("master").master;
    detail::Layout layout = edge_.layout;
    layout.offset += whole.layout.offset;
    return Tensor<float, D>(whole.with(layout));
  }

  bool defined() const { return value_.defined(); }
  bool requires_grad() const { return static_cast<bool>(edge_); }
  const Shape& shape() const { return value_.shape(); }
  int rank() const { return value_.rank(); }
  std::int64_t size() const { return value_.size(); }
  D device() const { return value_.device(); }
  T item() const { return value_.item(); }
  std::vector<T> to_vector() const { return value_.to_vector(); }
  Readback<T> read_async() const { return value_.read_async(); }

  /// Adds the gradient of this one value to that of every parameter it depends on, and uses the
  /// tape up. Throws, and changes nothing, if a tensor that an op saved has been overwritten.
  void backward() const {
    if (size() != 1) {
      detail::fail("backward: shape ", shape(), " is not one value; reduce it, or pass a gradient");
    }
    backward(ones<T>(device(), shape()));
  }

  /// The same for a Var of any shape, given the gradient of a loss for it.
  void backward(const Tensor<T, D>& gradient) const {
    if (!edge_)
      detail::fail("backward: this value depends on no parameter, or was made under NoGradients");
    detail::require_same_shape("backward", shape(), gradient.shape());
    require_same_device("backward", view().context(), gradient.view().context());
    detail::run_backward(edge_, gradient.view());
  }

  Var slice(std::integral auto axis, std::integral auto begin, std::integral auto end) const {
    return viewed(value_.slice(axis, begin, end), [&](const detail::Layout& layout) {
      return detail::sliced(layout, static_cast<std::int64_t>(axis),
                            static_cast<std::int64_t>(begin), static_cast<std::int64_t>(end));
    });
  }

  Var transpose(std::int64_t a, std::int64_t b) const {
    return viewed(value_.transpose(a, b),
                  [=](const detail::Layout& layout) { return detail::transposed(layout, a, b); });
  }

  Var reshape(const Shape& shape) const {
    const Tensor<T, D> result = value_.reshape(shape);
    if (edge_ && !detail::reshaped(edge_.layout, result.shape())) {
      const Var packed = detail::taped("reshape", value_, {edge_}, detail::pass_gradient);
      return {result, {packed.edge_.node, detail::Layout::contiguous(result.shape())}};
    }
    return viewed(result, [&](const detail::Layout& layout) {
      return *detail::reshaped(layout, result.shape());
    });
  }

  Var broadcast_to(const Shape& shape) const {
    return detail::taped("broadcast_to", value_.broadcast_to(shape), {edge_},
                         detail::pass_gradient);
  }

  Var clone() const { return {value_.clone(), edge_}; }
  Var contiguous() const { return {value_.contiguous(), edge_}; }

  /// Moves the value now, and its gradient back in the backward pass.
  template <Device Other>
  Var<T, Other> to(const Other& other) const {
    return detail::taped(
        "to", value_.to(other), {edge_},
        [home = device()](const auto& dy, auto edges) { edges[0].add(dy.to(home).view()); });
  }

  const detail::View& view() const { return value_.view(); }
  const detail::Edge& edge() const { return edge_; }

  /// Set by ops that can cheaply make their result again from what they save anyway. A matmul then
  /// keeps this in place of the value.
  using Remake = std::shared_ptr<const std::function<Tensor<T, D>()>>;
  /// Null once the value has been written to.
  Remake remake() const { return view().buffer->version == remade_version_ ? remake_ : nullptr; }
  Var remade_by(std::function<Tensor<T, D>()> fn) && {
    if (edge_) remake_ = std::make_shared<const std::function<Tensor<T, D>()>>(std::move(fn));
    remade_version_ = view().buffer->version;
    return std::move(*this);
  }

  detail::ParameterNode& parameter(std::string_view op) const {
    if (!edge_ || !edge_.node->is_parameter) detail::fail(op, ": this Var was not made by param");
    return static_cast<detail::ParameterNode&>(*edge_.node);
  }

 private:
  template <class Change>
  Var viewed(Tensor<T, D> value, Change change) const {
    return {std::move(value), edge_ ? detail::Edge{edge_.node, change(edge_.layout)} : edge_};
  }

  Tensor<T, D> value_;
  detail::Edge edge_;
  Remake remake_;
  std::uint64_t remade_version_ = 0;
};

template <Expression E>
Var(const E&) -> Var<ValueOf<E>, DeviceOf<E>>;

template <Expression E>
using VarOf = Var<ValueOf<E>, DeviceOf<E>>;

namespace detail {

template <FloatElement T, Device D>
Var<T, D> new_parameter(const Tensor<T, D>& value, const Tensor<float, D>& master) {
  auto node = std::make_shared<ParameterNode>("param", value.view().context(), DType::f32,
                                              value.shape(), gradient_ops<T, D>);
  node->is_parameter = true;
  node->is_empty = false;
  node->gradient = zeros<float>(value.device(), value.shape()).view();
  node->value = value.view();
  node->master = master.view();
  node->synced_version = value.view().buffer->version;
  return {value, {std::move(node), Layout::contiguous(value.shape())}};
}

}  // namespace detail

/// Something to be trained, with an f32 gradient that starts at zero. It shares the memory of a
/// contiguous tensor. A 16-bit one gets f32 weights too, of which its value is the rounded copy.
template <Expression E>
VarOf<E> param(const E& initial) {
  const TensorOf<E> value = TensorOf<E>(initial).contiguous();
  if constexpr (HalfElement<ValueOf<E>>) {
    return detail::new_parameter(value, eval(cast<float>(value)));
  } else {
    return detail::new_parameter(value, value);
  }
}

/// A 16-bit parameter whose f32 weights are `initial`, with none of their digits lost.
template <HalfElement T, Expression E>
Var<T, DeviceOf<E>> param(const E& initial) {
  const Tensor master = Tensor<float, DeviceOf<E>>(initial).contiguous();
  return detail::new_parameter(eval(cast<T>(master)), master);
}

}  // namespace tensorkit
