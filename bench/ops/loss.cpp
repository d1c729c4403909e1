#include "harness/runner.hpp"

namespace bench {
namespace {

[[maybe_unused]] const bool loss_defined = [] {
  define("cross_entropy", [](const auto& in) {
    return [logits = in.normal(), labels = integers({in.rows()}, in.width())] {
      return tk::cross_entropy(logits, labels);
    };
  });
  define("cross_entropy_and_back", [](const auto& in) {
    return [logits = in.normal(), labels = integers({in.rows()}, in.width())] {
      return tk::cross_entropy_in_place(logits, labels);
    };
  });
  return true;
}();

}  // namespace
}  // namespace bench
