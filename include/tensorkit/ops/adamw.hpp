#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <span>
#include <string_view>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/primitives.hpp"
#include "tensorkit/ops/checks.hpp"
#include "tensorkit/ops/create.hpp"
#include "tensorkit/ops/list.hpp"

namespace tensorkit {

/// The defaults are PyTorch's.
struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;
};

namespace detail {

/// The first three factors change from step to step: see AdamWSchedule.
struct AdamWUpdate {
  static constexpr auto apply(Value w, Value m, Value v, Value g, Value keep, Value step_size,
                              Value v_correction, Value beta1, Value rest1, Value beta2,
                              Value rest2, Value eps) {
    const Value mean = beta1 * m + rest1 * g;
    const Value variance = beta2 * v + rest2 * (g * g);
    const Value step = step_size * mean / (sqrt(variance) * v_correction + eps);
    return std::array{w * keep - step, mean, variance};
  }
};

/// From a learning rate and a step count on the device to AdamWUpdate's first three factors.
struct AdamWSchedule {
  static constexpr auto apply(Value lr, Value step, Value log_beta1, Value log_beta2, Value decay) {
    const Value t = cast<float>(step);
    return std::array{1 - lr * decay, lr / -expm1(t * log_beta1), rsqrt(-expm1(t * log_beta2))};
  }
};

inline void require_valid(std::string_view op, const AdamWOptions& options) {
  require_not_negative(op, "lr", options.lr);
  require_not_negative(op, "eps", options.eps);
  require_not_negative(op, "weight_decay", options.weight_decay);
  for (const double beta : {options.beta1, options.beta2}) {
    if (!(beta >= 0 && beta < 1)) fail(op, ": a beta is ", beta, ", but must be in [0, 1)");
  }
}

template <TensorList W, TensorList G, TensorList M, TensorList V, class Factor>
void update_adamw(const W& w, const G& g, const M& m, const V& v, const AdamWOptions& options,
                  const std::array<Factor, 3>& factors) {
  using State = Tensor<float, DeviceOf<EntryOf<W>>>;
  constexpr bool is_f32 =
      (std::same_as<ValueOf<EntryOf<W>>, float> && std::same_as<ValueOf<EntryOf<M>>, float> &&
       std::same_as<ValueOf<EntryOf<V>>, float>);
  static_assert(is_f32,
                "tensorkit: adamw_step needs f32 weights and moments, since small updates vanish "
                "in 16 bits; keep f32 weights and cast a 16-bit copy from them");
  require_real<ValueOf<EntryOf<G>>>();
  if constexpr (is_f32) {
    update_lists<AdamWUpdate, DeviceOf<State>>(
        "adamw_step", Outputs<float, float, float>{}, std::tie(w, m, v, g), factors[0], factors[1],
        factors[2], real(options.beta1), real(1 - options.beta1), real(options.beta2),
        real(1 - options.beta2), real(options.eps));
  }
}

}  // namespace detail

/// One AdamW step, in place, for whole lists in one launch. Weights and moments are f32; gradients
/// may be any float type. `step` counts from 1.
template <TensorList W, TensorList G, TensorList M, TensorList V>
void adamw_step(const W& w, const G& g, const M& m, const V& v, const AdamWOptions& options,
                std::int64_t step) {
  using detail::real;
  detail::require_valid("adamw_step", options);
  if (step < 1) detail::fail("adamw_step: step is ", step, ", but counts from 1");
  const auto t = static_cast<double>(step);
  detail::update_adamw(w, g, m, v, options,
                       std::array{real(1 - options.lr * options.weight_decay),
                                  real(options.lr / (1 - std::pow(options.beta1, t))),
                                  real(1 / std::sqrt(1 - std::pow(options.beta2, t)))});
}

/// The same with a learning rate (in place of `options.lr`) and a step count that are rank-0
/// tensors, and so stay live in a replay. The caller advances `step`.
template <TensorList W, TensorList G, TensorList M, TensorList V, Element Step, Device D>
void adamw_step(const W& w, const G& g, const M& m, const V& v, const AdamWOptions& options,
                const Tensor<float, D>& lr, const Tensor<Step, D>& step) {
  using detail::PerRow;
  using detail::real;
  detail::require_valid("adamw_step", options);
  detail::require_single("adamw_step", "lr", lr.shape());
  detail::require_single("adamw_step", "step", step.shape());
  const auto factor = [&lr] { return PerRow(empty<float>(lr.device(), {})); };
  const std::array factors{factor(), factor(), factor()};
  detail::map_into<detail::AdamWSchedule, D, float, float, float>(
      "adamw_step", {factors[0].tensor, factors[1].tensor, factors[2].tensor}, lr.reshape({}),
      step.reshape({}), real(std::log(options.beta1)), real(std::log(options.beta2)),
      real(options.weight_decay));
  detail::update_adamw(w, g, m, v, options, factors);
}

/// Either form for one tensor. The gradient may be an expression.
template <Element W, Device D, Expression G, Element M, Element V, class... Schedule>
void adamw_step(const Tensor<W, D>& w, const G& g, const Tensor<M, D>& m, const Tensor<V, D>& v,
                const AdamWOptions& options, const Schedule&... schedule) {
  const TensorOf<G> gradient = detail::apart_from(g, w, m, v);
  adamw_step(std::span(&w, 1), std::span(&gradient, 1), std::span(&m, 1), std::span(&v, 1), options,
             schedule...);
}

}  // namespace tensorkit
