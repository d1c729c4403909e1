#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "tensorkit/ops/adamw.hpp"
#include "tensorkit/ops/global_norm.hpp"
#include "tensorkit/ops/sgd.hpp"
#include "tensorkit/train/step_control.hpp"
#include "tensorkit/train/var.hpp"

// Parameters with their types erased, and the kernels that an optimizer runs on lists of them.

namespace tensorkit {
namespace detail {

/// The parameters of one group that share a device and an element type: one launch steps them.
struct Bank {
  std::vector<std::shared_ptr<ParameterNode>> nodes;
  std::vector<View> means;  ///< AdamW's moments.
  std::vector<View> variances;
  View lr;    ///< An f32.
  View step;  ///< An int32: the steps taken, those skipped not counted.
};

/// The updates, on the gradient times `factor`, and only if the step is `accepted`.
struct GatedAdamW {
  static constexpr auto apply(Value w, Value m, Value v, Value g, Value factor, Value accepted,
                              Value keep, Value step_size, Value v_correction, Value beta1,
                              Value rest1, Value beta2, Value rest2, Value eps) {
    const auto [weight, mean, variance] = AdamWUpdate::apply(
        w, m, v, g * factor, keep, step_size, v_correction, beta1, rest1, beta2, rest2, eps);
    return std::array{where(accepted, weight, w), where(accepted, mean, m),
                      where(accepted, variance, v)};
  }
};

struct GatedSgd {
  static constexpr auto apply(Value w, Value g, Value factor, Value accepted, Value lr,
                              Value decay) {
    return std::array{where(accepted, SgdUpdate::apply(w, g * factor, lr, decay), w)};
  }
};

/// `Update` with a 16-bit copy of the weight as its first argument and result.
template <class Update>
struct WithCopy {
  static constexpr auto apply(Value /*copy*/, std::same_as<Value> auto... rest) {
    return std::apply([](Value w, auto... state) { return std::array{w, w, state...}; },
                      Update::apply(rest...));
  }
};

/// Counts the step, and works out AdamW's factors for it.
struct AdvanceAdamW {
  static constexpr auto apply(Value step, Value accepted, Value lr, Value log_beta1,
                              Value log_beta2, Value decay) {
    const Value next = step + (accepted != 0);
    const auto [keep, size, correction] =
        AdamWSchedule::apply(lr, next, log_beta1, log_beta2, decay);
    return std::array{next, keep, size, correction};
  }
};

struct ClearGradient {
  static constexpr Value apply(Value g) { return value_like(g, 0); }
};

/// What an optimizer does to a Bank, compiled for its types.
struct BankOps {
  View (*zeros)(Context& context, DType type, const Shape& shape);
  void (*clear)(std::span<const View> gradients);
  View (*sum_of_squares)(const Bank& bank);
  void (*refresh_master)(const ParameterNode& node);
  /// `verdict` is a copy of StepControl's, on the bank's device.
  void (*adamw)(const Bank& bank, const AdamWOptions& options, const View& verdict);
  void (*sgd)(const Bank& bank, const SgdOptions& options, const View& verdict);
  const ControlOps* control;
};

template <FloatElement T, Device D>
class BankKernels {
  using Floats = Tensor<float, D>;

  template <Element E = float>
  static std::vector<Tensor<E, D>> list(const Bank& bank, auto member) {
    std::vector<Tensor<E, D>> tensors;
    tensors.reserve(bank.nodes.size());
    for (const auto& node : bank.nodes) tensors.emplace_back((*node).*member);
    return tensors;
  }

  static std::vector<Floats> list(std::span<const View> views) {
    std::vector<Floats> tensors;
    tensors.reserve(views.size());
    for (const View& view : views) tensors.emplace_back(view);
    return tensors;
  }

