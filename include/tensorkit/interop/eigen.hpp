#pragma once

// Eigen's matrices and arrays as CPU tensors, and back, with no copy.

#include <concepts>
#include <type_traits>

#include "tensorkit/cpu/cpu.hpp"
#include "tensorkit/cpu/eigen.hpp"
#include "tensorkit/ops/create.hpp"

namespace tensorkit {
namespace detail {

template <class M>
using EigenType = std::remove_cvref_t<M>;

template <class M>
concept EigenDense = std::derived_from<EigenType<M>, Eigen::DenseBase<EigenType<M>>>;

/// A temporary whose elements end with it.
template <class M>
concept OwningTemporary = !std::is_lvalue_reference_v<M> &&
                          std::derived_from<EigenType<M>, Eigen::PlainObjectBase<EigenType<M>>>;

}  // namespace detail

/// Eigen's elements in memory that may be written: a Matrix or Array, or a Map, Ref, block or
/// transpose of one.
template <class M>
concept EigenStorage = detail::EigenDense<M> && !detail::OwningTemporary<M> && requires(M& dense) {
  { dense.data() } -> std::same_as<typename detail::EigenType<M>::Scalar*>;
  dense.rowStride();
};

/// A tensor of [rows, columns] over `dense`, whose memory must outlive it. What is a vector at
/// compile time has one axis.
template <EigenStorage M>
auto wrap(const Cpu& device, M&& dense) {
  if constexpr (detail::EigenType<M>::IsVectorAtCompileTime) {
    return wrap(device, dense.data(), {dense.size()}, {dense.innerStride()});
  } else {
    return wrap(device, dense.data(), {dense.rows(), dense.cols()},
                {dense.rowStride(), dense.colStride()});
  }
}

template <Element T>
using EigenMap = Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>,
                            Eigen::Unaligned, Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>>;

/// A matrix over the tensor, which must outlive it. One axis makes a column.
template <Element T>
EigenMap<T> as_eigen(const Tensor<T, Cpu>& tensor) {
  if (tensor.rank() > 2)
    detail::fail("as_eigen: shape ", tensor.shape(), " has more than two axes");
  Shape shape = tensor.shape();
  Strides strides = tensor.strides();
  while (shape.rank() < 2) {
    shape.push_back(1);
    strides.push_back(1);
  }
  if (strides[0] < 0 || strides[1] < 0) {
    detail::fail("as_eigen: strides ", tensor.strides(), " run backwards; use contiguous()");
  }
  return {tensor.data(), shape[0], shape[1], {strides[0], strides[1]}};
}

}  // namespace tensorkit
