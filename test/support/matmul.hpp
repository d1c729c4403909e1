#pragma once

#include <cmath>
#include <cstdint>

#include "support/backend.hpp"

// The reference for matrix products, and the checks that several test files make with it.

namespace tensorkit::test {

/// For factors of rank 2 or more.
inline Array matrix_product(const Array& a, const Array& b) {
  const std::int64_t m = a.shape[-2];
  const std::int64_t k = a.width();
  const std::int64_t n = b.width();
  const Array a_batch(a.shape.axes(0, a.shape.rank() - 2));
  const Array b_batch(b.shape.axes(0, b.shape.rank() - 2));
  const Array batch = each(a_batch, b_batch, std::plus());
  Shape shape = batch.shape;
  shape.push_back(m);
  shape.push_back(n);
  Array result(shape);
  for (std::int64_t matrix = 0; matrix < batch.size(); ++matrix) {
    const std::int64_t a_first = a_batch.index_of(batch.position_of(matrix)) * m * k;
    const std::int64_t b_first = b_batch.index_of(batch.position_of(matrix)) * k * n;
    for (std::int64_t i = 0; i < m; ++i) {
      for (std::int64_t p = 0; p < k; ++p) {
        for (std::int64_t j = 0; j < n; ++j) {
          result[(matrix * m + i) * n + j] += a[a_first + i * k + p] * b[b_first + p * n + j];
        }
      }
    }
  }
  return result;
}

/// `values` with the last two axes stored the other way round.
template <FloatElement T>
TestTensor<T> upload_by_columns(const Array& values, ViewKind kind = ViewKind::fresh) {
  detail::Layout layout =
      layout_for(detail::transposed(detail::Layout::contiguous(values.shape), -1, -2).shape, kind);
  layout = detail::transposed(layout, -1, -2);
  return TestTensor<T>(place(device().context(), dtype_of<T>, values, layout, poison_byte));
}

/// Checks the product with each factor stored by rows and by columns.
template <FloatElement T>
void expect_product_in_all_orders(const Shape& a_shape, const Shape& b_shape,
                                  ViewKind kind = ViewKind::fresh) {
  const Array a = uniform<T>(a_shape, 1);
  const Array b = uniform<T>(b_shape, 2);
  const Array expected = matrix_product(a, b);
  for (const auto& left : {upload<T>(a, kind), upload_by_columns<T>(a, kind)}) {
    for (const auto& right : {upload<T>(b, kind), upload_by_columns<T>(b, kind)}) {
      TENSORKIT_TRACE(dtype_of<T>, a_shape, " by ", b_shape, ", ", kind, ", strides ",
                      left.strides(), " and ", right.strides());
      const GuardedAllocations guards;
      expect_close(tk::matmul(left, right), expected);
    }
  }
}

/// Checks every way of finishing a sum: in f32, with a bias of either type, and onto a target.
template <FloatElement T>
void expect_product_with_all_addends(const Shape& a_shape, const Shape& b_shape) {
  TENSORKIT_TRACE(dtype_of<T>, a_shape, " by ", b_shape);
  const Array a = uniform<T>(a_shape, 3);
  const Array b = uniform<T>(b_shape, 4);
  const Array expected = matrix_product(a, b);
  const Array bias = uniform<T>({b.width()}, 5, -4, 4);
  const Array fine_bias = uniform({b.width()}, 6, -4, 4);
  const Array old = uniform(expected.shape, 7);
  const TestTensor<T> left = upload<T>(a);
  const TestTensor<T> right = upload<T>(b);
  const TestTensor<> target = guarded(old);
  const GuardedAllocations guards;
  expect_close(tk::matmul<float>(left, right), expected);
  expect_close(tk::matmul(left, right, upload<T>(bias)), each(expected, bias, std::plus()));
  expect_close(tk::matmul<float>(left, right, upload<T>(bias)), each(expected, bias, std::plus()));
  expect_close(tk::matmul(left, right, upload(fine_bias)), each(expected, fine_bias, std::plus()));
  tk::matmul_add(target, left, right);
  expect_close(target, each(expected, old, std::plus()));
  expect_guards_intact(target);
}

}  // namespace tensorkit::test
