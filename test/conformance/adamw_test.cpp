#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "support/backend.hpp"
#include "support/sizes.hpp"

namespace adamw_test {

using namespace tensorkit::test;
using std::int64_t;
using Tensors = std::vector<TestTensor<>>;

TENSORKIT_TEST_SUITE(AdamWStep);

/// Each is far enough from its default to show in one step.
constexpr tk::AdamWOptions options{
    .lr = 0.1, .beta1 = 0.8, .beta2 = 0.95, .eps = 0.01, .weight_decay = 0.3};

/// One parameter's values on the host.
struct State {
  State(const Shape& shape, std::uint64_t seed, DType gradient_type)
      : w(uniform(shape, seed, 2, 3)),
        g(uniform(gradient_type, shape, seed + 1, 0.1, 1)),
        m(uniform(shape, seed + 2, 0.1, 1)),
        v(uniform(shape, seed + 3, 0.1, 1)) {}

  void step(int t) {
    for (int64_t i = 0; i < w.size(); ++i) {
      m[i] = options.beta1 * m[i] + (1 - options.beta1) * g[i];
      v[i] = options.beta2 * v[i] + (1 - options.beta2) * g[i] * g[i];
      const double mean = m[i] / (1 - std::pow(options.beta1, t));
      const double variance = v[i] / (1 - std::pow(options.beta2, t));
      w[i] -=
          options.lr * (options.weight_decay * w[i] + mean / (std::sqrt(variance) + options.eps));
    }
  }

  Array w, g, m, v;
};

/// Parameters on the device, and the same on the host.
template <class G = float>
struct Model {
  void add(const Shape& shape, ViewKind kind = ViewKind::fresh, ViewKind g_kind = ViewKind::fresh) {
    const State& state = states.emplace_back(shape, states.size() * 4, tk::dtype_of<G>);
    w.push_back(guarded(state.w, kind));
    m.push_back(guarded(state.m, kind));
    v.push_back(guarded(state.v, kind));
    g.push_back(upload<G>(state.g, g_kind));
  }

  /// Takes step `t` on the host, and compares.
  void expect_stepped(int t) {
    for (std::size_t i = 0; i < states.size() && !::testing::Test::HasFailure(); ++i) {
      TENSORKIT_TRACE("step ", t, ", entry ", i, ", strides ", w[i].strides());
      states[i].step(t);
      expect_close(w[i], states[i].w);
      expect_close(m[i], states[i].m);
      expect_close(v[i], states[i].v);
      for (const Tensors* updated : {&w, &m, &v}) expect_guards_intact((*updated)[i]);
    }
  }

  /// Returns the number of launches.
  std::size_t check_step(int t) {
    const Work work = work_of([&] { tk::adamw_step(w, g, m, v, options, t); });
    expect_stepped(t);
    return work.launches.size();
  }

