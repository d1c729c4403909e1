#include <algorithm>
#include <cstdint>
#include <functional>
#include <tuple>
#include <vector>

#include "support/backend.hpp"
#include "support/small_stack.hpp"

namespace autograd_test {
using namespace tensorkit::test;
using Var = tk::Var<float, TestDevice>;
using Vars = std::vector<Var>;
using Function = std::function<Var(const Vars&)>;
TENSORKIT_TEST_SUITE(Autograd);

/// Compares each input's gradient with a central difference along a random direction. The inputs
/// lie in [low, high).
void expect_gradients(const std::vector<Shape>& shapes, const Function& fn, double low = -1,
                      double high = 1, Caller caller = Caller::current()) {
  Vars inputs;
  for (const Shape& shape : shapes)
    inputs.push_back(tk::param(upload(uniform(shape, inputs.size(), low, high))));
  const Var y = fn(inputs);
  const Array dy = uniform(y.shape(), 99);
  y.backward(upload(dy));

  const tk::NoGradients no_gradients;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Array centre = download(inputs[i].value());
    const Array gradient = download(inputs[i].grad());
    const Array direction = uniform(centre.shape, 50 + i);
    const auto along = [&](const Array& distance) {
      Vars moved = inputs;
      moved[i] = Var(
          upload(each(centre, direction, [&](double x, double d) { return x + d * distance[0]; })));
      return dot(download(fn(moved).value()), dy);
    };
    const double expected = numeric_gradient(along, single(0), 0x1p-8)[0];
    const double actual = dot(gradient, direction);
    const double size = std::sqrt(dot(gradient, gradient));
    if (size == 0 || !(std::abs(actual - expected) <= 2e-3 * size)) {
      report(caller, tk::detail::text("input ", i, " has slope ", actual, ", not ", expected));
    }
  }
}

Var tracked(std::initializer_list<float> values) { return tk::param(tk::tensor(device(), values)); }

TYPED_TEST(Autograd, ElementwiseFunctions) {
  const std::vector<Shape> two{{3, 5}, {5}};
  expect_gradients(two, [](const Vars& v) { return tk::silu(v[0]) * v[1] - v[0] / (v[1] + 3); });
  expect_gradients(
      two, [](const Vars& v) { return tk::gelu(v[0]) + tk::tanh(-v[1]) * tk::expm1(v[0]); });
  expect_gradients(two,
                   [](const Vars& v) { return tk::sin(v[0]) * tk::cos(v[1]) + tk::exp(v[0]); });
  expect_gradients(
      two,
      [](const Vars& v) {
        return tk::log(v[0]) * tk::sqrt(v[1]) + tk::log1p(v[1]) * tk::rsqrt(v[0]);
      },
      0.5, 2);
  expect_gradients(two, [](const Vars& v) { return tk::pow(v[0], v[1]); }, 0.5, 2);
}

TYPED_TEST(Autograd, KinksHavePyTorchsSlopes) {
  const auto slopes = [](auto fn) {
    const Var x = tracked({-2, 0, 3});
    tk::sum(fn(x)).backward();
    return download(x.grad());
  };
  expect_equal(slopes([](const Var& x) { return tk::relu(x); }), list({0, 0, 1}));
  expect_equal(slopes([](const Var& x) { return tk::abs(x) + tk::floor(x); }), list({-1, 0, 1}));
  expect_equal(slopes([](const Var& x) { return tk::max(x, 0) + 4 * tk::min(0, x); }),
               list({4, 2.5, 1}));
  expect_equal(slopes([](const Var& x) { return tk::where(x > 0, x * 2, tk::detach(x) * x); }),
               list({-2, 0, 2}));
  expect_close(slopes([](const Var& x) { return tk::pow(x, 2) + tk::pow(x, 0); }),
               list({-4, 0, 6}));
  const Var ties = tracked({5, 1, 5, 1});
  (tk::amax(ties) + tk::amin(ties, 0) * 4).backward();
  expect_equal(ties.grad(), list({0.5, 2, 0.5, 2}));
}

