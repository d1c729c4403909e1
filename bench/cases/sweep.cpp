// Inputs that nobody has tuned for: each op on tiny, odd, strided and large operands, drawn from a
// seed. Convolution and images have their shapes in their own files.

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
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

class Draws {
 public:
  explicit Draws(std::uint64_t seed) : random_(seed) {}

  /// Each order of magnitude is as likely as any other.
  std::int64_t between(double low, double high) {
    return std::llround(low * std::pow(high / low, std::generate_canonical<double, 32>(random_)));
  }

  tk::DType type() {
    return std::array{tk::DType::f32, tk::DType::f16, tk::DType::bf16}[random_() % 3];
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
      const tk::DType type = draw.type();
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
  }
  return cases;
}

}  // namespace bench
