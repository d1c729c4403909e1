#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "tensorkit/expr/derivative.hpp"
#include "tensorkit/expr/lower.hpp"
#include "tensorkit/ops/evaluate.hpp"
#include "tensorkit/ops/map.hpp"
#include "tensorkit/train/var.hpp"

// The backward pass of elementwise expressions. It saves only the tensors that the derivative
// reads, and never the expression's value, so an op that takes the expression stays fused.

namespace tensorkit {
namespace detail {

/// Bit p is set if port p of `E` is a Var that the gradient reaches.
template <class E>
inline constexpr std::uint32_t tracked_ports = is_var<E> ? 1 : 0;

template <class Op, FloatElement T, Device D, class... Args>
inline constexpr std::uint32_t tracked_ports<Node<Op, T, D, Args...>> = [] {
  std::uint32_t ports = 0;
  std::size_t first = 0;
  ((ports |= tracked_ports<Args> << first, first += Lowering<Args>::cost.ports), ...);
  return ports;
}();

template <class E>
void collect_edges(const E& e, std::vector<Edge>& edges) {
  if constexpr (is_var<E>) {
    edges.push_back(e.edge());
  } else if constexpr (tracks_gradient<E>) {
    e.visit([&edges](const auto&... arg) { (collect_edges(arg, edges), ...); });
  }
}

struct Derivation : Pruned {
  std::size_t gradient_port = 0;  ///< Of the input dy, which follows the expression's own.
  std::uint32_t passes = 0;       ///< Bit k: the k-th Var gets dy as it is, and so has no output.
};

/// The Formula that yields the gradients of the Vars in `E`, from left to right.
template <class E>
struct Derivative {
  static constexpr Derivation derivation = [] {
    constexpr DType type = dtype_of<ValueOf<E>>;
    constexpr std::size_t inputs = Lowering<E>::cost.ports;
    Builder builder;
    const Value y = Lowering<E>::emit(builder);
    const Value dy = builder.input(type);
    const auto is_var_load = [&builder](std::size_t i) {
      const Instruction step = builder.instruction(i);
      return step.op == Opcode::load && (tracked_ports<E> >> step.immediate & 1U) != 0;
    };
    Adjoints adjoints;
    for (std::size_t i = 0; i < dy.index; ++i) adjoints[i].wanted = is_var_load(i);
    differentiate(y, dy, adjoints);

    std::uint32_t passes = 0;
    for (std::size_t i = 0, var = 0; i < dy.index; ++i) {
      if (!is_var_load(i)) continue;
      const Value gradient =
          adjoints[i].gradient.builder != nullptr ? adjoints[i].gradient : value_like(dy, 0);
      const DType stored = builder.port(builder.instruction(i).immediate).type;
      if (gradient.index == dy.index && stored == type) {
        passes |= 1U << var;
      } else {
        builder.output(gradient, stored);
      }
      ++var;
    }
    return Derivation{pruned(builder.finish()), inputs, passes};
  }();

  static constexpr Program program = derivation.program;
};

/// One launch of a derivative, with the forward inputs that it reads.
TENSORKIT_ON_DEMAND
class ElementwiseBackward {
 public:
  /// `kernel` is null if every Var just gets dy.
  ElementwiseBackward(const Call& forward, const Derivation& derivation, const Kernel* kernel)
      : op_(forward.op()),
        derivation_(&derivation),
        kernel_(kernel),
        scalars_(forward.scalars().begin(), forward.scalars().end()) {
    for (std::size_t port = 0; const Operand& input : forward.operands()) {
      if ((derivation.kept_inputs >> port++ & 1U) == 0) continue;
      inputs_.push_back({BufferRef::share(input.buffer), input.layout, input.type});
    }
  }

  void stamp(std::vector<Stamp>& stamps) const {
    for (const View& input : inputs_) {
      if (input.buffer) stamps.emplace_back(input.buffer.get());
    }
  }

  void operator()(const View& dy, std::span<const Edge> edges) const {
    std::array<View, Program::max_ports> terms;
    if (kernel_ != nullptr) launch(dy, edges, terms);
    for (std::size_t var = 0; var < edges.size(); ++var) {
      if (passes(var)) edges[var].add(dy);
      if (terms[var].buffer) edges[var].add(terms[var]);
    }
  }

 private:
  bool passes(std::size_t var) const { return (derivation_->passes >> var & 1U) != 0; }

  /// Writes straight into each gradient that is blank, and into `terms` for the others.
  void launch(const View& dy, std::span<const Edge> edges, std::span<View> terms) const {
    std::array<Operand, Program::max_ports> operands;
    std::vector<std::uint32_t> scalars = scalars_;
    Call call(op_, operands, scalars);
    for (const View& input : inputs_) {
      input.buffer ? call.add(input, Access::read) : call.add_index(input.layout, input.type);
    }
    if ((derivation_->kept_inputs >> derivation_->gradient_port & 1U) != 0) {
      call.add(dy, Access::read);
    }
    for (std::size_t var = 0; var < edges.size(); ++var) {
      if (passes(var)) continue;
      const Edge& edge = edges[var];
      const DType type = kernel_->program->ports[call.operands().size()].type;
      if (edge && edge.layout.shape == dy.shape() && edge.is_blank(type)) {
        call.add(edge.claim().view, Access::write);
      } else {
        terms[var] = new_view(op_, dy.context(), type, dy.shape());
        call.add(terms[var], Access::write);
      }
    }
    submit_map(call, *kernel_);
  }