TYPED_TEST(Autograd, Reductions) {
  expect_gradients({{3, 4, 5}}, [](const Vars& v) { return tk::sum(v[0], 1) * tk::mean(v[0]); });
  expect_gradients({{3, 4}}, [](const Vars& v) { return tk::mean(v[0], -2) * tk::sum(v[0]); });
}

TYPED_TEST(Autograd, Views) {
  const auto pair = [](const Var& a, const Var& b) { return Var(tk::silu(a) * b); };
  // Bands that tile a value, slices that overlap, and slices that leave a gap.
  for (const auto& [first, second] : {std::pair{0, 4}, {1, 3}, {0, 0}}) {
    expect_gradients({{3, 8}}, [&](const Vars& v) {
      const Var h = pair(v[0], v[0]);
      return pair(h.slice(1, first, first + 4).reshape({3, 2, 2}),
                  h.slice(1, second, second + 4).reshape({3, 2, 2}));
    });
  }
  expect_gradients({{4, 6}, {1, 3}}, [&](const Vars& v) {
    const Var h = pair(v[0], v[0]).transpose(0, 1);
    return pair(h.reshape({8, 3}), v[1].broadcast_to({8, 3})).clone();
  });
  // A gradient that two values share, one of which is then added to.
  expect_gradients({{4, 4}}, [&](const Vars& v) {
    const Var a = pair(v[0], v[0]);
    const Var b = pair(a, v[0]);
    const Var c = pair(b.transpose(0, 1), a.slice(0, 1, 2));
    return Var(Var(a + b) + c);
  });
}

TYPED_TEST(Autograd, RowOps) {
  const Shape x{2, 3, 8};
  const Shape row{8};
  const tk::Tensor mask = upload(uniform({3, 8}, 5));
  const tk::Tensor labels = tk::tensor(device(), {1, 7, -100, 0, 3, 3}, {2, 3});
  expect_gradients({x}, [](const Vars& v) { return tk::rms_norm(v[0], 1e-5); });
  expect_gradients({x, row}, [](const Vars& v) { return tk::rms_norm(v[0], v[1], 1e-5); });
  expect_gradients({x}, [](const Vars& v) { return tk::layer_norm(v[0], 1e-5); });
  expect_gradients({x, row, row},
                   [](const Vars& v) { return tk::layer_norm(v[0], v[1], v[2], 1e-5); });
  expect_gradients({x}, [](const Vars& v) { return tk::softmax(v[0]); });
  expect_gradients(
      {x}, [&](const Vars& v) { return tk::softmax(v[0], mask, {.scale = 2, .causal = true}); });
  expect_gradients({x}, [](const Vars& v) { return tk::log_softmax(v[0]); });
  expect_gradients({x}, [&](const Vars& v) { return tk::cross_entropy(v[0], labels); });
  expect_gradients({{3, 8}}, [&](const Vars& v) { return tk::cross_entropy(v[0], mask); });
}

TYPED_TEST(Autograd, IndexOps) {
  const tk::Tensor rows = tk::tensor(device(), {2, 0, 2, 1}, {2, 2});
  const tk::Tensor positions = tk::tensor(device(), {3, 900});
  expect_gradients({{4, 5}}, [&](const Vars& v) { return tk::get_rows(v[0], rows); });
  expect_gradients({{2, 3, 5}}, [&](const Vars& v) { return tk::get_rows(v[0], rows, 1); });
  expect_gradients({{2, 3}}, [](const Vars& v) { return tk::repeat(v[0], {2, 4, 6}); });
  expect_gradients({{4, 6}}, [](const Vars& v) { return tk::repeat_back(v[0], {2, 3}); });
  expect_gradients({{2, 3}, {2, 1}}, [](const Vars& v) {
    return tk::concat(tk::concat({v[0], v[1], v[0]}, 1), v[1], -1);
  });
  expect_gradients({{1, 2, 3, 8}},
                   [&](const Vars& v) { return tk::rope(v[0], positions, {.dims = 4}); });
  expect_gradients({{50}},
                   [](const Vars& v) { return tk::dropout(v[0], 0.5, tk::Rng(device(), 1)); });
  expect_gradients({{5}}, [](const Vars& v) { return v[0].to(tk::Cpu{1}).to(device()); });
}

