#include "harness/runner.hpp"

namespace bench {
namespace {

[[maybe_unused]] const bool reduce_defined = [] {
  define("sum", [](const auto& in) { return [x = in.normal()] { return tk::sum(x); }; });
  define("sum_rows", [](const auto& in) { return [x = in.normal()] { return tk::sum(x, -1); }; });
  define("argmax", [](const auto& in) { return [x = in.normal()] { return tk::argmax(x); }; });
  define("squared_error", [](const auto& in) {
    return [a = in.normal(), b = in.normal()] { return tk::sum((a - b) * (a - b)); };
  });
  define_for<std::int32_t>("count_equal", [](const Case& c) {
    return [a = integers(c.shape, 10), b = integers(c.shape, 10)] { return tk::count_equal(a, b); };
  });
  return true;
}();

}  // namespace
}  // namespace bench
