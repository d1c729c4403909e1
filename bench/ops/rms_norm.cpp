#include "harness/runner.hpp"

namespace bench {
namespace {

[[maybe_unused]] const bool rms_norm_defined = [] {
  define("rms_norm",
         [](const auto& in) { return [x = in.normal()] { return tk::rms_norm(x, norm_eps); }; });
  define("rms_norm_back", [](const auto& in) {
    return [dy = in.normal(), x = in.normal()] { return tk::rms_norm_back(dy, x, norm_eps); };
  });
  define("rms_norm_back_weight", [](const auto& in) {
    return [dy = in.normal(), x = in.normal(), weight = in.normal({in.width()})] {
      return tk::rms_norm_back(dy, x, weight, norm_eps);
    };
  });
  return true;
}();

}  // namespace
}  // namespace bench