TYPED_TEST(Autograd, Matmul) {
  const Function product = [](const Vars& v) { return tk::matmul(v[0], v[1]); };
  for (const std::vector<Shape>& shapes : std::vector<std::vector<Shape>>{{{3, 4}, {4, 5}},
                                                                          {{2, 3, 4}, {4, 5}},
                                                                          {{3, 4}, {2, 4, 5}},
                                                                          {{2, 1, 3, 4}, {3, 4, 5}},
                                                                          {{4}, {2, 4, 5}},
                                                                          {{2, 3, 4}, {4}},
                                                                          {{4}, {4}}}) {
    TENSORKIT_TRACE(shapes[0], " by ", shapes[1]);
    expect_gradients(shapes, product);
  }
  expect_gradients({{3, 4}, {4, 4}, {4}}, [](const Vars& v) {  // A tied weight, and lazy factors.
    const Var h = tk::matmul(tk::rms_norm(v[0], v[2], 1e-5), v[1].transpose(0, 1), v[2]);
    return tk::matmul(tk::silu(h) * h, v[1]);
  });
}

TYPED_TEST(Autograd, AttentionOnSlicesOfOneProjection) {
  const tk::RopeTable table(tk::arange<std::int32_t>(device(), 5), 8);
  expect_gradients({{2, 5, 32}}, [&](const Vars& v) {
    const Var qkv = Var(tk::silu(v[0]) * v[0]).reshape({2, 5, 4, 8});
    return tk::attention(tk::rope(qkv.slice(2, 0, 2), table), tk::rope(qkv.slice(2, 2, 3), table),
                         qkv.slice(2, 3, 4), {.causal = true});
  });
  for (const int width : {8, 6}) {  // The kernels write a width of 6 through a padded copy.
    const tk::RopeTable angles(tk::arange<std::int32_t>(device(), 5), width);
    expect_gradients({{2, 5, 4, width}}, [&](const Vars& v) {
      const Var qkv = tk::rope(v[0], angles, 3);
      return tk::attention(qkv.slice(2, 0, 2), qkv.slice(2, 2, 3), qkv.slice(2, 3, 4));
    });
  }
  expect_gradients({{1, 5, 2, 8}}, [&](const Vars& v) {
    const Var x = tk::rope(v[0], table);
    return tk::attention(x, x, x);
  });
}

TYPED_TEST(Autograd, ANormBesideAResidualConnection) {
  expect_gradients({{3, 4}, {4}}, [](const Vars& v) {
    const Var x = tk::silu(v[0]) * v[1];
    const Var y = x + tk::rms_norm(x, v[1], 1e-5);
    return y + tk::rms_norm(y.reshape({1, 3, 4}), v[1], 1e-5);
  });
}

TYPED_TEST(Autograd, OnlyLargeFactorsAreMadeAgain) {
  const Var w = tk::param(tk::ones(device(), {512, 1}));
  for (const int rows : {511, 512}) {
    const Var x = tk::param(tk::full<float>(device(), {rows, 512}, 3));
    const Var y = tk::rms_norm(x, 0);
    const Var loss = tk::sum(tk::matmul(y, w)) + tk::sum(tk::matmul(tk::abs(x), w));
    const std::vector launches = work_of([&] { loss.backward(); }).launches;
    EXPECT_EQ(std::ranges::count(launches, "rms_norm"), rows == 512 ? 1 : 0);
    EXPECT_EQ(std::ranges::count(launches, "abs"), rows == 512 ? 2 : 1);
  }
  expect_close(w.grad(), Array({512, 1}, 4 * (511 + 512)));
}

