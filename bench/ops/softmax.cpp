#include "harness/runner.hpp"

namespace bench {
namespace {

[[maybe_unused]] const bool softmax_defined = [] {
  define("softmax", [](const auto& in) { return [x = in.normal()] { return tk::softmax(x); }; });
  define("softmax_back", [](const auto& in) {
    return [dy = in.normal(), y = in.normal()] { return tk::softmax_back(dy, y); };
  });
  define("log_softmax",
         [](const auto& in) { return [x = in.normal()] { return tk::log_softmax(x); }; });
  return true;
}();

}  // namespace
}  // namespace bench
