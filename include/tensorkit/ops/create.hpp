#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <limits>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/ops/evaluate.hpp"

namespace tensorkit {

/// Elements that lie side by side on the host: a vector, an array or a span.
template <class Values>
concept HostValues = requires(const Values& values) {
  requires Element<std::remove_cvref_t<decltype(*std::data(values))>>;
  std::size(values);
};

/// A new tensor whose elements are unspecified.
template <Element T = float, Device D>
Tensor<T, D> empty(const D& device, const Shape& shape) {
  return Tensor<T, D>(detail::new_view("empty", device.context(), dtype_of<T>, shape));
}

/// A new tensor that holds a copy of `values`, in row-major order.
template <Device D, HostValues Values>
auto tensor(const D& device, const Values& values, const Shape& shape) {
  using T = std::remove_cvref_t<decltype(*std::data(values))>;
  if (detail::checked_count("tensor", shape) != std::ssize(values)) {
    detail::fail("tensor: ", std::size(values), " values do not fill shape ", shape);
  }
  Tensor<T, D> result = empty<T>(device, shape);
  result.copy_from(std::span<const T>(std::data(values), std::size(values)));
  return result;
}

template <Device D, HostValues Values>
auto tensor(const D& device, const Values& values) {
  return tensor(device, values, {std::size(values)});
}

template <Element T, Device D>
Tensor<T, D> tensor(const D& device, std::initializer_list<T> values, const Shape& shape) {
  return tensor(device, std::span(values.begin(), values.size()), shape);
}

template <Element T, Device D>
Tensor<T, D> tensor(const D& device, std::initializer_list<T> values) {
  return tensor(device, values, {values.size()});
}

template <Element T = float, Device D>
Tensor<T, D> full(const D& device, const Shape& shape, HostScalar auto value) {
  Tensor<T, D> result(detail::new_view("full", device.context(), dtype_of<T>, shape));
  result.assign(value);
  return result;
}

template <Element T = float, Device D>
Tensor<T, D> zeros(const D& device, const Shape& shape) {
  return full<T>(device, shape, 0);
}

template <Element T = float, Device D>
Tensor<T, D> ones(const D& device, const Shape& shape) {
  return full<T>(device, shape, 1);
}

/// 0, 1, ... `count` - 1, converted as by `cast`.
template <Element T = float, Device D>
Tensor<T, D> arange(const D& device, std::integral auto count) {
  Tensor<T, D> result(detail::new_view("arange", device.context(), dtype_of<T>, {count}));
  result.assign(cast<T>(detail::Index<std::int64_t, D>(result.view().layout)));
  return result;
}

namespace detail {

/// A view of memory that starts at `place`, which is the address of element 0.
inline View wrap_view(Context& context, Place place, DType type, Layout layout,
                      std::shared_ptr<const void> owner) {
  if (layout.strides.rank() != layout.rank()) {
    fail("wrap: shape ", layout.shape, " and strides ", layout.strides, " differ in rank");
  }
  if (checked_count("wrap", layout.shape) != 0 && place.address == 0) {
    fail("wrap: the pointer is null, but shape ", layout.shape, " has elements");
  }
  if (place.address % static_cast<std::uint64_t>(size_of(type)) != 0) {
    fail("wrap: the address is not a multiple of the ", size_of(type), " bytes of one ", type);
  }
  const Interval span = layout.span();
  layout.offset -= span.begin;
  place = place.advanced(static_cast<std::size_t>(span.begin * size_of(type)));
  const auto bytes = static_cast<std::size_t>(span.size() * size_of(type));
  return {context.borrow(place, bytes, std::move(owner)), layout, type};
}

}  // namespace detail

/// A tensor over the caller's memory: a host pointer for the CPU, a device pointer for CUDA.
/// `owner` is kept until the tensor, its views and all work queued on them are gone.
template <Element T, Device D>
  requires(D::has_pointers)
Tensor<T, D> wrap(const D& device, T* pointer, const Shape& shape, const Strides& strides,
                  std::shared_ptr<const void> owner = {}) {
  const detail::Place place{reinterpret_cast<std::uintptr_t>(pointer),
                            D::is_host ? reinterpret_cast<std::byte*>(pointer) : nullptr};
  return Tensor<T, D>(
      detail::wrap_view(device.context(), place, dtype_of<T>, {shape, strides}, std::move(owner)));
}

template <Element T, Device D>
  requires(D::has_pointers)
Tensor<T, D> wrap(const D& device, T* pointer, const Shape& shape,
                  std::shared_ptr<const void> owner = {}) {
  detail::checked_count("wrap", shape);
  return wrap(device, pointer, shape, detail::Layout::contiguous(shape).strides, std::move(owner));
}

}  // namespace tensorkit
