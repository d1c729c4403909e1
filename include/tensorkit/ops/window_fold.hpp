#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "tensorkit/expr/primitives.hpp"
#include "tensorkit/ops/channel_order.hpp"
#include "tensorkit/ops/reduce_passes.hpp"
#include "tensorkit/ops/window_runs.hpp"

// Joining a term over the taps of a box. A few taps are the operands of one map, which runs at the
// speed of memory. Any more are the axes of a reduction.

namespace tensorkit::detail {

/// Launches a map whose operands are one tap's views of `box`.
TENSORKIT_ON_DEMAND
void submit_box(Call& call, const Kernel& kernel, const WindowBox<>& box, ChannelOrder order) {
  SpaceBuilder space(call.operands());
  space.append(box.map_axes(order, call.operands().front().layout.shape[1]), 1);
  space.finish();
  call.submit(kernel);
}

/// The Formula that joins up to `Taps` terms by `R`. A term is a tensor, or `Op` of two tensors and
/// a place; only the first `Varying` of its tensors differ from tap to tap. The scalars are the
/// number of taps, a sum's divisor, and what each tap adds to the place.
template <Reducer R, class Op, class Term, std::size_t Varying, std::size_t Taps, Element Out>
struct UnrolledTaps {
  static constexpr Program program = [] {
    constexpr Program term = Prologue<Term>::program;
    Builder builder;
    const Value taps = builder.scalar(DType::i32);
    const Value divisor = builder.scalar(DType::f32);
    std::array<Value, term.input_count> inputs{};
    Value joined;
    for (std::size_t tap = 0; tap < Taps; ++tap) {
      for (std::size_t port = 0; port < (tap == 0 ? term.input_count : Varying); ++port) {
        inputs[port] = builder.input(term.ports[port].type, term.ports[port].kind);
      }
      Value value = inputs[0];
      if constexpr (term.input_count > 1) {
        value = Op::apply(inputs[0], inputs[1], inputs[2] + builder.scalar(DType::i32));
      }
      // Spare taps repeat the last one, which only a sum would notice.
      joined = tap == 0            ? value
               : R == Reducer::sum ? joined + where(taps > tap, value, 0)
                                   : (max)(joined, value);
    }
    builder.output(R == Reducer::sum && term.input_count == 1 ? joined / divisor : joined,
                   dtype_of<Out>);
    return builder.finish();
  }();
};

/// The kernels of one way to join taps, and the launches that take a box through them.
TENSORKIT_ON_DEMAND
struct WindowFold {
  struct Unrolled {
    std::int64_t taps = 0;
    const Kernel* kernel = nullptr;
  };

  std::array<Unrolled, 3> unrolled;  ///< By rising `taps`.
  std::size_t varying;
  Reduction reduction;
  const Kernel* copy;

  /// `inputs` and `target` are views of `box`. An input with no buffer is the place.
  void run(std::string_view op, const WindowBox<>& box, std::span<const View> inputs,
           const View& target, ChannelOrder order) const {
    const View results = target.with(box.at_tap(target.layout, 0));
    for (const Unrolled& form : unrolled) {
      if (box.taps() <= form.taps) return run_unrolled(op, form, box, inputs, results, order);
    }
    run_reduction(op, box, inputs, results, order);
  }

 private:
  static void add_input(Call& call, const View& input, const Layout& layout) {
    input.buffer ? call.add(input.with(layout), Access::read) : call.add_index(layout, input.type);
  }

  void run_unrolled(std::string_view op, const Unrolled& form, const WindowBox<>& box,
                    std::span<const View> inputs, const View& target, ChannelOrder order) const {
    std::array<Operand, Program::max_ports> operands;
    std::array<std::uint32_t, Program::max_ports> scalars{
        static_cast<std::uint32_t>(box.taps()), std::bit_cast<std::uint32_t>(reduction.divisor)};
    Call call(op, operands, std::span(scalars).first(form.kernel->program->scalar_words));
    for (std::int64_t slot = 0; slot < form.taps; ++slot) {
      const std::int64_t tap = (std::min)(slot, box.taps() - 1);
      for (const View& input : inputs.first(slot == 0 ? inputs.size() : varying)) {
        add_input(call, input, box.at_tap(input.layout, tap));
      }
      const Layout& place = inputs.back().layout;
      scalars[static_cast<std::size_t>(slot) + 2] =
          static_cast<std::uint32_t>(box.at_tap(place, tap).offset - place.offset);
    }
    call.add(target, Access::write);
    submit_box(call, *form.kernel, box, order);
  }

  void run_reduction(std::string_view op, const WindowBox<>& box, std::span<const View> inputs,
                     const View& target, ChannelOrder order) const {
    const int shift = order == ChannelOrder::last ? 1 : 0;
    const auto in_order = [shift](Layout layout) {
      for (int axis = BoxAxes::channels; shift != 0 && axis < BoxAxes::inner_columns; ++axis) {
        layout = transposed(layout, axis, axis + 1);
      }
      return layout;
    };
    std::array<Operand, 4> operands;
    Call call(op, operands, {});
    for (const View& input : inputs) add_input(call, input, in_order(input.layout));
    Reduction over_taps = reduction;
    if (box.down.taps() > 1) over_taps.axes |= 1U << (BoxAxes::inner_rows - shift);
    if (box.across.taps() > 1) over_taps.axes |= 1U << (BoxAxes::inner_columns - shift);
    over_taps.by_column = box.across.steps > box.across.inner;

    const View results = target.with(in_order(target.layout));
    if (results.layout.is_contiguous()) return submit_reduction(call, over_taps, results);
    const View packed = new_view(op, target.context(), target.type, results.shape());
    submit_reduction(call, over_taps, packed);
    Call unpack(op, operands, {});
    unpack.add(packed, Access::read);
    unpack.add(results, Access::write);
    submit_map(unpack, *copy);
  }
};

/// The fold whose Formulas are those of UnrolledTaps, for each of `Taps`.
template <Reducer R, class Op, class Term, std::size_t Varying, Element Out, std::size_t... Taps>
WindowFold<> window_fold(float divisor = 1) {
  using D = DeviceOf<Term>;
  return {{{{Taps, &kernel_of<D, MapKernel<UnrolledTaps<R, Op, Term, Varying, Taps, Out>>>}...}},
          Varying,
          reduction_of<R, Term>(0, divisor),
          &kernel_of<D, MapKernel<Lowered<Identity, Outputs<Out>, Tensor<Out, D>>>>};
}

}  // namespace tensorkit::detail
