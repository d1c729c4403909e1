#pragma once

// Sharing tensors with PyTorch, NumPy, JAX and others, with no copy. Needs dlpack.h, 0.6 or later.

#include <dlpack/dlpack.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "tensorkit/ops/create.hpp"

namespace tensorkit {

/// DLManagedTensor, or DLManagedTensorVersioned.
template <class M>
concept DlpackTensor = requires(M& managed) {
  { managed.dl_tensor } -> std::same_as<DLTensor&>;
  managed.deleter(&managed);
};

namespace detail {

constexpr DLDataType dlpack_type(DType type) {
  const DLDataTypeCode code = type == DType::bf16                        ? kDLBfloat
                              : is_float(type)                           ? kDLFloat
                              : type == DType::i32 || type == DType::i64 ? kDLInt
                                                                         : kDLUInt;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(type)), 1};
}

template <Device D>
DLDevice dlpack_device(const D& device) {
  if constexpr (D::is_host) {
    return {kDLCPU, 0};
  } else {
    return {kDLCUDA, device.index()};
  }
}

/// Whether the kernels of `device` can use memory that lies at `place`.
inline bool dlpack_reaches(const DLDevice& device, const DLDevice& place) {
  if (device.device_type == kDLCPU) {
    return place.device_type == kDLCPU || place.device_type == kDLCUDAHost;
  }
  return place.device_type == device.device_type && place.device_id == device.device_id;
}

/// Checks that `source` holds `type` on `device`.
inline Layout dlpack_layout(const DLTensor& source, DType type, const DLDevice& device) {
  const DLDataType has = source.dtype;
  const DLDataType wanted = dlpack_type(type);
  if (has.code != wanted.code || has.bits != wanted.bits || has.lanes != 1) {
    fail("from_dlpack: the tensor has type code ", has.code, ", ", has.bits, " bits and ",
         has.lanes, " lanes, which is not ", type);
  }
  if (!dlpack_reaches(device, source.device)) {
    fail("from_dlpack: the tensor is on device ", source.device.device_id, " of type ",
         static_cast<int>(source.device.device_type), ", not on device ", device.device_id,
         " of type ", static_cast<int>(device.device_type));
  }
  if (source.ndim < 0 || source.ndim > max_rank) {
    fail("from_dlpack: the tensor has ", source.ndim, " axes, but the limit is ", max_rank);
  }
  const auto rank = static_cast<std::size_t>(source.ndim);
  const Shape shape = std::span(source.shape, rank);
  checked_count("from_dlpack", shape);
  if (source.strides == nullptr) return Layout::contiguous(shape);
  return {shape, std::span(source.strides, rank)};
}

}  // namespace detail

/// A tensor over the memory of `managed`, whose deleter is called once the tensor, its views and
/// all work queued on them are gone. If the tensor is refused, `managed` is still the caller's.
template <Element T, Device D, DlpackTensor M>
  requires(D::has_pointers)
Tensor<T, D> from_dlpack(const D& device, M* managed) {
  if (managed == nullptr) detail::fail("from_dlpack: the pointer is null");
#ifdef DLPACK_MAJOR_VERSION
  if constexpr (std::same_as<M, DLManagedTensorVersioned>) {
    if (managed->version.major != DLPACK_MAJOR_VERSION) {
      detail::fail("from_dlpack: the tensor has version ", managed->version.major,
                   " of DLPack, not ", DLPACK_MAJOR_VERSION);
    }
    if ((managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0) {
      detail::fail("from_dlpack: the tensor is read-only, and any Tensor can be written");
    }
  }
#endif
  const DLTensor& source = managed->dl_tensor;
  const detail::Layout layout =
      detail::dlpack_layout(source, dtype_of<T>, detail::dlpack_device(device));
  struct Owner {
    M* managed = nullptr;
    ~Owner() {
      if (managed != nullptr && managed->deleter != nullptr) managed->deleter(managed);
    }
  };
  const auto owner = std::make_shared<Owner>();
  auto* const first =
      reinterpret_cast<T*>(static_cast<std::byte*>(source.data) + source.byte_offset);
  Tensor<T, D> tensor = wrap(device, first, layout.shape, layout.strides, owner);
  owner->managed = managed;
  return tensor;
}

/// Shares the tensor's memory until the result's deleter is called. On CUDA, the receiver must
/// order its work with the device's stream, and finish it before it calls the deleter.
template <DlpackTensor M = DLManagedTensor, Element T, Device D>
  requires(D::has_pointers)
M* to_dlpack(const Tensor<T, D>& tensor) {
  struct Export {
    Tensor<T, D> tensor;
    Shape shape = tensor.shape();
    Strides strides = tensor.strides();
    M managed{};
  };
  auto held = std::make_unique<Export>(Export{tensor});
  M& managed = held->managed;
  managed.dl_tensor = {.data = tensor.data(),
                       .device = detail::dlpack_device(tensor.device()),
                       .ndim = tensor.rank(),
                       .dtype = detail::dlpack_type(dtype_of<T>),
                       .shape = held->shape.begin(),
                       .strides = held->strides.begin(),
                       .byte_offset = 0};
#ifdef DLPACK_MAJOR_VERSION
  if constexpr (std::same_as<M, DLManagedTensorVersioned>) {
    managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  }
#endif
  managed.deleter = [](M* self) { delete static_cast<Export*>(self->manager_ctx); };
  managed.manager_ctx = held.release();
  return &managed;
}

}  // namespace tensorkit
