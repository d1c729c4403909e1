#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

#include "support/array.hpp"
#include "tensorkit/core/transfer.hpp"
#include "tensorkit/core/view.hpp"

// Moving arrays into and out of views of every kind. The host does the striding, so that no kernel
// under test has a part in it.

namespace tensorkit::test {

enum class ViewKind : std::uint8_t {
  fresh,       ///< Contiguous and aligned.
  offset_1,    ///< Contiguous, one element past alignment.
  offset_3,    ///< Three elements past.
  padded,      ///< Rows that start aligned, with a gap after each.
  transposed,  ///< Column-major.
  strided,     ///< Every second element of the last axis.
  reversed,    ///< All strides negative.
};

inline constexpr std::array view_kinds{ViewKind::fresh,   ViewKind::offset_1,   ViewKind::offset_3,
                                       ViewKind::padded,  ViewKind::transposed, ViewKind::strided,
                                       ViewKind::reversed};

constexpr std::string_view to_string(ViewKind kind) {
  constexpr std::array<std::string_view, view_kinds.size()> names{
      "fresh", "offset_1", "offset_3", "padded", "transposed", "strided", "reversed"};
  return names[static_cast<std::size_t>(kind)];
}

/// Bytes before and after every view made here. A multiple of the buffer alignment.
inline constexpr std::int64_t margin_bytes = 256;
/// Round inputs: NaN in every float type, so that reading outside the view spoils the result.
inline constexpr std::byte poison_byte{0xFF};
/// Round outputs: an ordinary number, so that any write shows.
inline constexpr std::byte guard_byte{0xA5};

inline detail::Layout layout_for(const Shape& shape, ViewKind kind) {
  using detail::Layout;
  if (kind == ViewKind::offset_1) return Layout::contiguous(shape, 1);
  if (kind == ViewKind::offset_3) return Layout::contiguous(shape, 3);
  Layout layout = Layout::contiguous(shape);
  if (shape.count() == 0 || shape.empty()) return layout;
  if (kind == ViewKind::padded) {
    Shape wider = shape;
    wider.back() = detail::round_up(shape.back() + 1, 4);
    layout.strides = Layout::contiguous(wider).strides;
  } else if (kind == ViewKind::transposed) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      layout.strides[axis] = shape.axes(0, axis).count();
    }
  } else if (kind != ViewKind::fresh) {
    for (std::int64_t& stride : layout.strides) stride *= kind == ViewKind::strided ? 2 : -1;
    layout.offset = -layout.span().begin;
  }
  return layout;
}

/// A view of new memory that holds `values` under `layout`, and `filler` everywhere else.
TENSORKIT_OUTLINE inline detail::View place(detail::Context& context, DType type,
                                            const Array& values, detail::Layout layout,
                                            std::byte filler) {
  const std::int64_t size = size_of(type);
  layout.offset += margin_bytes / size;
  std::vector bytes(static_cast<std::size_t>(layout.span().end * size + margin_bytes), filler);
  with_element(type, [&]<class T>(T element) {
    for (std::int64_t i = 0; i < values.size(); ++i) {
      element = static_cast<T>(values[i]);
      std::memcpy(bytes.data() + layout.offset_of(i) * size, &element, sizeof element);
    }
  });
  detail::View view{context.allocate(bytes.size(), detail::Memory::device), layout, type};
  detail::upload("upload", bytes.data(), detail::Bytes(view.buffer));
  return view;
}

inline std::vector<std::byte> bytes_in(const detail::BufferRef& buffer) {
  std::vector<std::byte> bytes(buffer->bytes);
  detail::download("download", detail::Bytes(buffer), bytes.data());
  return bytes;
}

/// Waits for the device. An int64 beyond 2^53 is rounded.
TENSORKIT_OUTLINE inline Array download(const detail::View& view) {
  const std::vector<std::byte> bytes = bytes_in(view.buffer);
  Array result(view.shape());
  with_element(view.type, [&]<class T>(T element) {
    for (std::int64_t i = 0; i < result.size(); ++i) {
      const std::int64_t offset = view.layout.offset_of(i) * size_of(view.type);
      std::memcpy(&element, bytes.data() + offset, sizeof element);
      result[i] = static_cast<double>(element);
    }
  });
  return result;
}

template <Expression E>
Array download(const E& e) {
  return download(eval(e).view());
}

}  // namespace tensorkit::test
