#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>

#include "tensorkit/expr/primitives.hpp"
#include "tensorkit/ops/checks.hpp"
#include "tensorkit/ops/create.hpp"
#include "tensorkit/ops/map.hpp"
#include "tensorkit/train/ranks.hpp"

// What is decided once a step, on the device, so that no step waits for the host: whether the
// gradient is finite, how far to scale it, and the next loss scale.

namespace tensorkit {

/// For f16, whose small gradients would vanish: the loss is multiplied by a scale that halves
/// whenever a gradient overflows, and doubles after `growth_interval` steps without one.
struct LossScaling {
  bool enabled = false;
  double initial = 1024;
  std::int64_t growth_interval = 2000;
};

struct StepOptions {
  /// Gradients whose global norm is above this are scaled down to it. 0 turns that off.
  double max_norm = 0;
  LossScaling loss_scaling{};
  /// For data-parallel training. All ranks then start from rank 0's weights, and each step follows
  /// the mean of their gradients, weighted as in `backward`. It must outlive the optimizer.
  const Ranks* ranks = nullptr;
};

namespace detail {

/// The positions in an optimizer's f32 control tensor.
enum class ControlField : std::uint8_t {
  weight,  ///< The sum of the weights of the losses since the gradients were zeroed.
  loss_scale,
  clean_steps,  ///< Since the loss scale last changed.
  skipped,
  norm,
  factor,    ///< What the last step multiplied the gradients by.
  accepted,  ///< 1 unless it was skipped.
  count,
};

template <Device D>
Tensor<float, D> field_of(const Tensor<float, D>& control, ControlField field) {
  const auto at = static_cast<int>(field);
  return control.slice(0, at, at + 1).reshape({});
}

struct Decide {
  /// `interval` is 0 without loss scaling. Gradients with no weight came from a plain `backward`.
  static constexpr auto apply(Value squares, Value weight, Value scale, Value clean, Value skipped,
                              Value max_norm, Value interval) {
    const Value unit = where(weight > 0, 1 / weight / scale, 1);
    const Value norm = sqrt(squares) * unit;
    const Value accepted = norm < std::numeric_limits<float>::infinity();
    const Value clip = where(max_norm > 0, (min)(max_norm / (norm + 1e-6), 1), 1);
    const Value grows = clean + 1 >= interval;
    const Value next_scale =
        where(accepted, where(grows, (min)(scale * 2, 0x1p40), scale), (max)(scale * 0.5, 0x1p-40));
    return std::array{where(interval > 0, next_scale, scale),
                      where(accepted & (grows == 0), clean + 1, 0),
                      where(accepted, skipped, skipped + 1),
                      norm,
                      unit * clip,
                      cast<float>(accepted)};
  }
};

struct Weigh {
  static constexpr auto apply(Value weight, Value total, Value scale) {
    return std::array{weight * scale, total + weight};
  }
};

/// Plain backward passes have no weight. This one makes the ranks' sum of them a mean.
struct WeighRanks {
  static constexpr Value apply(Value weight, Value scale, Value ranks) {
    return where(weight > 0, weight, ranks / scale);
  }
};

/// The kernels on a control tensor, compiled for its device. All views are f32 on that device.
struct ControlOps {
  /// Takes in the gradients' sums of squares.
  void (*decide)(const View& control, std::span<const View> squares, const StepOptions& options);
  /// Adds a loss's weight to the total, and returns the gradient to start its backward pass with.
  View (*weigh)(const View& control, const View& weight);
  void (*clear_weight)(const View& control);
  /// Call once the weight is the sum of all ranks'.
  void (*weigh_ranks)(const View& control, int ranks);
};

template <Device D>
inline constexpr ControlOps control_ops{
    .decide =
        [](const View& control, std::span<const View> squares, const StepOptions& options) {
          using Floats = Tensor<float, D>;
          using enum ControlField;
          const auto field = [&](ControlField which) { return field_of(Floats(control), which); };
          Floats total(squares.front());
          for (const View& part : squares.subspan(1)) total = total + Floats(part);
          const LossScaling& scaling = options.loss_scaling;
          map_into<Decide, D, float, float, float, float, float, float>(
              "step_control",
              {field(loss_scale), field(clean_steps), field(skipped), field(norm), field(factor),
               field(accepted)},
              total, field(weight), field(loss_scale), field(clean_steps), field(skipped),
              real(options.max_norm),
              real(scaling.enabled ? static_cast<double>(scaling.growth_interval) : 0));
        },
    .weigh =
        [](const View& control, const View& weight) {
          using Floats = Tensor<float, D>;
          const Floats total = field_of(Floats(control), ControlField::weight);
          const Floats seed = empty<float>(total.device(), {});
          map_into<Weigh, D, float, float>("step_control", {seed, total}, Floats(weight), total,
                                           field_of(Floats(control), ControlField::loss_scale));
          return seed.view();
        },
    .clear_weight =
        [](const View& control) {
          field_of(Tensor<float, D>(control), ControlField::weight).assign(0);
        },
    .weigh_ranks =
        [](const View& control, int ranks) {
          const Tensor<float, D> fields(control);
          const Tensor weight = field_of(fields, ControlField::weight);
          map_into<WeighRanks, D, float>("step_control", {weight}, weight,
                                         field_of(fields, ControlField::loss_scale), real(ranks));
        }};

}  // namespace detail

/// What an optimizer's last step did.
struct StepReport {
  double gradient_norm = 0;        ///< Before clipping, and without the loss scale.
  bool skipped = false;            ///< Its gradient was not finite, so nothing changed.
  std::int64_t skipped_steps = 0;  ///< So far.
  double loss_scale = 1;           ///< For the next step.
};

/// A StepReport on its way from the device.
class PendingReport {
 public:
  explicit PendingReport(Readback<float> control) : control_(std::move(control)) {}

  bool ready() const { return control_.ready(); }

  StepReport get() const {
    using enum detail::ControlField;
    const auto field = [values = control_.get()](detail::ControlField which) {
      return values[static_cast<std::size_t>(which)];
    };
    return {field(norm), field(accepted) == 0, static_cast<std::int64_t>(field(skipped)),
            field(loss_scale)};
  }

 private:
  Readback<float> control_;
};

}  // namespace tensorkit
