// Inputs that nobody has tuned for: each op on tiny, odd, strided and large operands, drawn from a
// seed.

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <random>
#include <string>
#include <string_view>

#include "harness/case.hpp"

namespace bench {
namespace {

struct Kind {
  double elements;  ///< About as many as the main operand has.
  View view;
};

constexpr std::array kinds{Kind{2e2, View::dense}, Kind{3e5, View::dense}, Kind{1e7, View::sliced},
                           Kind{1e7, View::transposed}, Kind{3e7, View::dense}};

/// Those that take any [rows, width].
constexpr auto matrix_ops = std::to_array<std::string_view>({"copy",
                                                             "sub",
                                                             "sub_row",
                                                             "sub_column",
                                                             "silu",
                                                             "silu_back",
                                                             "fused_map",
                                                             "dropout",
                                                             "sum",
                                                             "sum_rows",
                                                             "squared_error",
                                                             "count_equal",
                                                             "argmax",
                                                             "rms_norm",
                                                             "rms_norm_back",
                                                             "rms_norm_back_weight",
                                                             "layer_norm",
                                                             "layer_norm_back",
                                                             "softmax",
                                                             "softmax_back",
                                                             "log_softmax",
                                                             "cross_entropy",
                                                             "cross_entropy_and_back",
                                                             "repeat",
                                                             "repeat_back",
                                                             "concat",
                                                             "get_rows",
                                                             "get_rows_back"});

constexpr auto image_ops = std::to_array<std::string_view>(
    {"group_norm", "group_norm_back", "max_pool2d", "max_pool2d_and_back", "avg_pool2d",
     "avg_pool2d_back", "upsample_nearest", "upsample_nearest_back"});

class Draws {
 public:
  explicit Draws(std::uint64_t seed) : random_(seed) {}

  /// Each order of magnitude is as likely as any other.
  std::int64_t between(double low, double high) {
    return std::llround(low * std::pow(high / low, std::generate_canonical<double, 32>(random_)));
  }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return std::data(choices)[random_() % choices.size()];
  }

  /// The name of an image op in either memory order.
  std::string ordered(std::string_view op) {
    return std::string(op) + one_of({"", "_channels_last"});
  }

  /// `shape` with a first axis that brings it to about `elements`.
  Extents filled(double elements, Extents shape) {
    auto first = static_cast<double>(between(elements / 2, elements * 2));
    for (const std::int64_t extent : shape) first /= static_cast<double>(extent);
    shape.insert(shape.begin(), std::max<std::int64_t>(std::llround(first), 1));
    return shape;
  }

 private:
  std::mt19937_64 random_;
};

}  // namespace

std::vector<Case> sweep_cases(std::uint64_t seed) {
  Draws draw(seed);
  std::vector<Case> cases;
  for (const auto& [elements, view] : kinds) {
    const auto add = [&](std::string_view op, const Extents& shape) {
      using enum tk::DType;
      const tk::DType type = op == "count_equal" ? i32 : draw.one_of({f32, f16, bf16});
      for (const bool eager : {false, true}) {
        const std::string group = "sweep-" +
                                  std::string(view_names.at(static_cast<std::size_t>(view))) +
                                  (eager ? "-eager" : "-replayed");
        cases.push_back({group, std::string(op), type, shape, {}, view, eager});
      }
    };
    const double widest = std::min(elements / 4, 2e5);
    for (const std::string_view op : matrix_ops) {
      add(op, draw.filled(elements, {draw.between(2, widest)}));
    }
    for (const std::string_view op : {"rope", "rope_back"}) {
      Extents shape = draw.filled(elements, {draw.between(1, 40), 2 * draw.between(4, 128)});
      shape.insert(shape.begin(), 1);
      add(op, shape);
    }
    if (view != View::dense) continue;  // The rest draw operands of other shapes than the case's.
    add("adamw", draw.filled(elements, {}));
    const double side = std::sqrt(elements) / 4;
    for (const std::string_view op :
         {"matmul", "matmul_input_gradient", "matmul_weight_gradient"}) {
      add(op, {draw.between(side / 3, side * 3), draw.between(side / 3, side * 3),
               draw.between(side / 3, side * 3)});
    }
    for (const std::string_view op : {"attention", "attention_and_back"}) {
      const std::int64_t key_heads = draw.between(1, 4);
      add(op, {draw.between(1, 3), draw.between(side / 2, side), key_heads * draw.between(1, 4),
               key_heads, 8 * draw.between(2, 32)});
    }
    const auto even_side = [&] { return 2 * draw.between(1, std::max(side / 12, 1.0)); };
    for (const std::string_view op : image_ops) {
      add(draw.ordered(op),
          draw.filled(elements, {32 * draw.between(1, 8), even_side(), even_side()}));
    }
    for (const std::string_view op : {"conv2d", "conv2d_back", "conv2d_weight_back"}) {
      const std::int64_t pixels = even_side();
      Extents shape = draw.filled(elements / 8, {draw.between(3, 256), pixels, pixels});
      shape.back() = draw.between(3, 256);
      shape.insert(shape.end(), {draw.one_of({1, 3, 5}), draw.between(1, 2), 1});
      add(draw.ordered(op), shape);
    }
  }
  return cases;
}

}  // namespace bench
