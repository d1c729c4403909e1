#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tensorkit/cuda/conv_direct.hpp"
#include "tensorkit/cuda/conv_kernels.hpp"
#include "tensorkit/cuda/launch.hpp"
#include "tensorkit/cuda/target.hpp"
#include "tensorkit/kernels/conv.hpp"

// Launching the convolution kernels.

namespace tensorkit::cuda {
namespace convolution {

static_assert(detail::conv_pack_bytes == chunk_bytes && detail::conv_span_limit <= absent);

/// A launch of either family, as the kernels take it.
class Call {
 public:
  Call(const detail::Launch& launch, Pass pass) : launch_(launch), problem_(launch), pass_(pass) {}

  Product product() const {
    return product_of(pass_, problem_.type, problem_.groups, problem_.pixels(), problem_.outputs,
                      problem_.terms());
  }

  std::size_t scratch_bytes(const Plan& plan) const {
    return plan.pieces == 1 ? 0 : plan.pieces * product().sums() * sizeof(float);
  }

  TENSORKIT_OUTLINE void run(Context& context, const Plan& plan, const Tiling& tiling,
                             void (*multiply)(ProductArguments),
                             void (*join)(JoinArguments)) const {
    const Product whole = product();
    const bool is_cut = plan.pieces > 1;
    const Destination sums = is_cut ? dense(launch_.operands.size() - 1, false) : result();
    launch_kernel(context, launch_.name, multiply,
                  {.blocks = whole.tiles(tiling) * plan.pieces,
                   .threads = tiling.threads(),
                   .shared_bytes = static_cast<std::size_t>(tiling.shared_bytes()),
                   .starts_early = true},
                  {.patches = patches(),
                   .matrix = matrix(),
                   .destination = sums,
                   .bias = problem_.has_bias ? data(Problem::bias_operand) : nullptr,
                   .bias_is_f32 = problem_.bias_type == DType::f32,
                   .rows = word(whole.rows),
                   .columns = word(whole.columns),
                   .steps = word(whole.steps),
                   .piece_steps = word(plan.piece_steps),
                   .column_tiles = Extent(detail::ceil_div(whole.columns, tiling.columns)),
                   .groups = Extent(whole.groups),
                   .row_tiles = Extent(detail::ceil_div(whole.rows, tiling.rows))});
    if (!is_cut) return;
    const std::int64_t packs = whole.sums() / pack_size;
    Grid grid{.starts_early = true};
    grid.blocks = detail::ceil_div(packs * join_lanes_a_pack, grid.threads);
    launch_kernel(context, launch_.name, join, grid,
                  {.partial_sums = reinterpret_cast<const float*>(sums.data),
                   .destination = result(),
                   .pieces = word(plan.pieces),
                   .packs = word(packs),
                   .row_packs = Extent(whole.columns / pack_size),
                   .rows = Extent(whole.rows)});
  }

  template <FloatElement T>
  void run_direct(Context& context) const {
    const gpu::DirectConv geometry(problem_);
    const auto kernel = geometry.run == 1   ? direct_kernel<T, 1>
                        : geometry.run == 2 ? direct_kernel<T, 2>
                                            : direct_kernel<T, 4>;
    launch_kernel(
        context, launch_.name, kernel,
        {.blocks = geometry.groups, .threads = gpu::DirectConv::group, .starts_early = true},
        {.patches = patches(),
         .weights = data(Problem::w_operand),
         .destination = result(),
         .bias = problem_.has_bias ? data(Problem::bias_operand) : nullptr,
         .bias_is_f32 = problem_.bias_type == DType::f32,
         .packs = word(geometry.packs),
         .channels = word(problem_.channels),
         .taps_down = word(problem_.down.taps),
         .across = Extent(geometry.across)});
  }

 private:
  using Problem = detail::ConvProblem;

  static unsigned word(std::int64_t value) { return static_cast<unsigned>(value); }
  unsigned bytes(std::int64_t elements) const { return word(elements * size_of(problem_.type)); }
  unsigned chunks(std::int64_t elements) const { return bytes(elements) / chunk_bytes; }
  Strides strides(const detail::PixelStrides& of) const {
    return {bytes(of.image), bytes(of.row), bytes(of.column)};
  }
  Raster windows() const { return {Extent(problem_.down.output), Extent(problem_.across.output)}; }
  std::byte* data(std::size_t operand) const {
    return reinterpret_cast<std::byte*>(launch_.operands[operand].address());
  }

