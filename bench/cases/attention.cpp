// Causal attention. A shape is {batch, tokens, heads, key heads, width}.

#include "harness/case.hpp"

namespace bench {
namespace {

/// Moves `arrays` like q and as many like k, and makes `products` over half of the scores.
Cost attention_cost(int arrays, int products) {
  return [=](const Case& c) {
    const Extents& s = c.shape;
    const auto head = static_cast<double>(s.at(0) * s.at(1) * s.at(4));
    return Work{arrays * head * (s[2] + s[3]) * tk::size_of(c.type), products * head * s[2] * s[1]};
  };
}

void add(tk::DType type, const std::vector<Extents>& shapes) {
  add_cases("attention", "attention", {type}, shapes, attention_cost(2, 2));
  add_cases("attention", "attention_and_back", {type}, shapes, attention_cost(6, 7));
}

[[maybe_unused]] const bool attention_added = [] {
  add(tk::DType::bf16, {{8, 1024, 9, 3, 64}, {1, 128, 9, 3, 64}, {2, 4096, 16, 4, 128}});
  add(tk::DType::f32, {{1, 1024, 9, 9, 64}});
  return true;
}();

}  // namespace
}  // namespace bench
