#pragma once

#include <concepts>
#include <span>
#include <tuple>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/expr/primitives.hpp"
#include "tensorkit/ops/checks.hpp"
#include "tensorkit/ops/evaluate.hpp"
#include "tensorkit/ops/list.hpp"

namespace tensorkit {

struct SgdOptions {
  double lr = 1e-3;
  double weight_decay = 0;
};

namespace detail {

struct SgdUpdate {
  static constexpr Value apply(Value w, Value g, Value lr, Value decay) {
    return w - lr * (g + decay * w);
  }
};

inline void require_valid(std::string_view op, const SgdOptions& options) {
  require_not_negative(op, "lr", options.lr);
  require_not_negative(op, "weight_decay", options.weight_decay);
}

template <TensorList W, TensorList G, class Rate>
void update_sgd(const W& w, const G& g, const SgdOptions& options, const Rate& lr) {
  constexpr bool is_f32 = std::same_as<ValueOf<EntryOf<W>>, float>;
  static_assert(is_f32,
                "tensorkit: sgd_step needs f32 weights, since small updates vanish in 16 bits; "
                "keep f32 weights and cast a 16-bit copy from them");
  require_real<ValueOf<EntryOf<G>>>();
  require_valid("sgd_step", options);
  if constexpr (is_f32) {
    update_lists<SgdUpdate, DeviceOf<EntryOf<W>>>("sgd_step", Outputs<float>{}, std::tie(w, g), lr,
                                                  real(options.weight_decay));
  }
}

}  // namespace detail

/// w = w * (1 - lr * weight_decay) - lr * g, in place, for whole lists in one launch. Weights are
/// f32; gradients may be any float type.
template <TensorList W, TensorList G>
void sgd_step(const W& w, const G& g, const SgdOptions& options) {
  detail::update_sgd(w, g, options, detail::real(options.lr));
}

/// The same with a learning rate (in place of `options.lr`) that stays live in a replay.
template <TensorList W, TensorList G, Device D>
void sgd_step(const W& w, const G& g, const SgdOptions& options, const Tensor<float, D>& lr) {
  detail::require_single("sgd_step", "lr", lr.shape());
  detail::update_sgd(w, g, options, detail::PerRow(lr.reshape({})));
}

/// Either form for one tensor. The gradient may be an expression.
template <Element W, Device D, Expression G, class... Rate>
void sgd_step(const Tensor<W, D>& w, const G& g, const SgdOptions& options, const Rate&... lr) {
  const TensorOf<G> gradient = detail::apart_from(g, w);
  sgd_step(std::span(&w, 1), std::span(&gradient, 1), options, lr...);
}

}  // namespace tensorkit