  Patches patches() const {
    const auto axis = [](const detail::ConvAxis& of) {
      return Patches::Axis{word(of.input), word(of.stride), word(of.dilation), word(of.padding)};
    };
    return {.data = data(Problem::x_operand),
            .group_stride = bytes(problem_.channels),
            .strides = strides(problem_.x),
            .rows = word(problem_.pixels()),
            .chunks = chunks(problem_.terms()),
            .down = axis(problem_.down),
            .across = axis(problem_.across),
            .windows = windows(),
            .tap_chunks = Extent((std::max)(chunks(problem_.channels), 1U)),
            .taps_across = Extent(problem_.across.taps)};
  }

  Matrix matrix() const {
    const std::int64_t outputs = problem_.outputs;
    if (pass_ == Pass::forward) {
      const std::int64_t terms = problem_.terms();
      return {data(Problem::w_operand), bytes(outputs * terms), bytes(terms), word(outputs),
              chunks(terms)};
    }
    return {data(Problem::y_operand), bytes(outputs), bytes(problem_.groups * outputs),
            word(problem_.pixels()), chunks(outputs)};
  }

  /// Contiguous f32 sums: each row is an image of one pixel.
  Destination dense(std::size_t operand, bool adds) const {
    const Product whole = product();
    const unsigned row_bytes = word(whole.columns) * sizeof(float);
    return {.data = data(operand),
            .piece_stride = whole.sums() * sizeof(float),
            .group_stride = word(whole.rows) * row_bytes,
            .strides = {row_bytes, 0, 0},
            .rows = {},
            .is_f32 = true,
            .adds = adds};
  }

  Destination result() const {
    if (pass_ != Pass::forward) return dense(Problem::w_operand, problem_.accumulates);
    return {.data = data(Problem::y_operand),
            .piece_stride = 0,
            .group_stride = bytes(problem_.outputs),
            .strides = strides(problem_.y),
            .rows = windows(),
            .is_f32 = problem_.type == DType::f32,
            .adds = false};
  }

  const detail::Launch& launch_;
  Problem problem_;
  Pass pass_;
};

template <class Policy>
Plan plan_for(Context& context, const detail::Launch& launch) {
  return quickest_plan<Policy>(Call(launch, Policy::pass).product(),
                               compiled_target<typename Policy::Element>(context, launch.name),
                               context.properties().multiProcessorCount);
}

template <class Policy>
std::size_t scratch_bytes_with(Context& context, const detail::Launch& launch) {
  return Call(launch, Policy::pass).scratch_bytes(plan_for<Policy>(context, launch));
}

template <class Policy, int Size = 0>
void launch_with(Context& context, const detail::Launch& launch, const Plan& plan) {
  if constexpr (Size + 1 < Policy::sizes) {
    if (plan.size != Size) return launch_with<Policy, Size + 1>(context, launch, plan);
  }
  using T = typename Policy::Element;
  using Out = std::conditional_t<Policy::pass == Pass::forward, T, float>;
  const Tiling tiling = Policy::tiling(compiled_target<T>(context, launch.name), Size);
  Call(launch, Policy::pass)
      .run(context, plan, tiling, product_kernel<Policy, Size>, join_kernel<Out>);
}

template <FloatElement T>
using Forward = Tuned<T, Pass::forward>;
template <FloatElement T>
using WeightGradient = Tuned<T, Pass::weight_gradient>;

}  // namespace convolution

template <FloatElement T>
std::size_t scratch_bytes(Context& context, detail::ConvKernel<T> /*family*/,
                          const detail::Launch& launch) {
  if (gpu::DirectConv::takes(detail::ConvProblem(launch))) return 0;
  return convolution::scratch_bytes_with<convolution::Forward<T>>(context, launch);
}

template <FloatElement T>
void execute(Context& context, detail::ConvKernel<T> /*family*/, const detail::Launch& launch) {
  if (gpu::DirectConv::takes(detail::ConvProblem(launch))) {
    return convolution::Call(launch, convolution::Pass::forward).run_direct<T>(context);
  }
  using Policy = convolution::Forward<T>;
  convolution::launch_with<Policy>(context, launch, convolution::plan_for<Policy>(context, launch));
}

template <FloatElement T>
std::size_t scratch_bytes(Context& context, detail::ConvWeightGradientKernel<T> /*family*/,
                          const detail::Launch& launch) {
  return convolution::scratch_bytes_with<convolution::WeightGradient<T>>(context, launch);
}

template <FloatElement T>
void execute(Context& context, detail::ConvWeightGradientKernel<T> /*family*/,
             const detail::Launch& launch) {
  using Policy = convolution::WeightGradient<T>;
  convolution::launch_with<Policy>(context, launch, convolution::plan_for<Policy>(context, launch));
}

}  // namespace tensorkit::cuda
