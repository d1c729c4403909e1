// The three products of a linear layer. A shape is {tokens, inputs, outputs}, and the weight is
// stored as [outputs, inputs]. The weight's gradient is added to an f32 tensor.

#include "harness/case.hpp"

namespace bench {
namespace {

using enum tk::DType;

/// The weight, or its gradient, moves `weight_bytes` an element.
Work layer(const Case& c, std::int64_t weight_bytes) {
  const Extents& s = c.shape;
  const std::int64_t activations = s.at(0) * (s.at(1) + s.at(2)) * tk::size_of(c.type);
  return {static_cast<double>(activations + s[1] * s[2] * weight_bytes), 2.0 * c.count()};
}

void add(const std::string& group, const std::vector<tk::DType>& types,
         const std::vector<Extents>& shapes) {
  const Cost reads_weight = [](const Case& c) { return layer(c, tk::size_of(c.type)); };
  add_cases(group, "matmul", types, shapes, reads_weight);
  add_cases(group, "matmul_input_gradient", types, shapes, reads_weight);
  add_cases(group, "matmul_weight_gradient", types, shapes,
            [](const Case& c) { return layer(c, 2 * sizeof(float)); });
}

[[maybe_unused]] const bool matmul_added = [] {
  add("square", {f32, f16, bf16}, {{4096, 4096, 4096}});
  add("smollm2", {f16, bf16},
      {{8192, 576, 192},
       {8192, 576, 576},
       {8192, 576, 1536},
       {8192, 1536, 576},
       {8192, 576, 49152}});
  add("layers", {f32, bf16}, {{1, 576, 49152}, {128, 576, 1536}, {1024, 576, 1536}});
  add("fashion_mnist", {f32}, {{128, 784, 256}, {128, 256, 256}, {128, 256, 10}});
  return true;
}();

}  // namespace
}  // namespace bench
