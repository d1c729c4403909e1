#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tensorkit/core/transfer.hpp"
#include "tensorkit/ops/cross_entropy.hpp"
#include "tensorkit/train/elementwise.hpp"
#include "tensorkit/train/parameter.hpp"
#include "tensorkit/train/step_control.hpp"

namespace tensorkit {

/// One contiguous tensor of an optimizer's state, of any type and on any device.
struct StateTensor {
  std::string name;
  detail::View view;
};

namespace detail {

/// `view` if it is on that device, else a copy there.
inline View moved_to(Context& context, const View& view) {
  if (same_device(context, view.context())) return view;
  View copy = new_view("to", context, view.type, view.shape());
  transfer("to", Bytes(view), Bytes(copy));
  return copy;
}

/// LossAndGradient with the gradient scaled.
struct ScaledLossAndGradient {
  static constexpr auto apply(Value scale, Value x, Value label, Value column, Value classes,
                              Value rows) {
    const LossTerms terms = loss_terms(x, label, column, classes, rows);
    return std::array{terms.gradient * scale, terms.loss};
  }
};

template <class Options>
concept OptimizerOptions = std::same_as<Options, AdamWOptions> || std::same_as<Options, SgdOptions>;

/// Steps parameters of any types on any devices. All that changes from step to step lives on those
/// devices, so a step never waits for the host and can be recorded.
template <OptimizerOptions Options>
class Optimizer {
 public:
  explicit Optimizer(const Parameters& parameters, const Options& options = {},
                     const StepOptions& step_options = {})
      : step_options_(step_options) {
    if (parameters.empty()) fail("optimizer: there are no parameters");
    const LossScaling& scaling = step_options.loss_scaling;
    require_not_negative("optimizer", "max_norm", step_options.max_norm);
    if (!(scaling.initial > 0) || scaling.growth_interval < 1 ||
        scaling.growth_interval > 1 << 24) {
      fail("optimizer: the loss scale must start above 0, and grow every 1 to 2^24 steps");
    }
    std::array<float, static_cast<std::size_t>(ControlField::count)> fields{};
    fields[static_cast<std::size_t>(ControlField::accepted)] = 1;
    fields[static_cast<std::size_t>(ControlField::loss_scale)] =
        scaling.enabled ? static_cast<float>(scaling.initial) : 1;
    control_ops_ = parameters.front().ops().control;
    control_ =
        new_view("optimizer", *parameters.front().node()->context, DType::f32, {fields.size()});
    upload("optimizer", fields.data(), Bytes(control_));
    add(parameters, options);
  }

  /// Adds a group with options of its own, and returns its number. A tied weight that is listed
  /// twice has one state; it cannot be in two groups.
  std::size_t add(const Parameters& parameters, const Options& options) {
    Optimizer grown = *this;  // So that running out of memory changes nothing.
    const std::size_t group = grown.append(parameters, options);
    *this = std::move(grown);
    return group;
  }

  /// Sets every group's learning rate, in queue order, for eager steps and replays alike.
  void set_lr(double lr) {
    for (std::size_t group = 0; group < groups_.size(); ++group) set_lr(group, lr);
  }

  void set_lr(std::size_t group, double lr) {
    if (group >= groups_.size()) fail("set_lr: there is no group ", group, " of ", groups_.size());
    require_not_negative("set_lr", "lr", lr);
    const auto value = static_cast<float>(lr);
    for (const Entry& entry : entries_) {
      if (entry.group == group) upload("set_lr", &value, Bytes(entry.bank.lr));
    }
  }

  /// Sets each group's rate to `factor` times the one that it was added with: for schedules.
  void set_lr_factor(double factor) {
    for (std::size_t group = 0; group < groups_.size(); ++group)
      set_lr(group, groups_[group].lr * factor);
  }

  void zero_grad() {
    forget_gradients();
    clear_forgotten();
  }

  /// `loss.backward()` with the loss scale, and with a weight, such as the loss's number of tokens.
  /// The step then follows the weighted mean of the losses since the gradients were zeroed.
  template <Differentiable Loss, ExpressionOrScalar Weight = double>
  void backward(const Loss& loss, const Weight& weight = 1) {
    using D = DeviceOf<Loss>;
    require_element<float, Loss>();
    require_single("backward", "the loss", loss.shape());
    const Var<float, D> value = loss;
    value.backward(seed_for(value.device(), weight).reshape(value.shape()));
  }

