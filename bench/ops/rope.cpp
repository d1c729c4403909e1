#include "harness/runner.hpp"

namespace bench {
namespace {

[[maybe_unused]] const bool rope_defined = [] {
  // Each call computes its table of angles.
  define("rope", [](const auto& in) {
    return [x = in.normal(), positions = permutation(in.shape.at(1))] {
      return tk::rope(x, positions);
    };
  });
  define("rope_back", [](const auto& in) {
    return [dy = in.normal(), positions = permutation(in.shape.at(1))] {
      return tk::rope_back(dy, positions);
    };
  });
  return true;
}();

}  // namespace
}  // namespace bench
