#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "support/backend.hpp"
#include "support/property_views.hpp"
#include "support/reference_index.hpp"
#include "support/reference_rope.hpp"
#include "support/reference_rows.hpp"
#include "support/sizes.hpp"

namespace ops_property_test {

using namespace tensorkit::test;
using std::int32_t;
using std::int64_t;

TENSORKIT_TEST_SUITE(OpProperty);

int cases() { return TestDevice::is_host ? 200 : is_thorough() ? 60 : 4; }

/// Tries `property(T{})`, with T drawn from `Types` for each case.
template <class... Types, class Property>
void for_any_type(Property property) {
  check_property(cases(), [&] {
    int left = draw(0, int{sizeof...(Types)});
    ((left-- == 0 ? property(Types{}) : void()), ...);
  });
}

/// Rows of one or two values leave gradients that are mostly rounding error.
Shape draw_rows() {
  Shape shape = draw_shape(1, 10000);
  shape.back() += 3;
  return shape;
}

TYPED_TEST(OpProperty, RowsArePickedAndAddedBack) {
  for_any_type<float, f16, bf16>([]<class T>(T) {
    const Shape picked = draw_shape(0);
    const int index_rank = draw(picked.rank() == tk::max_rank ? 1 : 0, picked.rank() + 1);
    const int64_t rows = draw_from<int64_t>({1, 2, 7, 50});
    const Array table =
        uniform<T>(reference::joined({rows}, picked.axes(index_rank, picked.rank())), 1);
    const Array indices =
        uniform<int32_t>(picked.axes(0, index_rank), draw(0U, 100U), 0, 1.0 * rows);
    const Array dy = uniform<T>(picked, 2, 0.5, 1);
    const auto at = in_any_layout<int32_t>(indices);
    assert_close(tk::get_rows(in_any_layout<T>(table), at).view(),
                 reference::get_rows(table, indices));
    const auto target = in_any_layout<float>(Array(table.shape, 1), guard_byte);
    tk::get_rows_back_add(target, in_any_layout<T>(dy), at);
    assert_close(target.view(),
                 each(reference::get_rows_back(dy, indices, rows), single(1), std::plus()));
    expect_guards_intact(target);
  });
}

TYPED_TEST(OpProperty, TilesAreSpreadSummedAndJoined) {
  for_any_type<float, bf16>([]<class T>(T) {
    const Shape small = draw_shape(1, 300);
    Shape whole = small;
    for (int64_t& extent : whole) extent *= draw_from({1, 1, 2, 3});
    const Array x = uniform<T>(small.axes(draw(0, small.rank() + 1), small.rank()), 1);
    const Array dy = uniform<T>(whole, 2, 0.5, 1);
    const auto big = in_any_layout<T>(dy);
    assert_close(tk::repeat(in_any_layout<T>(x), whole).view(), reference::repeat(x, whole));
    assert_close(tk::repeat_back(big, x.shape).view(), reference::repeat_back(dy, x.shape));

    const int axis = draw(-whole.rank(), whole.rank());
    whole[axis] = draw(0, 4);
    const Array tail = uniform<T>(whole, 3);
    assert_close(tk::concat(big, in_any_layout<T>(tail), axis).view(),
                 reference::concat(dy, tail, axis));
  });
}

TYPED_TEST(OpProperty, SoftmaxMatchesUnderAnyMask) {
  for_any_type<float, f16>([]<class T>(T) {
    const Shape shape = draw_rows();
    const Array x = uniform<T>(shape, 1, -2, 2);
    const Array mask = each(uniform<T>(draw_broadcastable(shape), draw(0U, 100U)),
                            [](double value) { return value < -0.7 ? -inf : value; });
    const tk::SoftmaxOptions options{.scale = draw_from({1.0, 0.125}),
                                     .max_bias = shape.rank() > 2 ? draw_from({0.0, 8.0}) : 0,
                                     .causal = draw(0, 2) == 1};
    assert_close(tk::softmax(in_any_layout<T>(x), in_any_layout<T>(mask), options).view(),
                 reference::softmax(x, mask, options));
    const Array y = rounded(reference::softmax(x), tk::dtype_of<T>);
    const Array dy = uniform<T>(shape, 3);
    assert_close(tk::softmax_back(in_any_layout<T>(dy), in_any_layout<T>(y), options.scale).view(),
                 reference::softmax_back(dy, y, options.scale));
  });
}

TYPED_TEST(OpProperty, LayerNormMatches) {
  for_any_type<float, f16>([]<class T>(T) {
    constexpr double eps = 0.5;
    const Shape shape = draw_rows();
    const Array x = uniform<T>(shape, 1);
    const Array dy = uniform<T>(shape, 2, -1, 2);
    const Array w = uniform<T>({shape.back()}, 3, 0.5, 1.5);
    const auto input = in_any_layout<T>(x);
    const auto weight = in_any_layout<T>(w);
    assert_close(tk::layer_norm(input, weight, weight, eps).view(),
                 reference::layer_norm(x, w, w, eps));
    const auto [dx, dweight, dbias] = tk::layer_norm_back(in_any_layout<T>(dy), input, weight, eps);
    assert_close(dx.view(), reference::layer_norm_back(reference::product(dy, w), x, eps));
    assert_close(dweight.view(),
                 reference::column_sums(reference::product(dy, reference::layer_norm(x, eps))));
    assert_close(dbias.view(), reference::column_sums(dy));
  });
}

TYPED_TEST(OpProperty, RopeMatchesUnderAnyOptions) {
  for_any_type<float, bf16>([]<class T>(T) {
    tk::RopeOptions options{.mode = static_cast<tk::RopeMode>(draw(0, 5)),
                            .dims = 2 * draw<int64_t>(1, 40),
                            .freq_base = draw_from({100.0, 1e4, 5e5}),
                            .freq_scale = draw_from({1.0, 0.25, 1.4}),
                            .ext_factor = draw_from({0.0, 1.0, 0.7}),
                            .attn_factor = draw_from({1.0, 1.4}),
                            .original_context = draw_from({0, 64, 8192}),
                            .sections = {draw(1, 9), draw(0, 9), draw(0, 9), draw(0, 9)}};
    const bool vision = options.mode == tk::RopeMode::vision;
    if (!vision) options.offset = 2 * draw<int64_t>(0, 4);
    const int64_t width = vision ? 2 * options.dims : options.offset + options.dims + draw(0, 6);
    const Array x = uniform<T>({draw(1, 4), draw(1, 20), draw(1, 5), width}, 1);
    const int64_t rows =
        options.mode >= tk::RopeMode::multi ? 4 : draw_from<int64_t>({1, x.shape[0]});
    const Array positions = uniform<int32_t>({rows, x.shape[1]}, 2, -100, 131072);
    const Array factors = uniform({options.dims}, 3, 0.5, 4);
    const tk::RopeTable table(in_any_layout<int32_t>(positions), width, options,
                              in_any_layout<float>(factors));
    const auto input = in_any_layout<T>(x);
    assert_close(tk::rope(input, table).view(), reference::rope(x, positions, options, 1, factors));
    assert_close(tk::rope_back(input, table).view(),
                 reference::rope(x, positions, options, -1, factors));
  });
}

TYPED_TEST(OpProperty, DropoutChoosesAlikeInAnyLayout) {
  for_any_type<float, bf16>([]<class T>(T) {
    const Array x = uniform<T>(draw_shape(0), 1, 1, 2);
    const tk::DropoutMask mask(x.shape, draw_from({0.1, 0.5}), tk::Rng(device(), draw(0U, 100U)));
    const auto target = in_any_layout<T>(Array(x.shape), guard_byte);
    target.assign(mask(in_any_layout<T>(x)));
    RC_ASSERT(download(target).values == download(mask(upload<T>(x))).values);
  });
}

TYPED_TEST(OpProperty, ListsAreSteppedAndMeasured) {
  for_any_type<float, bf16>([]<class T>(T) {
    std::vector<Array> values;
    std::vector<TestTensor<>> weights;
    std::vector<TestTensor<T>> gradients;
    double squares = 0;
    for (int left = draw(1, 5); left > 0; --left) {
      const Array& g = values.emplace_back(uniform<T>(draw_shape(0), values.size()));
      weights.push_back(in_any_layout<float>(Array(g.shape, 4), guard_byte));
      gradients.push_back(in_any_layout<T>(g));
      squares += dot(g, g);
    }
    assert_close(tk::global_norm(gradients).view(), single(std::sqrt(squares)));
    tk::sgd_step(weights, gradients, {.lr = 0.5, .weight_decay = 0.5});
    for (std::size_t i = 0; i < values.size(); ++i) {
      assert_close(weights[i].view(), each(values[i], [](double g) { return 3 - g / 2; }));
      expect_guards_intact(weights[i]);
    }
  });
}

}  // namespace ops_property_test