  /// `backward(cross_entropy(logits, labels), weight)` in one pass over the logits, where that
  /// takes two. The labels are classes. Returns the loss.
  template <Differentiable X, Expression L, ExpressionOrScalar Weight = double>
  Tensor<float, DeviceOf<X>> backward_cross_entropy(const X& logits, const L& labels,
                                                    const Weight& weight = 1) {
    constexpr std::string_view op = "cross_entropy";
    const VarOf<X> x = logits;
    const auto [gradient, losses] = run_loss<ScaledLossAndGradient, ValueOf<X>, float>(
        op, {}, x.value(), labels, PerRow(seed_for(x.device(), weight)));
    x.backward(gradient);
    return reduce<Reducer::sum, float>(op, losses, all_axes);
  }

  /// Like `zero_grad(); fn();`, but a gradient's first term overwrites it, which saves two passes
  /// over all gradients.
  template <std::invocable Fn>
  void compute_gradients(Fn&& fn) {
    forget_gradients();
    fn();
    clear_forgotten();
  }

  /// Clips the gradients by their norm over all devices, and updates the weights. If that norm is
  /// not finite nothing changes, and the report says so. With ranks, each gradient first becomes
  /// the sum of theirs, so zero it before the next backward pass.
  void step() {
    clear_forgotten();
    const Ranks* ranks = step_options_.ranks;
    if (ranks != nullptr) sum_gradients(*ranks);
    std::vector<View> squares;
    squares.reserve(entries_.size());
    for (const Entry& entry : entries_) {
      squares.push_back(moved_to(control_.context(), entry.ops->sum_of_squares(entry.bank)));
    }
    control_ops_->decide(control_, squares, step_options_);
    if (ranks != nullptr) {
      control_ops_->clear_weight(control_);  // The ranks' sum of it must not be summed again.
      // Ranks on unlike devices round the norm differently, and must not decide differently.
      ranks->launch(Collective::broadcast, {&control_, 1});
    }
    // The host waits at each transfer. So those come first, and the CPU works while the GPUs do.
    std::vector<View> verdicts;
    verdicts.reserve(entries_.size());
    for (const Entry& entry : entries_)
      verdicts.push_back(moved_to(entry.bank.lr.context(), control_));
    for (const bool on_host : {false, true}) {
      for (std::size_t i = 0; i < entries_.size(); ++i) {
        if (verdicts[i].context().is_host() == on_host) update(entries_[i], verdicts[i]);
      }
    }
  }

  /// `compute_gradients(fn)`, then a step.
  template <std::invocable Fn>
  void step(Fn&& fn) {
    compute_gradients(fn);
    step();
  }

  /// How many processes take each step together.
  int rank_count() const {
    return step_options_.ranks != nullptr ? step_options_.ranks->size() : 1;
  }

  /// Waits for the last step.
  StepReport report() const { return report_async().get(); }
  PendingReport report_async() const {
    return PendingReport(Readback<float>(Download("report", Bytes(control_))));
  }

  /// All that resuming needs, the weights included, as views to read from or write into. Names
  /// depend only on the order in which parameters and groups were added, not on their devices.
  std::vector<StateTensor> state() const {
    std::vector<StateTensor> tensors{{"control", control_}};
    for (const Entry& entry : entries_) {
      for (std::size_t i = 0; i < entry.numbers.size(); ++i) {
        const auto add = [&](std::string_view part, const View& view) {
          tensors.push_back({text("parameter.", entry.numbers[i], ".", part), view});
        };
        const ParameterNode& node = *entry.bank.nodes[i];
        add("weight", node.master);
        if (node.value.type != DType::f32) add("rounded", node.value);
        add("lr", entry.bank.lr);
        if constexpr (std::same_as<Options, AdamWOptions>) {
          add("step", entry.bank.step);
          add("m", entry.bank.means[i]);
          add("v", entry.bank.variances[i]);
        }
      }
    }
    return tensors;
  }

 private:
  struct Entry {
    std::size_t group;
    const BankOps* ops;
    Bank bank;
    std::vector<std::size_t> numbers;  // of its parameters, in the order of adding
  };

  /// Counts a loss's weight, and returns the gradient that its backward pass starts with.
  template <Device D, class Weight>
  Tensor<float, D> seed_for(const D& device, const Weight& weight) {
    const Tensor amount = empty<float>(device, {});
    if constexpr (Expression<Weight>) {
      amount.assign(cast<float>(weight));
    } else {
      require_not_negative("backward", "the weight", static_cast<double>(weight));
      amount.assign(weight);
    }
    const View seed = control_ops_->weigh(control_, moved_to(control_.context(), amount.view()));
    return Tensor<float, D>(moved_to(device.context(), seed));
  }

  void update(const Entry& entry, const View& verdict) const {
    adopt_written_values(entry);
    if constexpr (std::same_as<Options, AdamWOptions>) {
      entry.ops->adamw(entry.bank, groups_[entry.group], verdict);
    } else {
      entry.ops->sgd(entry.bank, groups_[entry.group], verdict);
    }
    if (dry_run != nullptr) return;  // It has adopted nothing.
    for (const auto& node : entry.bank.nodes) node->synced_version = node->value.buffer->version;
  }

