#pragma once

// Types with the interface of std::mdspan as tensors, and back, with no copy: the standard's,
// Kokkos's, cuda::std::mdspan, or your own.

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <utility>

#include "tensorkit/ops/create.hpp"

namespace tensorkit {

/// A strided view through a plain pointer to elements that may be written.
template <class M>
concept MdspanLike = requires(const M& span, std::size_t axis) {
  requires Element<typename M::element_type>;
  requires M::is_always_strided();
  requires M::rank() <= max_rank;
  { span.data_handle() } -> std::convertible_to<typename M::element_type*>;
  { span.extent(axis) } -> std::integral;
};

/// A tensor over the memory of `span`, which is the device's and must outlive it.
template <Device D, MdspanLike M>
  requires(D::has_pointers)
Tensor<typename M::element_type, D> wrap(const D& device, const M& span) {
  Shape shape;
  Strides strides;
  if constexpr (M::rank() > 0) {
    for (std::size_t axis = 0; axis < M::rank(); ++axis) {
      shape.push_back(static_cast<std::int64_t>(span.extent(axis)));
      strides.push_back(static_cast<std::int64_t>(span.stride(axis)));
    }
  }
  return wrap<typename M::element_type>(device, span.data_handle(), shape, strides);
}

/// An `M` over the tensor, which must outlive it. M has dynamic extents and `layout_stride`.
template <MdspanLike M, Device D>
  requires(D::has_pointers && M::rank_dynamic() == M::rank())
M as_mdspan(const Tensor<typename M::element_type, D>& tensor) {
  using Index = typename M::index_type;
  const auto refuse = [&tensor](const auto&... why) {
    detail::fail("as_mdspan: shape ", tensor.shape(), " with strides ", tensor.strides(), why...);
  };
  if (tensor.shape().size() != M::rank()) refuse(" does not have ", M::rank(), " axes");
  const detail::Layout& layout = tensor.view().layout;
  if (!std::in_range<Index>(layout.span().size())) refuse(" is beyond the index type");
  if (detail::may_repeat_elements(layout)) refuse(" repeats elements");
  std::array<Index, M::rank()> extents{};
  using Mapping = typename M::mapping_type;
  decltype(std::declval<Mapping>().strides()) strides{};  // Each library takes its own array.
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const bool steps = layout.shape[axis] > 1 && tensor.size() > 0;
    if (steps && layout.strides[axis] < 0) refuse(" runs backwards");
    extents[axis] = static_cast<Index>(layout.shape[axis]);
    strides[axis] = steps ? static_cast<Index>(layout.strides[axis]) : 1;
  }
  using Extents = typename M::extents_type;
  return M(tensor.data(), Mapping(std::make_from_tuple<Extents>(extents), strides));
}

}  // namespace tensorkit
