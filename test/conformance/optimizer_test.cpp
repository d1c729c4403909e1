#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "support/backend.hpp"
#include "support/sizes.hpp"

namespace optimizer_test {

using namespace tensorkit::test;
using std::int64_t;

TENSORKIT_TEST_SUITE(Sgd);
TENSORKIT_TEST_SUITE(GlobalNorm);

constexpr tk::SgdOptions options{.lr = 0.1, .weight_decay = 0.3};

Array stepped(const Array& w, const Array& g) {
  return each(w, g, [](double weight, double slope) {
    return weight * (1 - options.lr * options.weight_decay) - options.lr * slope;
  });
}

/// Values in tensors of every kind of view and many lengths, an empty one among them.
template <class T>
struct Model {
  explicit Model(std::uint64_t seed) {
    for (const ViewKind kind : view_kinds) add(uniform<T>({5, 12}, ++seed), kind);
    for (const int64_t length : edge_lengths) add(uniform<T>({length}, ++seed), ViewKind::fresh);
    add(uniform<T>({many}, ++seed), ViewKind::offset_3);
    add(Array({0, 3}), ViewKind::fresh);
    add(single(0.5), ViewKind::fresh);
  }

  void add(const Array& next, ViewKind kind) {
    values.push_back(next);
    tensors.push_back(guarded<T>(next, kind));
  }

  std::vector<Array> values;
  std::vector<TestTensor<T>> tensors;
};

template <class G>
void expect_steps() {
  const Model<float> w(0);
  const Model<G> g(100);
  tk::sgd_step(w.tensors, g.tensors, options);
  for (std::size_t i = 0; i < w.values.size(); ++i) {
    TENSORKIT_TRACE(tk::dtype_of<G>, " entry ", i);
    expect_close(w.tensors[i], stepped(w.values[i], g.values[i]));
    expect_guards_intact(w.tensors[i]);
  }
}

TYPED_TEST(Sgd, StepsAListOfAnyViews) {
  expect_steps<float>();
  expect_steps<f16>();
  expect_steps<bf16>();
}

TYPED_TEST(Sgd, AContiguousListIsOneLaunch) {
  const std::vector w{upload(Array({3})), upload(Array({70, 9}))};
  const std::vector g{upload(Array({3})), upload(Array({70, 9}))};
  EXPECT_EQ(work_of([&] { tk::sgd_step(w, g, options); }).launches.size(), 1U);
}

TYPED_TEST(Sgd, AGradientThatOverlapsTheWeightIsReadFirst) {
  const TestTensor<> w = upload({{2, 2}, {1, 2, 3, 4}});
  tk::sgd_step(w, w.transpose(0, 1), {.lr = 1});
  expect_equal(w, {{2, 2}, {0, -1, 1, 0}});
}

TYPED_TEST(Sgd, SmallBf16UpdatesAddUp) {
  const TestTensor<> w = upload(list({1}));
  const TestTensor<bf16> g = upload<bf16>(list({1}));
  for (int step = 0; step < 100; ++step) tk::sgd_step(w, g, {.lr = 1e-3});
  expect_close(w, list({0.9}), {.of_largest = 1e-5});
}

TYPED_TEST(Sgd, ARateOnTheDeviceStaysLiveInAReplay) {
  const std::vector w{upload(list({8})), upload(list({4, 2}))};
  const std::vector g{upload(list({1})), upload(list({2, -2}))};
  const TestTensor<> lr = upload(single(1));
  auto graph = tk::record(device(), [&] { tk::sgd_step(w, g, {}, lr); });
  graph.run();
  lr.copy_from({0.25F});
  graph.run();
  expect_equal(w[0], list({6.75}));
  expect_equal(w[1], list({1.5, 4.5}));
}

TYPED_TEST(Sgd, FaultsNameTheCauseAndChangeNothing) {
  using List = std::vector<TestTensor<>>;
  const TestTensor<> w = upload(list({1, 2}));
  const TestTensor<> g = upload(list({1, 1}));
  const TestTensor<> three = upload(Array({3}));
  expect_error({"sgd_step", "lr is -1"}, [&] { tk::sgd_step(w, g, {.lr = -1}); });
  expect_error({"sgd_step", "weight_decay"}, [&] { tk::sgd_step(w, g, {.weight_decay = inf}); });
  expect_error({"sgd_step", "lr has shape [2]"}, [&] { tk::sgd_step(w, g, {}, g); });
  expect_error({"sgd_step", "[3]", "[2]"}, [&] { tk::sgd_step(List{w, three}, List{g, g}, {}); });
  expect_error({"sgd_step", "lengths"}, [&] { tk::sgd_step(List{w}, List{g, g}, {}); });
  expect_error({"sgd_step", "tied weight"}, [&] { tk::sgd_step(List{w, w}, List{g, g}, {}); });
  expect_error({"sgd_step", "repeats elements"},
               [&] { tk::sgd_step(w.slice(0, 0, 1).broadcast_to({2}), g, {}); });
  expect_equal(w, list({1, 2}));
}

template <class T>
void expect_norm() {
  const Model<T> model(0);
  double squares = 0;
  for (const Array& values : model.values) squares += dot(values, values);
  const GuardedAllocations guards;
  expect_close(tk::global_norm(model.tensors), single(std::sqrt(squares)));
}

TYPED_TEST(GlobalNorm, CoversAListOfAnyViews) {
  expect_norm<float>();
  expect_norm<f16>();
  expect_norm<bf16>();
}

TYPED_TEST(GlobalNorm, CoversMoreTensorsThanOneLaunchHolds) {
  const std::vector many_times(2500, upload(list({3, 4})));
  expect_close(tk::global_norm(many_times), single(250));
}

TYPED_TEST(GlobalNorm, SquaresOfF16DoNotOverflow) {
  expect_close(tk::global_norm({upload<f16>(list({30000, 40000}))}), single(50000));
}

TYPED_TEST(GlobalNorm, ShowsAValueThatIsNotFinite) {
  const TestTensor<> fine = upload(Array({100}, 1));
  expect_equal(tk::global_norm({fine, upload(list({1, -inf}))}), single(inf));
  expect_equal(tk::global_norm({upload(list({not_a_number})), fine}), single(not_a_number));
}

TYPED_TEST(GlobalNorm, NoElementsGiveZeroButNoTensorsAreAnError) {
  expect_equal(tk::global_norm({upload(Array({0}))}), single(0));
  expect_error({"global_norm", "empty"}, [] { tk::global_norm(std::vector<TestTensor<>>{}); });
}

}  // namespace optimizer_test