  /// They go in the order of adding, which does not depend on a rank's devices, the weight last.
  void sum_gradients(const Ranks& ranks) const {
    std::vector<View> sums(groups_of_.size());
    for (const Entry& entry : entries_) {
      for (std::size_t i = 0; i < entry.numbers.size(); ++i) {
        sums[entry.numbers[i]] = entry.bank.nodes[i]->gradient;
      }
    }
    sums.push_back(control_.with(Layout::contiguous({}, static_cast<int>(ControlField::weight))));
    ranks.launch(Collective::sum, sums);
    control_ops_->weigh_ranks(control_, ranks.size());
  }

  /// A 16-bit value goes too, and that write is adopted like any other, which changes nothing.
  static void copy_from_first_rank(const Ranks& ranks, const Parameters& parameters) {
    std::vector<View> weights;
    for (const Parameter& parameter : parameters) {
      const ParameterNode& node = *parameter.node();
      weights.push_back(node.master);
      if (node.value.type != DType::f32) weights.push_back(node.value);
    }
    ranks.launch(Collective::broadcast, weights);
  }

  std::size_t append(const Parameters& parameters, const Options& options) {
    const std::size_t group = groups_.size();
    require_valid("optimizer", options);
    for (const Parameter& parameter : parameters) {
      if (const auto known = groups_of_.find(parameter.node().get()); known != groups_of_.end()) {
        fail("optimizer: a parameter of shape ", parameter.node()->shape, " is in group ",
             known->second, " already");
      }
    }
    groups_.push_back(options);
    for (const Parameter& parameter : parameters) {
      if (!groups_of_.emplace(parameter.node().get(), group).second) continue;
      Entry& entry = entry_for(parameter, group);
      const ParameterNode& node = *entry.bank.nodes.emplace_back(parameter.node());
      entry.numbers.push_back(groups_of_.size() - 1);
      if constexpr (std::same_as<Options, AdamWOptions>) {
        entry.bank.means.push_back(entry.ops->zeros(*node.context, DType::f32, node.shape));
        entry.bank.variances.push_back(entry.ops->zeros(*node.context, DType::f32, node.shape));
      }
    }
    set_lr(group, options.lr);
    if (step_options_.ranks != nullptr) copy_from_first_rank(*step_options_.ranks, parameters);
    return group;
  }

  Entry& entry_for(const Parameter& parameter, std::size_t group) {
    Context& context = *parameter.node()->context;
    const BankOps& ops = parameter.ops();
    for (Entry& entry : entries_) {
      if (entry.group == group && entry.ops == &ops &&
          same_device(entry.bank.lr.context(), context)) {
        return entry;
      }
    }
    Bank bank{{}, {}, {}, ops.zeros(context, DType::f32, {}), ops.zeros(context, DType::i32, {})};
    return entries_.emplace_back(Entry{group, &ops, std::move(bank), {}});
  }

  /// Marks the gradients as holding nothing, without touching their memory.
  void forget_gradients() {
    control_ops_->clear_weight(control_);
    for (const Entry& entry : entries_) {
      for (const auto& node : entry.bank.nodes) node->is_empty = true;
    }
  }

  void clear_forgotten() {
    for (const Entry& entry : entries_) {
      std::vector<View> gradients;
      for (const auto& node : entry.bank.nodes) {
        if (std::exchange(node->is_empty, false)) gradients.push_back(node->gradient);
      }
      entry.ops->clear(gradients);
    }
  }

  /// A 16-bit value that the user has written since the last step replaces its f32 weights.
  static void adopt_written_values(const Entry& entry) {
    for (const auto& node : entry.bank.nodes) {
      const Buffer& value = *node->value.buffer;
      if (value.version == node->synced_version) continue;
      // A write from before a recording is adopted once, now, and not in every replay.
      const bool replayed = recording() && interceptor->defers_write(value);
      const InterceptorScope scope(replayed ? interceptor : dry_run);
      entry.ops->refresh_master(*node);
    }
  }

  StepOptions step_options_;
  const ControlOps* control_ops_ = nullptr;
  View control_;  // on the first parameter's device
  std::vector<Options> groups_;
  std::map<const ParameterNode*, std::size_t> groups_of_;
  std::vector<Entry> entries_;
};

}  // namespace detail

/// AdamW over f32 weights and moments: `AdamW opt({w, b}, {.lr = 1e-3}, {.max_norm = 1})`.
using AdamW = detail::Optimizer<AdamWOptions>;

/// Gradient descent with no momentum.
using Sgd = detail::Optimizer<SgdOptions>;

}  // namespace tensorkit
