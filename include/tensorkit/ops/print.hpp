#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <span>
#include <string>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/ops/evaluate.hpp"

namespace tensorkit {
namespace detail {

/// A tensor with more elements than this shows only `printed_edge` positions at each end of an
/// axis.
inline constexpr std::int64_t most_printed = 1000;
inline constexpr std::int64_t printed_edge = 3;

template <class Stream, Element T>
void print_axis(Stream& out, std::span<const T> values, const Shape& shape, int axis) {
  if (axis == shape.rank()) {
    out << static_cast<Widened<T>>(values.front());
    return;
  }
  const std::int64_t extent = shape[axis];
  const std::int64_t stride = shape.axes(axis + 1, shape.rank()).count();
  const bool shortened = shape.count() > most_printed && extent > 2 * printed_edge;
  const std::string separator = axis + 1 == shape.rank()
                                    ? ", "
                                    : ",\n" + std::string(static_cast<std::size_t>(axis) + 1, ' ');
  out << '[';
  for (std::int64_t at = 0; at < extent && stride != 0; ++at) {
    if (at > 0) out << separator;
    if (shortened && at == printed_edge) {
      out << "..." << separator;
      at = extent - printed_edge;
    }
    print_axis(out, values.subspan(static_cast<std::size_t>(at * stride)), shape, axis + 1);
  }
  out << ']';
}

}  // namespace detail

/// Waits for the device, and prints the elements in nested brackets, in the stream's number format.
template <class Traits, Expression E>
auto& operator<<(std::basic_ostream<char, Traits>& out, const E& e) {
  const auto values = eval(detach(e)).to_vector();
  detail::print_axis(out, std::span(values), e.shape(), 0);
  return out;
}

}  // namespace tensorkit
