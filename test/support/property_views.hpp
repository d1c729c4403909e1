#pragma once

#include <cstddef>
#include <string>

#include "support/backend.hpp"
#include "support/property.hpp"

// Putting a property's operands on the device under test, and judging its results.

namespace tensorkit::test {

template <class T>
TestTensor<T> in_any_layout(const Array& values, std::byte filler = poison_byte) {
  const detail::Layout layout = draw_layout(values.shape);
  RC_LOG() << detail::text(dtype_of<T>, layout.shape, " strides ", layout.strides, " offset ",
                           layout.offset, '\n');
  return TestTensor<T>(place(device().context(), dtype_of<T>, values, layout, filler));
}

inline void assert_close(const detail::View& actual, const Array& expected) {
  RC_ASSERT(mismatch(download(actual), actual.type, expected) == std::string());
}

}  // namespace tensorkit::test
