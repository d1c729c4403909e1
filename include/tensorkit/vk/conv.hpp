#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorkit/gpu/conv_direct.hpp"
#include "tensorkit/kernels/conv.hpp"
#include "tensorkit/vk/product.hpp"
#include "tensorkit/vk/spirv/conv.hpp"
#include "tensorkit/vk/spirv/conv_cooperative_bf16.hpp"
#include "tensorkit/vk/spirv/conv_cooperative_f16.hpp"
#include "tensorkit/vk/spirv/conv_direct.hpp"
#include "tensorkit/vk/spirv/conv_join.hpp"

// Convolution as a batch of products, one for each group, that read the patches straight from the
// image. shaders/conv.glsl is the other side.

namespace tensorkit::vulkan {
namespace convolution {

using detail::ConvProblem;
using product::Product;

inline constexpr product::Family family{spirv::conv, spirv::conv_cooperative_f16,
                                        spirv::conv_cooperative_bf16, spirv::conv_join};

inline Words<pushed_arguments> window_arguments(const ConvProblem& problem) {
  const detail::ConvAxis& across = problem.across;
  const detail::ConvAxis& down = problem.down;
  Words<pushed_arguments> arguments;
  arguments.add(gpu::Divider(across.output), gpu::Divider(down.output))
      .add(gpu::Divider(problem.channels), gpu::Divider(across.taps))
      .add(across.input, down.input, across.stride, down.stride)
      .add(across.dilation, down.dilation, across.padding, down.padding)
      .add(problem.x.row, problem.x.image, problem.y.row, problem.y.image);
  return arguments;
}

/// The operands as matrices with a row for each pixel, or for each output's filter.
struct Operands {
  Operands(const detail::Launch& launch, const ConvProblem& problem)
      : patches(launch.operands[ConvProblem::x_operand],
                {.leading = problem.x.column, .batch_stride = problem.channels}),
        w(launch.operands[ConvProblem::w_operand],
          {.leading = problem.terms(), .batch_stride = problem.outputs * problem.terms()}),
        y(launch.operands[ConvProblem::y_operand],
          {.leading = problem.y.column, .batch_stride = problem.outputs}) {}

  product::Matrices patches;
  product::Matrices w;
  product::Matrices y;
};

inline product::Factor factor_of(const product::Matrices& matrices) {
  return {matrices, detail::conv_pack_bytes / size_of(matrices.type)};
}

inline product::Factor transposed_factor_of(product::Matrices matrices) {
  matrices.storage.by_columns = true;
  return factor_of(matrices);
}

inline product::Extents forward_extents(const ConvProblem& problem) {
  return {problem.groups, problem.pixels(), problem.outputs, problem.terms()};
}

inline Product forward_product(const detail::Launch& launch) {
  const ConvProblem problem(launch);
  const auto [patches, w, y] = Operands(launch, problem);
  product::Destination to{.result = y,
                          .scattered = problem.y.row != problem.y.column * problem.across.output ||
                                       problem.y.image != problem.y.row * problem.down.output};
  if (problem.has_bias) {
    to.addend = {launch.operands[ConvProblem::bias_operand],
                 {.leading = 0, .batch_stride = problem.outputs}};
  }
  return {family, forward_extents(problem), factor_of(patches), transposed_factor_of(w),
          to,     window_arguments(problem)};
}

inline product::Extents weight_gradient_extents(const ConvProblem& problem) {
  return {problem.groups, problem.outputs, problem.terms(), problem.pixels()};
}

inline Product weight_gradient_product(const detail::Launch& launch) {
  const ConvProblem problem(launch);
  const auto [patches, w, y] = Operands(launch, problem);
  product::Destination to{.result = w};
  if (problem.accumulates) to.addend = w;
  return {family, weight_gradient_extents(problem), transposed_factor_of(y), factor_of(patches),
          to,     window_arguments(problem)};
}

/// The words are in the order in which shaders/conv_direct.comp declares them.
inline void run_direct(Context& context, const detail::Launch& launch, const ConvProblem& problem) {
  const gpu::DirectConv geometry(problem);
  const detail::ConvAxis& across = problem.across;
  const detail::ConvAxis& down = problem.down;
  Words constants;
  constants.add(gpu::DirectConv::group, gpu::DirectConv::group_packs,
                gpu::DirectConv::thread_pixels, problem.type, problem.channels, problem.has_bias,
                problem.bias_type);
  Words arguments;
  const auto add_address = [&](std::size_t operand) {
    arguments.add_address(launch.operands[operand].address());
  };
  const auto add_strides = [&](const detail::PixelStrides& of) {
    arguments.add(of.column / gpu::pack_size, of.row / gpu::pack_size, of.image / gpu::pack_size);
  };
  add_address(ConvProblem::x_operand);
  add_address(ConvProblem::w_operand);
  add_strides(problem.x);
  arguments.add(across.input, down.input, across.taps, down.taps, across.dilation, down.dilation)
      .add(across.stride, down.stride, across.padding, down.padding)
      .add(gpu::Divider(across.output), gpu::Divider(down.output), gpu::Divider(geometry.across))
      .add(geometry.packs, problem.pixels());
  add_address(ConvProblem::y_operand);
  add_strides(problem.y);
  if (problem.has_bias) add_address(ConvProblem::bias_operand);
  context.dispatch(
      launch, {.shader = spirv::conv_direct,
               .constants = constants,
               .arguments = arguments,
               .groups = geometry.groups,
               .flops = 2 * problem.pixels() * problem.groups * problem.outputs * problem.terms()});
}

}  // namespace convolution

template <FloatElement T>
std::size_t scratch_bytes(Context& context, detail::ConvKernel<T> /*family*/,
                          const detail::Launch& launch) {
  const detail::ConvProblem problem(launch);
  if (gpu::DirectConv::takes(problem)) return 0;
  return product::scratch_bytes(context, dtype_of<T>, convolution::forward_extents(problem));
}

template <FloatElement T>
void execute(Context& context, detail::ConvKernel<T> /*family*/, const detail::Launch& launch) {
  const detail::ConvProblem problem(launch);
  if (gpu::DirectConv::takes(problem)) return convolution::run_direct(context, launch, problem);
  product::run(context, launch, convolution::forward_product(launch));
}

template <FloatElement T>
std::size_t scratch_bytes(Context& context, detail::ConvWeightGradientKernel<T> /*family*/,
                          const detail::Launch& launch) {
  return product::scratch_bytes(context, dtype_of<T>,
                                convolution::weight_gradient_extents(detail::ConvProblem(launch)));
}

template <FloatElement T>
void execute(Context& context, detail::ConvWeightGradientKernel<T> /*family*/,
             const detail::Launch& launch) {
  product::run(context, launch, convolution::weight_gradient_product(launch));
}

}  // namespace tensorkit::vulkan