  std::string_view op_;
  const Derivation* derivation_;
  const Kernel* kernel_;
  std::vector<View> inputs_;  // An index has no buffer.
  std::vector<std::uint32_t> scalars_;
};

/// The edge to an expression's gradient. The expression is not evaluated.
template <class E>
Edge edge_of(const E& e) {
  if constexpr (is_var<E>) {
    return e.edge();
  } else if constexpr (!tracks_gradient<E>) {
    return {};
  } else {
    using F = Derivative<E>;
    using Plain = decltype(detach(e));
    const Kernel* kernel = nullptr;
    if constexpr (F::program.port_count > 0) kernel = &kernel_of<DeviceOf<E>, MapKernel<F>>;
    std::vector<Edge> inputs;
    collect_edges(e, inputs);
    const Plain plain = detach(e);
    const ElementwiseBackward<> backward(CallOf<Prologue<Plain>>(launch_name<E>, plain),
                                         F::derivation, kernel);
    Edge edge =
        tape<ValueOf<E>>(launch_name<E>, e.device(), e.shape(), std::move(inputs),
                         [backward](const auto& dy, auto edges) { backward(dy.view(), edges); });
    if (edge) backward.stamp(edge.node->saved);
    return edge;
  }
}

/// How many instructions the derivative of `Op` adds, for arguments of these register types.
template <class Op, DType... Types>
inline constexpr std::size_t derivative_length = [] {
  Builder builder;
  const Value y = Op::apply(builder.scalar(Types)...);
  const Value dy = builder.scalar(DType::f32);
  Adjoints adjoints;
  for (std::size_t i = 0; i < sizeof...(Types); ++i)
    adjoints[i].wanted = builder.value(i).type == DType::f32;
  differentiate(y, dy, adjoints);
  return builder.length() - dy.index - 1;
}();

/// What differentiating `E` adds to its Cost: instructions, and an output for each Var.
template <class E>
inline constexpr Cost derivative_cost{0, is_var<E> ? 1 : 0};

template <class Op, FloatElement T, Device D, class... Args>
  requires tracks_gradient<Node<Op, T, D, Args...>>
inline constexpr Cost derivative_cost<Node<Op, T, D, Args...>> =
    (Cost{derivative_length<Op, Lowering<Args>::type...>} + ... + derivative_cost<Args>);

/// Changes the type that a value counts as, and not the value.
struct Retype {
  static constexpr std::string_view name = "cast";
  static constexpr Value apply(Value x) { return x; }
};

/// Cuts expressions so that their derivatives fit one launch too.
struct TrackedCutter {
  template <class E>
  static constexpr bool fits = (Lowering<E>::cost + derivative_cost<E>).within(whole_budget);

  template <class E>
  static auto spill(const E& e) {
    if constexpr (is_node<E> && tracks_gradient<E>) {
      using D = DeviceOf<E>;
      return make_node<Retype, ValueOf<E>, D>(Var<float, D>(make_node<Retype, float, D>(e)));
    } else {
      return Cutter::spill(e);
    }
  }
};

/// An op's argument, taken apart.
template <class Plain>
struct Tracked {
  Plain value;  ///< Still lazy.
  Edge edge;
};

template <Expression E>
auto track(const E& e) {
  const auto& part = cut<TrackedCutter>(e);
  return Tracked<decltype(detach(part))>{detach(part), edge_of(part)};
}

template <class E>
struct TrackedEvaluator {
  static VarOf<E> evaluate(const E& e) {
    auto [value, edge] = track(e);
    return {value, std::move(edge)};
  }
};

}  // namespace detail

/// Evaluates an expression of Vars into a Var. A Var passes through.
template <Differentiable E>
VarOf<E> eval(E&& e) {
  return std::forward<E>(e);
}

/// These rebind the Var, as in `loss += term`. They write no element.
template <FloatElement T, Device D, ExpressionOrScalar E>
Var<T, D>& operator+=(Var<T, D>& var, const E& e) {
  return var = var + e;
}

template <FloatElement T, Device D, ExpressionOrScalar E>
Var<T, D>& operator-=(Var<T, D>& var, const E& e) {
  return var = var - e;
}

template <FloatElement T, Device D, ExpressionOrScalar E>
Var<T, D>& operator*=(Var<T, D>& var, const E& e) {
  return var = var * e;
}

template <FloatElement T, Device D, ExpressionOrScalar E>
Var<T, D>& operator/=(Var<T, D>& var, const E& e) {
  return var = var / e;
}

}  // namespace tensorkit
