#include "harness/runner.hpp"

namespace bench {
namespace {

auto queries(const auto& in) {
  return in.normal({in.shape[0], in.shape[1], in.shape[2], in.width()});
}

auto keys(const auto& in) { return in.normal({in.shape[0], in.shape[1], in.shape[3], in.width()}); }

[[maybe_unused]] const bool attention_defined = [] {
  define("attention", [](const auto& in) {
    return [q = queries(in), k = keys(in), v = keys(in)] {
      return tk::attention(q, k, v, {.causal = true});
    };
  });
  define("attention_and_back", [](const auto& in) {
    return [dy = queries(in), q = queries(in), k = keys(in), v = keys(in)] {
      const auto saved = tk::attention_forward(q, k, v, {.causal = true});
      return std::pair(saved, tk::attention_back(dy, q, k, v, saved, {.causal = true}));
    };
  });
  return true;
}();

}  // namespace
}  // namespace bench
