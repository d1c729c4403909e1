#include "harness/runner.hpp"

namespace bench {
namespace {

[[maybe_unused]] const bool layer_norm_defined = [] {
  define("layer_norm", [](const auto& in) {
    return [x = in.normal(), weight = in.normal({in.width()}), bias = in.normal({in.width()})] {
      return tk::layer_norm(x, weight, bias, norm_eps);
    };
  });
  define("layer_norm_back", [](const auto& in) {
    return [dy = in.normal(), x = in.normal(), weight = in.normal({in.width()})] {
      return tk::layer_norm_back(dy, x, weight, norm_eps);
    };
  });
  return true;
}();

}  // namespace
}  // namespace bench
