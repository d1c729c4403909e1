#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/kernels/matmul.hpp"
#include "tensorkit/ops/dispatch.hpp"
#include "tensorkit/ops/evaluate.hpp"
#include "tensorkit/ops/scratch.hpp"

// From views of any rank and strides to the launch that kernels/matmul.hpp describes.

namespace tensorkit::detail {

/// The sizes of a product, by NumPy's rules.
struct ProductShape {
  TENSORKIT_OUTLINE ProductShape(std::string_view op, const Shape& a, const Shape& b) {
    if (a.empty() || b.empty()) {
      fail(op, ": shapes ", a, " and ", b, " must both have at least one axis");
    }
    k = a.back();
    if (const std::int64_t rows = b[b.rank() == 1 ? 0 : -2]; rows != k) {
      fail(op, ": shapes ", a, " and ", b, " do not multiply: ", k, " columns meet ", rows,
           " rows");
    }
    for (int axis = -3; axis >= -a.rank() && axis >= -b.rank(); --axis) {
      if (a[axis] != b[axis] && a[axis] != 1 && b[axis] != 1) {
        fail(op, ": the batch axes of shapes ", a, " and ", b, " do not broadcast");
      }
    }
    batch = a.axes(0, a.rank() - 2);
    broadcast_with(op, batch, b.axes(0, b.rank() - 2));
    result = batch;
    if (a.rank() > 1) result.push_back(m = a[-2]);
    if (b.rank() > 1) result.push_back(n = b[-1]);
  }

  /// A layout of the result's shape as [batches, m, n], if strides can express that.
  std::optional<Layout> as_matrices(const Layout& layout) const {
    return reshaped(layout, {batch.count(), m, n});
  }

  /// Whether a kernel can write a result with this layout.
  bool can_write(const Layout& layout) const {
    const std::optional<Layout> matrices = as_matrices(layout);
    return matrices && storage_of(*matrices);
  }

  Shape batch;
  std::int64_t m = 1;
  std::int64_t n = 1;
  std::int64_t k = 0;
  Shape result;
};

/// What a product needs of one element type on one back end.
struct MatmulKernels {
  const Kernel* multiply;
  std::size_t (*scratch_bytes)(const Launch&);
  View (*clone)(const View&);
  void (*clear)(const View&);
};

template <FloatElement T, Device D>
inline constexpr MatmulKernels matmul_kernels{
    &kernel_of<D, MatmulKernel<T>>, &scratch_bytes_on<D, MatmulKernel<T>>,
    [](const View& view) { return Tensor<T, D>(view).clone().take_view(); },
    [](const View& view) { Tensor<T, D>(view).assign(0); }};

struct MatmulCall {
  std::string_view op;
  const View& a;
  const View& b;
  const View& result;  ///< `can_write` accepts its layout, and it is apart from the rest.
  Access access;       ///< To the result.
  const View* bias;    ///< Contiguous, or null.
  bool tf32;
};

/// A factor as [batches, rows, columns] in a storage that kernels read. Copies only when it must,
/// and before broadcasting if that is enough.
inline View as_factor(const MatmulKernels& kernels, std::string_view op, View factor,
                      const Shape& batch, std::int64_t rows, std::int64_t columns) {
  if (rows == 0 || columns == 0) {
    // A sum of no terms is the sum of one term that is zero.
    rows = rows == 0 ? 1 : rows;
    columns = columns == 0 ? 1 : columns;
    factor = new_view(op, factor.context(), factor.type, {rows, columns});
    kernels.clear(factor);
  } else if (factor.layout.rank() == 1) {
    factor.layout = *reshaped(factor.layout, {rows, columns});
  }
  Shape full = batch;
  full.push_back(rows);
  full.push_back(columns);
  const Shape flat{batch.count(), rows, columns};
  const auto usable = [&](const View& view) {
    const std::optional<Layout> layout = reshaped(broadcast(op, view.layout, full), flat);
    return layout && storage_of(*layout) ? layout : std::nullopt;
  };
  if (const auto layout = usable(factor)) return factor.with(*layout);
  if (!usable(factor.with(Layout::contiguous(factor.shape())))) {
    factor.layout = broadcast(op, factor.layout, full);
  }
  factor = kernels.clone(factor);
  return factor.with(*usable(factor));
}

/// Makes one tall product of a batch that shares its right factor, where strides allow.
inline void fold_batches(Layout& a, Layout& b, Layout& result) {
  if (a.shape[0] == 1 || b.strides[0] != 0) return;
  const std::int64_t rows = a.shape[0] * a.shape[1];
  const std::optional<Layout> tall = reshaped(a, {1, rows, a.shape[2]});
  const std::optional<Layout> tall_result = reshaped(result, {1, rows, result.shape[2]});
  if (!tall || !tall_result || !storage_of(*tall) || !row_storage_of(*tall_result)) return;
  a = *tall;
  b.shape[0] = 1;
  result = *tall_result;
}

TENSORKIT_OUTLINE inline void submit_matmul(const MatmulKernels& kernels, const ProductShape& shape,
                                            const MatmulCall& call) {
  Context& context = call.result.context();
  for (const View* input : {&call.a, &call.b, call.bias}) {
    if (input != nullptr) require_same_device(call.op, context, input->context());
  }
  if (shape.result.count() == 0) return;
  View a = as_factor(kernels, call.op, call.a, shape.batch, shape.m, shape.k);
  View b = as_factor(kernels, call.op, call.b, shape.batch, shape.k, shape.n);
  View result = call.result.with(*shape.as_matrices(call.result.layout));
  fold_batches(a.layout, b.layout, result.layout);
  // Kernels are quicker at one long row than at one long column.
  const bool is_column = shape.n == 1 && call.bias == nullptr && result.layout.strides[1] == 1;
  if (!row_storage_of(result.layout) || is_column) {
    // The transpose of a product is that of the transposes, in the other order.
    std::swap(a, b);
    for (View* view : {&a, &b, &result}) view->layout = transposed(view->layout, 1, 2);
  }

  std::array<Operand, 5> operands{a.operand(), b.operand(), result.operand(call.access)};
  std::size_t count = 3;
  if (call.bias != nullptr) operands[count++] = call.bias->operand();
  const MatmulParameters parameters{call.bias != nullptr, call.tf32 && a.type == DType::f32};
  submit_with_scratch({call.op,
                       kernels.multiply,
                       &context,
                       std::span(operands).first(count),
                       {},
                       bytes_of(parameters)},
                      operands[count], kernels.scratch_bytes);
}

}  // namespace tensorkit::detail
