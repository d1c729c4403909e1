#include "harness/runner.hpp"

namespace bench {
namespace {

Call chain(const Case& c) {
  return [first = normal<float>(c.shape), one = tk::ones(device(), c.shape)] {
    Tensor<float> x = first;
    for (int i = 0; i < chain_length; ++i) x = x * one;
    return x;
  };
}

[[maybe_unused]] const bool overhead_defined = [] {
  implement("replayed_chain", [](const Case& c) -> Timer {
    return [timer = replay({chain(c)})] { return timer() / chain_length; };
  });
  implement("eager_chain", [](const Case& c) -> Timer {
    return [call = chain(c)] {
      const double seconds = host_seconds([&] {
        call();
        device().sync();
      });
      return seconds / chain_length;
    };
  });
  return true;
}();

}  // namespace
}  // namespace bench
