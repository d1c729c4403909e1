#include "harness/runner.hpp"

namespace bench {
namespace {

[[maybe_unused]] const bool map_defined = [] {
  define("sub", [](const auto& in) {
    return [a = in.normal(), b = in.normal()] { return tk::eval(a - b); };
  });
  define("sub_row", [](const auto& in) {
    return [a = in.normal(), b = in.normal({in.width()})] { return tk::eval(a - b); };
  });
  define("sub_column", [](const auto& in) {
    return [a = in.normal(), b = in.normal({in.rows(), 1})] { return tk::eval(a - b); };
  });
  define("copy", [](const auto& in) { return [x = in.normal()] { return x.clone(); }; });
  define("silu",
         [](const auto& in) { return [x = in.normal()] { return tk::eval(tk::silu(x)); }; });
  define("silu_back", [](const auto& in) {
    return [dy = in.normal(), x = in.normal()] { return tk::eval(tk::silu_back(dy, x)); };
  });
  define("fused_map", [](const auto& in) {
    return [a = in.normal(), b = in.normal(), c = in.normal(), d = in.normal()] {
      return tk::eval(a * b + tk::silu(c) * d - 0.5F * a);
    };
  });
  define("dropout", [](const auto& in) {
    return [x = in.normal(), rng = tk::Rng(device(), 1)] { return tk::dropout(x, 0.1, rng); };
  });
  return true;
}();

}  // namespace
}  // namespace bench
