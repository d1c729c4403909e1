#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "tensorkit/core/dtype.hpp"
#include "tensorkit/core/launch.hpp"
#include "tensorkit/core/layout.hpp"

namespace tensorkit::detail {

struct MatmulParameters {
  bool has_bias = false;
  bool tf32 = false;  ///< f32 factors may be rounded to TF32.
};

/// result = a · b for each matrix of a batch, summed in f32 in a fixed order and rounded once.
///
/// Operands, none of them empty:
///   0. a, [batches, m, k], of type T.
///   1. b, [batches, k, n], of type T. `storage_of` accepts both.
///   2. The result, [batches, m, n], of type T or f32, stored by rows and apart from all the
///   others.
///      With `Access::update` it is f32, there is no bias, and the product is added to it.
///   3. If `has_bias`: [n], contiguous, of type T or f32. It is added to every row.
///   Last, if the back end's `scratch_bytes(context, MatmulKernel<T>{}, launch)` asks for any when
///   shown the launch without it: that many bytes, uninitialised.
template <FloatElement T>
struct MatmulKernel {};

/// How a batch of matrices lies in memory, in BLAS's terms and in elements.
struct MatrixStorage {
  bool by_columns = false;
  std::int64_t leading = 1;  ///< From one row, or column, to the next. At least its length.
  std::int64_t batch_stride = 0;

  std::int64_t row_stride() const { return by_columns ? 1 : leading; }
  std::int64_t column_stride() const { return by_columns ? leading : 1; }
  auto operator<=>(const MatrixStorage&) const = default;
};

/// For a layout of [batches, rows, columns] whose rows are contiguous and apart.
inline std::optional<MatrixStorage> row_storage_of(const Layout& layout) {
  const auto stride = [&layout](int axis, std::int64_t if_single) {
    return layout.shape[axis] == 1 ? if_single : layout.strides[axis];
  };
  const MatrixStorage storage{false, stride(1, layout.shape[2]), stride(0, 0)};
  if (stride(2, 1) != 1 || storage.leading < layout.shape[2] || storage.batch_stride < 0) {
    return std::nullopt;
  }
  return storage;
}

/// For one whose rows or whose columns are. Of a vector, it prefers the way that makes one run.
inline std::optional<MatrixStorage> storage_of(const Layout& layout) {
  const std::optional<MatrixStorage> rows = row_storage_of(layout);
  if (rows && layout.shape[2] > 1) return rows;
  std::optional<MatrixStorage> columns = row_storage_of(transposed(layout, 1, 2));
  if (!columns) return rows;
  columns->by_columns = true;
  return columns;
}

/// Whether every row, or column, of a matrix operand is made of aligned packs of `count` elements.
inline bool is_in_packs(const Operand& matrices, const MatrixStorage& storage, std::int64_t count) {
  const std::int64_t length = matrices.layout.shape[storage.by_columns ? 1 : 2];
  return length % count == 0 && storage.leading % count == 0 && storage.batch_stride % count == 0 &&
         matrices.address() % static_cast<std::uint64_t>(count * size_of(matrices.type)) == 0;
}

/// All of a matmul launch but its addresses.
struct MatmulProblem {
  static constexpr std::size_t result_operand = 2;
  static constexpr std::size_t bias_operand = 3;

  explicit MatmulProblem(const Launch& launch)
      : batches(launch.operands[0].layout.shape[0]),
        m(launch.operands[0].layout.shape[1]),
        n(launch.operands[1].layout.shape[2]),
        k(launch.operands[0].layout.shape[2]),
        a(*storage_of(launch.operands[0].layout)),
        b(*storage_of(launch.operands[1].layout)),
        result(*row_storage_of(launch.operands[result_operand].layout)),
        type(launch.operands[0].type),
        result_type(launch.operands[result_operand].type),
        accumulates(launch.operands[result_operand].reads()),
        has_bias(launch.parameters<MatmulParameters>().has_bias),
        bias_type(has_bias ? launch.operands[bias_operand].type : result_type),
        tf32(launch.parameters<MatmulParameters>().tf32) {}

  auto operator<=>(const MatmulProblem&) const = default;

  std::int64_t batches;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  MatrixStorage a;
  MatrixStorage b;
  MatrixStorage result;
  DType type;
  DType result_type;
  bool accumulates;
  bool has_bias;
  DType bias_type;
  bool tf32;
};

}  // namespace tensorkit::detail