  template <class Update, class... State, class... Shared>
  static void update(std::string_view op, const Bank& bank, const View& verdict,
                     const std::tuple<State...>& state, const Shared&... shared) {
    const std::vector w = list(bank, &ParameterNode::master);
    const std::vector g = list(bank, &ParameterNode::gradient);
    const PerRow factor(field_of(Floats(verdict), ControlField::factor));
    const PerRow accepted(field_of(Floats(verdict), ControlField::accepted));
    std::apply(
        [&](const State&... lists) {
          if constexpr (HalfElement<T>) {
            const std::vector copies = list<T>(bank, &ParameterNode::value);
            update_lists<WithCopy<Update>, D>(op, Outputs<T, float, ValueOf<EntryOf<State>>...>{},
                                              std::tie(copies, w, lists..., g), factor, accepted,
                                              shared...);
          } else {
            update_lists<Update, D>(op, Outputs<float, ValueOf<EntryOf<State>>...>{},
                                    std::tie(w, lists..., g), factor, accepted, shared...);
          }
        },
        state);
  }

  static void adamw(const Bank& bank, const AdamWOptions& options, const View& verdict) {
    const Floats lr(bank.lr);
    const Tensor<std::int32_t, D> step(bank.step);
    const auto factor = [&lr] { return PerRow(empty<float>(lr.device(), {})); };
    const std::array factors{factor(), factor(), factor()};
    map_into<AdvanceAdamW, D, std::int32_t, float, float, float>(
        "adamw_step", {step, factors[0].tensor, factors[1].tensor, factors[2].tensor}, step,
        field_of(Floats(verdict), ControlField::accepted), lr, real(std::log(options.beta1)),
        real(std::log(options.beta2)), real(options.weight_decay));
    update<GatedAdamW>("adamw_step", bank, verdict,
                       std::tuple(list(bank.means), list(bank.variances)), factors[0], factors[1],
                       factors[2], real(options.beta1), real(1 - options.beta1),
                       real(options.beta2), real(1 - options.beta2), real(options.eps));
  }

 public:
  static constexpr BankOps ops{
      .zeros =
          [](Context& context, DType type, const Shape& shape) {
            // An int32 zero has the same bits.
            View view = tensorkit::zeros<float>(D(context.share()), shape).take_view();
            view.type = type;
            return view;
          },
      .clear =
          [](std::span<const View> views) {
            const std::vector gradients = list(views);
            update_lists<ClearGradient, D>("zero_grad", Outputs<float>{}, std::tie(gradients));
          },
      .sum_of_squares =
          [](const Bank& bank) {
            return detail::sum_of_squares("global_norm", list(bank, &ParameterNode::gradient))
                .take_view();
          },
      .refresh_master =
          [](const ParameterNode& node) {
            // Weights whose rounding is still the value keep their finer digits.
            const Floats master(node.master);
            const Tensor<T, D> value(node.value);
            if constexpr (HalfElement<T>)
              master.assign(where(cast<T>(master) == value, master, cast<float>(value)));
          },
      .adamw = &adamw,
      .sgd =
          [](const Bank& bank, const SgdOptions& options, const View& verdict) {
            update<GatedSgd>("sgd_step", bank, verdict, std::tuple(), PerRow(Floats(bank.lr)),
                             real(options.weight_decay));
          },
      .control = &control_ops<D>};
};

}  // namespace detail

/// A Var made by `param`, of any element type and on any device.
class Parameter {
 public:
  template <FloatElement T, Device D>
  Parameter(const Var<T, D>& var)
      : node_(var.edge().node, &var.parameter("optimizer")), ops_(&detail::BankKernels<T, D>::ops) {
    if (!var.edge().is_whole()) {
      detail::fail("optimizer: a slice of shape ", var.shape(), " is only part of a parameter");
    }
  }

  const std::shared_ptr<detail::ParameterNode>& node() const { return node_; }
  const detail::BankOps& ops() const { return *ops_; }

 private:
  std::shared_ptr<detail::ParameterNode> node_;
  const detail::BankOps* ops_;
};

/// Parameters of one type or of several: `std::vector{w, b}`, or `{w, b}`.
class Parameters : public std::vector<Parameter> {
 public:
  using vector::vector;

  template <class List>
    requires std::constructible_from<Parameter, const typename List::value_type&>
  Parameters(const List& list) : vector(list.begin(), list.end()) {}
};

}  // namespace tensorkit
