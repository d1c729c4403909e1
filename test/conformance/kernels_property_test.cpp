#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "support/backend.hpp"
#include "support/property_views.hpp"
#include "support/reference.hpp"
#include "support/sizes.hpp"

namespace kernels_property_test {

using namespace tensorkit::test;
using std::int32_t;

TENSORKIT_TEST_SUITE(Property);

using Check = void (*)();

int cases() { return TestDevice::is_host ? 300 : is_thorough() ? 100 : 6; }

template <class T>
void map_matches() {
  const Shape shape = draw_shape(0);
  const Array a = uniform<T>(draw_broadcastable(shape), 1, 100, 200);
  const Array b = uniform<T>(draw_broadcastable(shape), 2, 0, 100);
  const auto x = in_any_layout<T>(a);
  const auto y = in_any_layout<T>(b);
  const auto out = in_any_layout<T>(Array(shape), guard_byte);
  out.assign(x - y);
  assert_close(out.view(), each(each(a, b, std::minus()), Array(shape), std::plus()));
  expect_guards_intact(out);
}

template <class T>
void reductions_match() {
  const Shape shape = draw_shape(1);
  const Array stored = uniform<T>(
      *rc::gen::element(true, false, false) ? draw_broadcastable(shape) : shape, 1, 1, 4);
  const Array values = each(stored, Array(shape), std::plus());
  const auto x = in_any_layout<T>(stored).broadcast_to(shape);
  const int axis = draw(-shape.rank(), shape.rank());
  const GuardedAllocations guards;
  assert_close(tk::sum(x).view(), reference::sum(values));
  assert_close(tk::sum(x, axis).view(), reference::sum(values, axis));
  assert_close(tk::amax(x, axis).view(), reference::amax(values, axis));
  assert_close(tk::argmax(x).view(), reference::argmax(values));
}

template <class T>
void rows_match() {
  constexpr double eps = 2;
  const Shape shape = draw_shape(1);
  const Array x = uniform<T>(shape, 1, 0.5, 1.5);
  const Array dy = uniform<T>(shape, 2, 0.5, 1.5);
  const Array w = uniform<T>({shape.back()}, 3, 0.5, 1.5);
  const auto input = in_any_layout<T>(x);
  const auto slope = in_any_layout<T>(dy);
  const auto weight = in_any_layout<T>(w);
  const GuardedAllocations guards;
  const auto [dx, dweight] = tk::rms_norm_back(slope, input, weight, eps);
  assert_close(dx.view(), reference::rms_norm_back(reference::product(dy, w), x, eps));
  assert_close(dweight.view(), reference::rms_norm_weight_gradient(dy, x, eps));
}

TYPED_TEST(Property, MapsOverAnyLayouts) {
  check_property(cases(), [] {
    draw_from<Check>({&map_matches<float>, &map_matches<f16>, &map_matches<std::int64_t>,
                      &map_matches<std::uint8_t>})();
  });
}

TYPED_TEST(Property, ReductionsOverAnyLayout) {
  check_property(cases(), [] {
    draw_from<Check>(
        {&reductions_match<float>, &reductions_match<bf16>, &reductions_match<int32_t>})();
  });
}

TYPED_TEST(Property, RowOpsOverAnyLayouts) {
  check_property(cases(), [] { draw_from<Check>({&rows_match<float>, &rows_match<f16>})(); });
}

TYPED_TEST(Property, AssignBetweenAnyViewsOfOneBuffer) {
  check_property(cases(), [] {
    const Shape shape = draw_shape(1);
    const tk::detail::Layout from = draw_layout(shape);
    const tk::detail::Layout to = draw_layout(shape);
    const std::int64_t length = (std::max)(from.span().end, to.span().end);
    Array memory = uniform({length}, 1, 1, 2);
    const auto whole = upload(memory);
    const auto view = [&](tk::detail::Layout layout) {
      layout.offset += whole.view().layout.offset;
      return TestTensor<>(whole.view().with(layout));
    };
    view(to) -= view(from);
    const Array before = memory;
    for (std::int64_t i = 0; i < shape.count(); ++i)
      memory[to.offset_of(i)] -= before[from.offset_of(i)];
    assert_close(whole.view(), memory);
  });
}

}  // namespace kernels_property_test
