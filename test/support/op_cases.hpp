#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/backend.hpp"
#include "support/trial.hpp"

// Every op that docs/ops.md lists, in every element type that it lists.

namespace tensorkit::test {

/// The result that `which` numbers. It lets one kernel a type stand for many elementwise ops.
constexpr Value pick(Value which, std::same_as<Value> auto... results) {
  Value picked = which;
  int number = 0;
  ((picked = where(which == number++, detail::convert(results, which.type), picked)), ...);
  return picked;
}

struct AnyArithmetic {
  static constexpr std::string_view name = "arithmetic";
  static constexpr Domain domain = Domain::any;
  static constexpr std::array ops{
      "+", "-", "*", "/", "==", "!=", "<", "<=", ">", ">=", "min", "max", "abs", "relu", "where"};
  static constexpr Value apply(Value which, Value a, Value b) {
    return pick(which, a + b, a - b, a * b, a / b, a == b, a != b, (a < b), a <= b, (a > b), a >= b,
                (min)(a, b), (max)(a, b), abs(a), relu(a), where(a > b, b, -a));
  }
};

struct RealFunctions {
  static constexpr std::string_view name = "functions";
  static constexpr Domain domain = Domain::real;
  static constexpr std::array ops{"floor", "round",   "exp",   "expm1", "log",      "log1p",
                                  "erf",   "sqrt",    "rsqrt", "pow",   "sin",      "cos",
                                  "tanh",  "sigmoid", "gelu",  "silu",  "silu_back"};
  static constexpr Value apply(Value which, Value a, Value b) {
    return pick(which, floor(a), round(a), exp(a), expm1(a), log(b), log1p(b), erf(a), sqrt(b),
                rsqrt(b), pow(b, a), sin(a), cos(a), tanh(a), sigmoid(a), gelu(a), silu(a),
                silu_back(b, a));
  }
};

struct IntegerArithmetic {
  static constexpr std::string_view name = "bits";
  static constexpr Domain domain = Domain::integer;
  static constexpr std::array ops{"%", "<<", ">>", "&", "|", "^", "~"};
  static constexpr Value apply(Value which, Value a, Value b) {
    return pick(which, a % b, a << b, a >> b, a & b, a | b, a ^ b, ~a);
  }
};

template <class In>
using ElementIn = typename In::value_type;

/// Small and not negative, so that every integer type holds them, and most results too.
template <class In>
auto any_values(const In& in, const std::string& name, const Shape& shape) {
  return in.values(name, shape, FloatElement<ElementIn<In>> ? -4 : 0, 4);
}

template <class Family, class Types>
void add_elementwise(OpCases& cases, Types types) {
  for (std::size_t which = 0; which < Family::ops.size(); ++which) {
    cases.add(Family::ops[which], types, [which](const auto& in) {
      in.give(tk::apply<Family>(which, any_values(in, "a", {9, 70}), in.values("b", {70}, 1, 3)));
    });
  }
}

inline void add_creation(OpCases& cases) {
  cases.add("full", all_types, []<class In>(const In& in) {
    in.give(tk::full<ElementIn<In>>(device(), {5}, in.option("value", 7)));
  });
  cases.add("arange", all_types, []<class In>(const In& in) {
    in.give(tk::arange<ElementIn<In>>(device(), in.option("count", 200)));
  });
  cases.add("cast", all_types,
            []<class In>(const In& in) { in.give(tk::cast<float>(any_values(in, "x", {70}))); });
  cases.add("rand", float_types,
            []<class In>(const In& in) { in.give(tk::rand<ElementIn<In>>(device(), {70}, 1)); });
  cases.add("randn", float_types,
            []<class In>(const In& in) { in.give(tk::randn<ElementIn<In>>(device(), {70}, 1)); });
  cases.add("dropout", float_types, [](const auto& in) {
    in.give(tk::dropout(in.values("x", {9, 70}), in.option("p", 0.3), Rng(device(), 1)));
  });
}

inline void add_reductions(OpCases& cases) {
  const auto x = [](const auto& in) { return any_values(in, "x", {9, 70}); };
  cases.add("sum", all_types, [=](const auto& in) { in.give(tk::sum(x(in))); });
  cases.add("mean", all_types, [=](const auto& in) { in.give(tk::mean(x(in))); });
  cases.add("amax", all_types, [=](const auto& in) { in.give(tk::amax(x(in), 0)); });
  cases.add("amin", all_types, [=](const auto& in) { in.give(tk::amin(x(in), 0)); });
  cases.add("argmax", all_types, [=](const auto& in) { in.give(tk::argmax(x(in))); });
  cases.add("count_equal", all_types, [](const auto& in) {
    in.give(tk::count_equal(in.values("a", {9, 70}, 2, 3), in.values("b", {9, 70}, 2, 4)));
  });
}

inline const Shape row_shape{2, 6, 5, 70};

inline void add_norms(OpCases& cases) {
  const auto x = [](const auto& in) { return in.values("x", row_shape); };
  const auto dy = [](const auto& in) { return in.values("dy", row_shape); };
  const auto weight = [](const auto& in) { return in.values("weight", {70}); };
  const auto eps = [](const auto& in) { return in.option("eps", 1e-2); };
  cases.add("rms_norm", float_types,
            [=](const auto& in) { in.give(tk::rms_norm(x(in), weight(in), eps(in))); });
  cases.add("rms_norm_back", float_types, [=](const auto& in) {
    const auto gradients = tk::rms_norm_back(dy(in), x(in), weight(in), eps(in));
    in.give(gradients.dx, gradients.dweight);
  });
  cases.add("layer_norm", float_types, [=](const auto& in) {
    in.give(tk::layer_norm(x(in), weight(in), in.values("bias", {70}), eps(in)));
  });
  cases.add("layer_norm_back", float_types, [=](const auto& in) {
    const auto gradients = tk::layer_norm_back(dy(in), x(in), weight(in), eps(in));
    in.give(gradients.dx, gradients.dweight, gradients.dbias);
  });
}

inline void add_softmaxes(OpCases& cases) {
  const auto x = [](const auto& in) { return in.values("x", row_shape); };
  const auto dy = [](const auto& in) { return in.values("dy", row_shape); };
  const auto labels = [](const auto& in) { return in.indices("labels", {2, 6, 5}, 70); };
  cases.add("softmax", float_types, [=](const auto& in) { in.give(tk::softmax(x(in))); });
  cases.add("softmax_back", float_types,
            [=](const auto& in) { in.give(tk::softmax_back(dy(in), tk::softmax(x(in)))); });
  cases.add("log_softmax", float_types, [=](const auto& in) { in.give(tk::log_softmax(x(in))); });
  cases.add("log_softmax_back", float_types, [=](const auto& in) {
    in.give(tk::log_softmax_back(dy(in), in.values("y", row_shape, -8, -3)));
  });
  cases.add("cross_entropy", float_types,
            [=](const auto& in) { in.give(tk::cross_entropy(x(in), labels(in))); });
  cases.add("cross_entropy_back", float_types,
            [=](const auto& in) { in.give(tk::cross_entropy_back(x(in), labels(in))); });
  cases.add("cross_entropy_in_place", float_types, [=](const auto& in) {
    const auto logits = x(in);
    in.give(tk::cross_entropy_in_place(logits, labels(in)), logits);
  });
}

inline void add_indexing(OpCases& cases) {
  const auto indices = [](const auto& in) { return in.indices("indices", {3, 100}, 20); };
  cases.add("get_rows", all_types, [=](const auto& in) {
    in.give(tk::get_rows(any_values(in, "table", {20, 12}), indices(in)));
  });
  cases.add("get_rows_back", float_types, [=](const auto& in) {
    in.give(tk::get_rows_back(in.values("dy", {3, 100, 12}), indices(in), in.option("rows", 20)));
  });
  cases.add("get_rows_back_add", float_types, [=](const auto& in) {
    const auto target = in.f32("target", {25, 12});
    tk::get_rows_back_add(target, in.values("dy", {3, 100, 12}), indices(in));
    in.give(target);
  });
  cases.add("repeat", all_types, [](const auto& in) {
    in.give(tk::repeat(any_values(in, "x", {3, 1, 10}), row_shape));
  });
  cases.add("repeat_back", all_types, [](const auto& in) {
    in.give(tk::repeat_back(any_values(in, "dy", row_shape), {3, 1, 10}));
  });
  cases.add("concat", all_types, [](const auto& in) {
    in.give(tk::concat(any_values(in, "a", {3, 5}), any_values(in, "b", {3, 8}), -1));
  });
  cases.add("rope", float_types, [](const auto& in) {
    in.give(tk::rope(in.values("x", row_shape), in.indices("positions", {6}, 131072)));
  });
  cases.add("rope_back", float_types, [](const auto& in) {
    in.give(tk::rope_back(in.values("dy", row_shape), in.indices("positions", {6}, 131072)));
  });
}

inline void add_images(OpCases& cases) {
  static const Shape whole{2, 4, 6, 8};
  static const Shape halved{2, 4, 3, 4};
  const auto x = [](const auto& in) { return in.values("x", whole); };
  const auto dy = [](const auto& in) { return in.values("dy", halved); };
  const auto weight = [](const auto& in) { return in.values("weight", {4}); };
  const auto eps = [](const auto& in) { return in.option("eps", 1e-2); };
  const auto window = [](const auto& in) { return tk::PoolOptions{in.option("kernel", 2)}; };
  cases.add("group_norm", float_types, [=](const auto& in) {
    in.give(tk::group_norm(x(in), 2, weight(in), in.values("bias", {4}), eps(in)));
  });
  cases.add("group_norm_back", float_types, [=](const auto& in) {
    const auto gradients =
        tk::group_norm_back(in.values("dy", whole), x(in), 2, weight(in), eps(in));
    in.give(gradients.dx, gradients.dweight, gradients.dbias);
  });
  cases.add("max_pool2d", float_types,
            [=](const auto& in) { in.give(tk::max_pool2d(x(in), window(in))); });
  cases.add("max_pool2d_back", float_types, [=](const auto& in) {
    in.give(tk::max_pool2d_back(dy(in), x(in), tk::max_pool2d(x(in), window(in)), window(in)));
  });
  cases.add("avg_pool2d", float_types,
            [=](const auto& in) { in.give(tk::avg_pool2d(x(in), window(in))); });
  cases.add("avg_pool2d_back", float_types,
            [=](const auto& in) { in.give(tk::avg_pool2d_back(dy(in), whole, window(in))); });
  cases.add("upsample_nearest", float_types,
            [](const auto& in) { in.give(tk::upsample_nearest(in.values("x", halved), 2)); });
  cases.add("upsample_nearest_back", float_types,
            [](const auto& in) { in.give(tk::upsample_nearest_back(in.values("dy", whole), 2)); });
}

inline void add_convolutions(OpCases& cases) {
  const ConvOptions options{.stride = {2, 1}, .padding = 1, .groups = 2};
  const Shape filters{10, 3, 3, 2};
  const auto x = [](const auto& in) { return in.values("x", {2, 6, 7, 9}); };
  const auto w = [=](const auto& in) { return in.values("w", filters); };
  const auto dy = [](const auto& in) { return in.values("dy", {2, 10, 4, 10}); };
  cases.add("conv2d", float_types, [=](const auto& in) {
    in.give(tk::conv2d(x(in), w(in), in.values("bias", {10}), options));
  });
  cases.add("conv2d_back", float_types, [=](const auto& in) {
    in.give(tk::conv2d_back(dy(in), w(in), x(in).shape(), options));
  });
  cases.add("conv2d_weight_back", float_types, [=](const auto& in) {
    in.give(tk::conv2d_weight_back(dy(in), x(in), w(in).shape(), options));
  });
  cases.add("conv2d_weight_back_add", float_types, [=](const auto& in) {
    const auto target = in.f32("target", filters);
    tk::conv2d_weight_back_add(target, dy(in), x(in), options);
    in.give(target);
  });
}

/// Their element type is the gradient's.
inline void add_steps(OpCases& cases) {
  const auto g = [](const auto& in) { return in.values("g", {9, 70}); };
  cases.add("adamw_step", float_types, [=](const auto& in) {
    const auto w = in.f32("w", {9, 70});
    const auto m = in.f32("m", {9, 70});
    const auto v = in.f32("v", {9, 70}, 0, 1);
    tk::adamw_step(w, g(in), m, v, {.lr = in.option("lr", 0.5)}, in.option("step", 7));
    in.give(w, m, v);
  });
  cases.add("sgd_step", float_types, [=](const auto& in) {
    const auto w = in.f32("w", {9, 70});
    tk::sgd_step(w, g(in), {in.option("lr", 0.5), in.option("weight_decay", 0.1)});
    in.give(w);
  });
  cases.add("global_norm", float_types, [=](const auto& in) {
    in.give(tk::global_norm(std::vector{g(in), in.values("h", {33})}));
  });
}

inline OpCases documented_ops() {
  OpCases cases;
  add_creation(cases);
  add_elementwise<AnyArithmetic>(cases, all_types);
  add_elementwise<RealFunctions>(cases, float_types);
  add_elementwise<IntegerArithmetic>(cases, integer_types);
  add_reductions(cases);
  add_norms(cases);
  add_softmaxes(cases);
  add_indexing(cases);
  add_images(cases);
  add_convolutions(cases);
  add_steps(cases);
  return cases;
}

}  // namespace tensorkit::test
