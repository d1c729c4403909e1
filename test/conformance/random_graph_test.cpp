#include <cstdint>
#include <random>
#include <vector>

#include "support/backend.hpp"

namespace random_graph_test {
using namespace tensorkit::test;
TENSORKIT_TEST_SUITE(RandomGraphs);

constexpr int side = 24;

/// A seeded sequence of ops over a changing set of square tensors, with views and writes in place.
/// The tensors that it makes are all dropped; it leaves its results in `state`.
void random_step(std::uint64_t seed, const std::vector<TestTensor<>>& state) {
  std::mt19937_64 engine(seed);
  const auto below = [&engine](std::size_t bound) { return engine() % bound; };
  std::vector<TestTensor<>> live = state;
  const auto any = [&] {
    const TestTensor<> chosen = live[below(live.size())];
    return below(4) == 0 ? chosen.transpose(0, 1) : chosen;
  };
  const auto half = [&](const TestTensor<>& t, int axis) {
    const std::size_t begin = below(side / 2 + 1);
    return t.slice(axis, begin, begin + side / 2);
  };
  for (int op = 0; op < 60; ++op) {
    const TestTensor<> a = any();
    const TestTensor<> b = any();
    switch (below(9)) {
      case 0:
        live.emplace_back(tk::tanh(a - b));
        break;
      case 1:
        live.emplace_back(tk::tanh(a - tk::sum(b, 0)));
        break;
      case 2:
        live.push_back(tk::rms_norm(a, 1e-3));
        break;
      case 3:
        live.push_back(tk::rms_norm(tk::matmul(a, b), 1e-3));
        break;
      case 4:
        a.assign(tk::tanh(a - b));
        break;
      case 5: {
        const TestTensor<> source = half(b, 0);
        half(a, 0).assign(source);
        break;
      }
      case 6:
        live.push_back(a.clone());
        break;
      default:
        if (live.size() > state.size()) {
          live.erase(live.end() - 1 -
                     static_cast<std::ptrdiff_t>(below(live.size() - state.size())));
        }
    }
  }
  for (const TestTensor<>& result : state) result.assign(tk::tanh(result - any()));
}

TYPED_TEST(RandomGraphs, ReplayGivesTheBitsOfEagerRunning) {
  for (std::uint64_t seed = 0; seed < 25; ++seed) {
    TENSORKIT_TRACE("seed ", seed);
    const auto new_state = [seed] {
      return std::vector{upload(uniform({side, side}, seed)), upload(uniform({side, side}, ~seed))};
    };
    const std::vector eager = new_state();
    random_step(seed, eager);
    random_step(seed, eager);
    for (const bool reuse : {true, false}) {
      const std::vector state = new_state();
      const tk::Graph graph =
          tk::record(device(), [&] { random_step(seed, state); }, {.reuse = reuse});
      graph.run();
      graph.run();
      for (std::size_t i = 0; i < state.size(); ++i) expect_equal(state[i], download(eager[i]));
      if (reuse) {
        EXPECT_LE(graph.plan().bytes * 10, graph.plan().live_bytes * 11);
      }
    }
  }
}

}  // namespace random_graph_test
