#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "tensorkit/core/device.hpp"
#include "tensorkit/core/dtype.hpp"
#include "tensorkit/core/layout.hpp"
#include "tensorkit/core/transfer.hpp"
#include "tensorkit/core/view.hpp"

namespace tensorkit {
namespace detail {

/// The base of everything that `Expression` admits.
struct ExpressionTag {};

/// Evaluates expressions on a `D`. Defined in ops/evaluate.hpp, which builds on this header.
template <class D>
struct Evaluator;

}  // namespace detail

/// A tensor, or a lazy elementwise formula over tensors.
template <class E>
concept Expression = std::is_base_of_v<detail::ExpressionTag, std::remove_cvref_t<E>>;

/// A number on the host.
template <class S>
concept HostScalar =
    std::is_arithmetic_v<std::remove_cvref_t<S>> || HalfElement<std::remove_cvref_t<S>>;

template <class E>
concept ExpressionOrScalar = Expression<E> || HostScalar<E>;

template <Expression E>
using ValueOf = typename std::remove_cvref_t<E>::value_type;

template <Expression E>
using DeviceOf = typename std::remove_cvref_t<E>::device_type;

/// The values that a tensor had when `read_async` was called.
template <Element T>
class Readback {
 public:
  explicit Readback(detail::Download download) : download_(std::move(download)) {}

  /// Whether `get` would return without waiting.
  bool ready() const { return download_.ready(); }

  std::vector<T> get() const {
    std::vector<T> values(download_.bytes() / sizeof(T));
    download_.finish(values.data());
    return values;
  }

 private:
  detail::Download download_;
};

/// A shared handle to a strided view of elements on a device. Copies and views see the same
/// memory, and `const` protects the handle, not the elements.
template <Element T, Device D>
class Tensor : public detail::ExpressionTag {
 public:
  using value_type = T;
  using device_type = D;

  /// Refers to nothing until something is assigned to it.
  Tensor() = default;
  explicit Tensor(detail::View view) : view_(std::move(view)) {}

  /// Evaluates an expression into new memory.
  template <Expression E>
    requires(!std::derived_from<E, Tensor>)
  Tensor(const E& expression) : view_(detail::Evaluator<D>::template evaluate<T>(expression)) {}

  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  /// Rebinds the handle. A temporary cannot be rebound: write `t.slice(...).assign(e)`.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;
  template <ExpressionOrScalar E>
  void operator=(const E& /*unused*/) && {
    static_assert(!ExpressionOrScalar<E>,
                  "tensorkit: = on a temporary view would do nothing; write view.assign(e)");
  }
  ~Tensor() = default;

  bool defined() const { return static_cast<bool>(view_.buffer); }
  const Shape& shape() const { return view_.layout.shape; }
  const Strides& strides() const { return view_.layout.strides; }
  int rank() const { return shape().rank(); }
  /// The number of elements.
  std::int64_t size() const { return shape().count(); }
  bool is_contiguous() const { return view_.layout.is_contiguous(); }
  D device() const { return D(view_.checked_buffer().context); }

  /// The first element as the device's kernels see it: a host pointer or a CUDA device pointer.
  T* data() const {
    if (view_.checked_buffer().origin == detail::Buffer::Origin::unplaced) {
      detail::fail("data: a tensor made while recording has no memory until the recording ends");
    }
    return reinterpret_cast<T*>(view_.operand().address());  // NOLINT(performance-no-int-to-ptr)
  }

  /// The view of positions [begin, end) along `axis`.
  Tensor slice(std::integral auto axis, std::integral auto begin, std::integral auto end) const {
    return with(detail::sliced(view_.layout, static_cast<std::int64_t>(axis),
                               static_cast<std::int64_t>(begin), static_cast<std::int64_t>(end)));
  }

  Tensor transpose(std::int64_t a, std::int64_t b) const {
    return with(detail::transposed(view_.layout, a, b));
  }

  Tensor broadcast_to(const Shape& shape) const {
    detail::checked_count("broadcast_to", shape);
    return with(detail::broadcast("broadcast_to", view_.layout, shape));
  }

  /// A view if strides can express it, else a copy. One extent may be -1.
  Tensor reshape(const Shape& shape) const {
    const Shape full = detail::inferred_shape(this->shape(), shape);
    if (const auto layout = detail::reshaped(view_.layout, full)) return with(*layout);
    return clone().with(detail::Layout::contiguous(full));
  }

  /// A contiguous copy in new memory.
  Tensor clone() const { return Tensor(detail::Evaluator<D>::template evaluate<T>(*this)); }
  /// This tensor if it is contiguous, else a copy that is.
  Tensor contiguous() const { return is_contiguous() ? *this : clone(); }

  /// Writes `source`, broadcast to this shape, in place. The result is as if the source had been
  /// copied first, however the two overlap.
  template <ExpressionOrScalar E>
  const Tensor& assign(const E& source) const {
    detail::Evaluator<D>::assign(*this, source);
    return *this;
  }

  /// Queues a write of `values`, in row-major order, and returns without waiting.
  void copy_from(std::span<const T> values) const {
    if (std::ssize(values) != size()) {
      detail::fail("copy_from: ", values.size(), " values do not fill shape ", shape());
    }
    if (is_contiguous()) return detail::upload("copy_from", values.data(), detail::Bytes(view_));
    const Tensor packed(detail::new_view("copy_from", view_.context(), view_.type, shape()));
    packed.copy_from(values);
    assign(packed);
  }
  void copy_from(std::initializer_list<T> values) const {
    copy_from(std::span(values.begin(), values.size()));
  }

  /// A contiguous copy on `device`, or this tensor if it is there already.
  template <Device Other>
  Tensor<T, Other> to(const Other& device) const {
    if (&view_.context() == &device.context()) return Tensor<T, Other>(view_);
    Tensor<T, Other> result(detail::new_view("to", device.context(), view_.type, shape()));
    detail::transfer("to", detail::Bytes(contiguous().view_), detail::Bytes(result.view()));
    return result;
  }

  /// Waits for the device, and returns the elements in row-major order.
  std::vector<T> to_vector() const {
    std::vector<T> values(static_cast<std::size_t>(size()));
    detail::download("to_vector", detail::Bytes(contiguous().view_), values.data());
    return values;
  }

  /// Waits for the device, and returns the only element.
  T item() const {
    if (size() != 1) detail::fail("item: shape ", shape(), " does not hold exactly one element");
    T value{};
    detail::download("item", detail::Bytes(view_), &value);
    return value;
  }

  /// Starts a read at this point of the queue, and returns without waiting.
  Readback<T> read_async() const {
    return Readback<T>(detail::Download("read_async", detail::Bytes(contiguous().view_)));
  }

  const detail::View& view() const { return view_; }
  detail::View take_view() && { return std::move(view_); }

 private:
  Tensor with(const detail::Layout& layout) const { return Tensor(view_.with(layout)); }

  detail::View view_;
};

template <Expression E>
Tensor(const E&) -> Tensor<ValueOf<E>, DeviceOf<E>>;

/// What an expression evaluates to.
template <Expression E>
using TensorOf = Tensor<ValueOf<E>, DeviceOf<E>>;

}  // namespace tensorkit