TYPED_TEST(Autograd, AnExpressionsBackwardPassIsOneLaunch) {
  const Var a = tracked({1, 2});
  const Var b = tracked({3, 4});
  tk::Sgd optimizer({a, b});
  const Var y = tk::silu(a) * b;
  const tk::Tensor dy = tk::ones(device(), {2});
  optimizer.compute_gradients(
      [&] { EXPECT_EQ(work_of([&] { y.backward(dy); }).launches.size(), 1U); });
  expect_close(b.grad(), download(tk::silu(a.value())));
}

TYPED_TEST(Autograd, ALongExpressionIsCut) {
  const Var x = tracked({1, 2});
  const auto four = x * x + x * x;
  tk::sum(four + four + four).backward();
  expect_equal(x.grad(), list({12, 24}));
}

TYPED_TEST(Autograd, GradientsAccumulate) {
  const Var weight = tracked({1, 1});
  const tk::Tensor x = tk::ones(device(), {2});
  tk::rms_norm(x, weight, 0).backward(tk::tensor(device(), {1.0F, 2.0F}));
  tk::rms_norm(x, weight, 0).backward(tk::tensor(device(), {3.0F, 4.0F}));
  expect_close(weight.grad(), list({4, 6}));
}

TYPED_TEST(Autograd, HalfWeightsGetUnroundedGradients) {
  const tk::Var w = tk::param(tk::ones<bf16>(device(), {8, 8}));
  tk::sum(tk::matmul(tk::ones<bf16>(device(), {1001, 8}), w)).backward();
  expect_equal(w.grad(), Array({8, 8}, 1001));
}

TYPED_TEST(Autograd, FrozenWeightsCostNothing) {
  const Var x = tk::param(tk::ones(device(), {1, 300}));
  const Var frozen(tk::ones(device(), {300, 300}));
  EXPECT_LT(work_of([&] { tk::sum(tk::matmul(x, frozen)).backward(); }).bytes, 300U * 300U);
  expect_equal(x.grad(), Array({1, 300}, 300));
  EXPECT_FALSE(tk::matmul(frozen, frozen).requires_grad());
  expect_error("not made by param", [&] { frozen.grad(); });
}

TYPED_TEST(Autograd, OverwritingASavedTensorIsAnError) {
  const Var w = tracked({1, 2});
  const tk::Tensor x = tk::ones(device(), {2});
  const tk::Graph graph = tk::record(device(), [&] { x += 1; });
  for (const std::function<void()>& overwrite : std::vector<std::function<void()>>{
           [&] { x += 1; }, [&] { x.copy_from({5, 6}); }, [&] { graph.run(); }}) {
    const Var needs_x = tk::sum(w * x);
    const Var recomputed = tk::recompute([&](const Var& v) { return tk::sum(v * x); }, w);
    const Var does_not = tk::sum(w + x);
    overwrite();
    expect_error({"multiply", "overwritten"}, [&] { needs_x.backward(); });
    expect_error({"recompute", "overwritten"}, [&] { recomputed.backward(); });
    does_not.backward();
  }
  expect_equal(w.grad(), list({3, 3}));
}

TYPED_TEST(Autograd, RecomputeNoticesAnyChangedInputAndWorksUnderNoGradients) {
  const Var w = tracked({1, 2});
  const auto block = [&] { return tk::recompute([](const Var& v) { return tk::sum(v); }, w); };
  const Var stale = block();
  w.value() += 1;
  expect_error({"recompute", "overwritten"}, [&] { stale.backward(); });
  const Var loss = block();
  const tk::NoGradients no_gradients;
  loss.backward();
  expect_equal(w.grad(), list({1, 1}));
}

TYPED_TEST(Autograd, SharedMemoryDoesNotChangeGradients) {
  const Var w = tk::param(tk::arange(device(), 4).slice(0, 2, 4));
  expect_equal(w.master(), list({2, 3}));
  w.grad().assign(1);
  Var y = w * 2;
  y += w;
  y.backward(w.grad());
  expect_equal(w.grad(), list({4, 4}));

  const Var normed = tk::rms_norm(tracked({1, 1}), 0);
  normed.value() *= 2;
  tk::matmul(normed, w).backward();
  expect_close(w.grad(), list({6, 6}));
}

