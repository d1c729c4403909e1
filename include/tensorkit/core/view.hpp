#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "tensorkit/core/buffer.hpp"
#include "tensorkit/core/config.hpp"
#include "tensorkit/core/context.hpp"
#include "tensorkit/core/dtype.hpp"
#include "tensorkit/core/launch.hpp"
#include "tensorkit/core/layout.hpp"

namespace tensorkit::detail {

/// A tensor without its compile-time tags: what the non-template code works on.
struct View {
  BufferRef buffer;
  Layout layout{};
  DType type = DType::f32;

  const Shape& shape() const { return layout.shape; }

  Buffer& checked_buffer() const {
    if (!buffer || buffer->origin == Buffer::Origin::abandoned) refuse();
    return *buffer;
  }

  [[noreturn]] TENSORKIT_COLD void refuse() const {
    if (!buffer) fail("tensor: used while it refers to nothing (default-made or moved from)");
    fail("tensor: it was made in a recording that failed, and has no memory");
  }

  Context& context() const { return *checked_buffer().context; }

  Operand operand(Access access = Access::read) const {
    return {&checked_buffer(), layout, type, access};
  }

  View with(const Layout& other) const { return {buffer, other, type}; }
};

/// New, uninitialised and contiguous.
TENSORKIT_OUTLINE inline View new_view(std::string_view op, Context& context, DType type,
                                       const Shape& shape) {
  const auto bytes = static_cast<std::size_t>(checked_count(op, shape) * size_of(type));
  return {allocate(context, bytes), Layout::contiguous(shape), type};
}

}  // namespace tensorkit::detail