  std::vector<State> states;
  Tensors w, m, v;
  std::vector<TestTensor<G>> g;
};

TYPED_TEST(AdamWStep, OneTensorInEveryView) {
  for (const ViewKind kind : view_kinds) {
    Model model;
    model.add({33, 70}, kind, kind);
    for (const int t : {1, 2, 1000}) {
      tk::adamw_step(model.w[0], model.g[0], model.m[0], model.v[0], options, t);
      model.expect_stepped(t);
    }
  }
}

TYPED_TEST(AdamWStep, AListOfEveryLengthIsOneLaunch) {
  Model model;
  model.add({});
  model.add({3, 0});
  for (const int64_t length : edge_lengths) model.add({length});
  EXPECT_EQ(model.check_step(1), 1U);
  EXPECT_EQ(model.check_step(2), 1U);
}

template <class G>
void check_list_of_views() {
  Model<G> model;
  for (const ViewKind kind : view_kinds) {
    model.add({3, 1400}, kind);
    model.add({3, 1400}, ViewKind::fresh, kind);
  }
  model.check_step(3);
}

TYPED_TEST(AdamWStep, AListMayHoldEveryView) { check_list_of_views<float>(); }
TYPED_TEST(AdamWStep, GradientsMayBeHalves) { check_list_of_views<bf16>(); }

TYPED_TEST(AdamWStep, ALongListTakesFewLaunches) {
  Model model;
  for (std::size_t i = 0; i < tk::detail::max_list_entries + 3; ++i) model.add({i % 7 + 1});
  EXPECT_EQ(model.check_step(1), 2U);
}

TYPED_TEST(AdamWStep, AnEmptyListDoesNothing) { EXPECT_EQ(Model().check_step(1), 0U); }

TYPED_TEST(AdamWStep, RateAndStepMayLiveOnTheDevice) {
  tk::AdamWOptions without_rate = options;
  without_rate.lr = 0;
  for (const int entries : {1, 3}) {
    Model model;
    for (int i = 0; i < entries; ++i) model.add({5000 + i});
    for (const int t : {1, 2, 100000}) {
      tk::adamw_step(model.w, model.g, model.m, model.v, without_rate, upload(single(options.lr)),
                     upload<std::int32_t>(single(t)));
      model.expect_stepped(t);
    }
  }
}

/// One weight of 1, with no history.
struct Single {
  TestTensor<> w = upload(single(1));
  TestTensor<> m = upload(single(0));
  TestTensor<> v = upload(single(0));
};

TYPED_TEST(AdamWStep, KnownTrajectory) {
  const Single p;
  const Array expected = list({0.9, 0.8, 0.773801, 0.784298});
  for (int t = 1; t <= 4; ++t) {
    tk::adamw_step(p.w, upload(single(t <= 2 ? 1 : -1)), p.m, p.v, {.lr = 0.1, .weight_decay = 0},
                   t);
    EXPECT_NEAR(p.w.item(), expected[t - 1], 1e-6);
  }
}

TYPED_TEST(AdamWStep, BetasMayBeZero) {
  const Single p;
  tk::adamw_step(p.w, upload(single(-3)), p.m, p.v,
                 {.beta1 = 0, .beta2 = 0, .eps = 0, .weight_decay = 0}, upload(single(1)),
                 upload<std::int32_t>(single(1)));
  expect_close(p.w, single(2));
}

TYPED_TEST(AdamWStep, SmallUpdatesFromHalfGradientsAddUp) {
  const Single p;
  const auto g = upload<bf16>(single(1));
  for (int t = 1; t <= 100; ++t) tk::adamw_step(p.w, g, p.m, p.v, {.weight_decay = 0}, t);
  EXPECT_NEAR(p.w.item(), 0.9, 1e-5);
}

TYPED_TEST(AdamWStep, TheGradientMayBeAnExpressionOrOverlapTheWeights) {
  Model model;
  model.add({40, 40});
  State& state = model.states[0];
  state.g = download(model.w[0].transpose(0, 1));
  tk::adamw_step(model.w[0], model.w[0].transpose(0, 1), model.m[0], model.v[0], options, 1);
  model.expect_stepped(1);
  state.g = each(state.w, [](double w) { return w + 1; });
  tk::adamw_step(model.w[0], model.w[0] + 1, model.m[0], model.v[0], options, 2);
  model.expect_stepped(2);
}

TYPED_TEST(AdamWStep, ErrorsChangeNothing) {
  Model p;
  p.add({2, 3}, ViewKind::transposed);
  p.add({4});
  const auto step = [&](const Tensors& w, const Tensors& g, const tk::AdamWOptions& chosen, int t) {
    return [=, &p] { tk::adamw_step(w, g, p.m, p.v, chosen, t); };
  };
  expect_error({"adamw_step", "step is 0"}, step(p.w, p.g, {}, 0));
  expect_error({"adamw_step", "lr is -1"}, step(p.w, p.g, {.lr = -1}, 1));
  expect_error({"adamw_step", "beta is 1"}, step(p.w, p.g, {.beta2 = 1}, 1));
  expect_error({"adamw_step", "different lengths"}, step(p.w, {p.g[0]}, {}, 1));
  expect_error({"adamw_step", "[4]", "[2, 3]"}, step(p.w, {p.g[0], p.g[0]}, {}, 1));
  expect_error({"adamw_step", "shares memory"}, step({p.w[0], p.m[1]}, p.g, {}, 1));
  expect_error({"adamw_step", "repeats elements"},
               step({p.w[0], upload(single(1)).broadcast_to({4})}, p.g, {}, 1));
  p.check_step(1);
}

}  // namespace adamw_test