TYPED_TEST(Autograd, APassThatThrowsLeavesNoTermBehind) {
  const Var w = tracked({1});
  const Var h = w * 2;
  const auto same = [](const auto& x) { return x; };
  const Var bad =
      tk::custom_op(same, [](const auto& dy, const auto&) { return dy.reshape({2}); }, h);
  expect_error("reshape", [&] { Var(bad + Var(h * 2)).backward(); });
  h.backward();
  expect_equal(w.grad(), list({2}));
  expect_equal((h * 2).reshape({1, 1}).value(), Array({1, 1}, 4));
}

TYPED_TEST(Autograd, MisuseIsNamed) {
  const Var w = tracked({1, 2});
  const Var loss = tk::sum(w);
  loss.backward();
  expect_error("used up the tape", [&] { loss.backward(); });
  expect_error("shape [2] is not one value", [&] { w.backward(); });
  const tk::NoGradients no_gradients;
  expect_error("NoGradients", [&] { tk::sum(w).backward(); });
}

TYPED_TEST(Autograd, CustomOps) {
  expect_gradients({{3}, {3}}, [](const Vars& v) {
    return tk::custom_op(
        [](const auto& a, const auto& b) { return a * b; },
        [](const auto& dy, const auto& a, const auto& b) { return std::tuple(dy * b, dy * a); },
        v[0], v[1]);
  });
  const Var x = tracked({0.25, 1.75});
  const Var rounded = tk::custom_op([](const auto& v) { return tk::round(v); },
                                    [](const auto& dy, const auto&) { return dy; }, x);
  tk::sum(rounded).backward();
  expect_equal(rounded.value(), list({0, 2}));
  expect_equal(x.grad(), list({1, 1}));
}

TYPED_TEST(Autograd, RecomputeGivesTheSameBitsInLessMemory) {
  const auto run = [](bool recomputes) {
    const Var w = tk::param(upload(uniform({32, 32}, 1, -0.3, 0.3)));
    const tk::Tensor x = upload(uniform({64, 32}, 2));
    const tk::Rng rng(device(), 3);
    const tk::Graph graph = tk::record(device(), [&] {
      const Var gate = tk::silu(w) * w;  // Used inside, but made outside.
      const std::function<Var(const Var&)> layer = [&](const Var& h) {
        return tk::matmul(tk::dropout(tk::matmul(h, w), 0.25, rng), gate);
      };
      const auto maybe = [recomputes](const std::function<Var(const Var&)>& fn, const Var& h) {
        return recomputes ? tk::recompute(fn, h) : fn(h);
      };
      const std::function<Var(const Var&)> block = [&](const Var& h) {
        return layer(maybe(layer, layer(h)));
      };
      Var h(x);
      for (int i = 0; i < 4; ++i) h = maybe(block, h);
      tk::sum(h).backward();
    });
    graph.run();
    return std::pair(download(w.grad()), graph.plan().bytes);
  };
  const auto [stored, stored_bytes] = run(false);
  const auto [recomputed, recomputed_bytes] = run(true);
  EXPECT_GT(dot(stored, stored), 0);
  expect_equal(recomputed, stored);
  EXPECT_LT(recomputed_bytes * 2, stored_bytes);
}

TYPED_TEST(Autograd, ALongTapeNeedsLittleStack) {
  // Vars of no elements make the tape and launch nothing.
  const Var x = tk::param(tk::zeros(device(), {0}));
  on_small_stack([&] {
    for (const bool runs_backward : {false, true}) {
      Var y = x;
      for (int i = 0; i < 100'000; ++i) y = y + y;
      if (runs_backward) y.backward(x.value());
      EXPECT_TRUE(y.requires_grad());
    }
  });
}

}  // namespace autograd_test
