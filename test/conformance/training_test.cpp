#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "support/backend.hpp"

namespace training_test {
using namespace tensorkit::test;
using Var = tk::Var<float, TestDevice>;
TENSORKIT_TEST_SUITE(Training);

constexpr tk::AdamWOptions no_decay{.lr = 0.1, .weight_decay = 0};

Var one_weight(float value = 1) { return tk::param(tk::full(device(), {1}, value)); }

/// One step in which `w` has this gradient.
void step_with(auto& optimizer, const Var& w, float gradient) {
  optimizer.step([&] { optimizer.backward(tk::sum(w * gradient)); });
}

Array state_of(const tk::AdamW& optimizer, std::string_view name) {
  const std::vector state = optimizer.state();
  return download(std::ranges::find(state, name, &tk::StateTensor::name)->view);
}

TYPED_TEST(Training, AdamWMatchesTheBareStep) {
  const Array start = uniform({5000}, 1);
  const Var w = tk::param(upload(start));
  tk::AdamW optimizer(std::vector{w, one_weight()}, {.lr = 0.01});
  const tk::Tensor bare = upload(start);
  const tk::Tensor m = tk::zeros(device(), {5000});
  const tk::Tensor v = tk::zeros(device(), {5000});
  for (int step = 1; step <= 3; ++step) {
    const tk::Tensor g = upload(uniform({5000}, 10 + step));
    optimizer.zero_grad();
    w.backward(g);
    optimizer.step();
    tk::adamw_step(bare, g, m, v, {.lr = 0.01}, step);
  }
  expect_close(w.value(), download(bare));
}

TYPED_TEST(Training, SmallUpdatesOfHalfWeightsAddUp) {
  const tk::Var w = tk::param(tk::ones<bf16>(device(), {3}));
  tk::AdamW optimizer({w}, {.lr = 1e-3, .weight_decay = 0});
  const tk::Graph step =
      tk::record(device(), [&] { optimizer.step([&] { tk::sum(w).backward(); }); });
  for (int i = 0; i < 100; ++i) step.run();
  expect_close(w.master(), Array({3}, 0.9), {.of_largest = 1e-5});
  expect_equal(w.value(), Array({3}, rounded(0.9, DType::bf16)));

  w.value().slice(0, 0, 1).assign(4);  // What the user writes is not lost.
  tk::footprint([&] { optimizer.step(); });
  optimizer.step();
  expect_close(w.master(), list({3.999, 0.899, 0.899}), {.of_largest = 1e-5});
}

TYPED_TEST(Training, GroupsHaveRatesOfTheirOwnThatStayLive) {
  const Var a = one_weight();
  const Var b = one_weight();
  tk::Sgd optimizer({a}, {.lr = 0.5});
  const std::size_t second = optimizer.add({b}, {.lr = 0.25, .weight_decay = 1});
  expect_error("in group 0 already", [&] { optimizer.add({a}, {}); });
  const tk::Graph step = tk::record(device(), [&] {
    optimizer.zero_grad();
    tk::sum(a + b).backward();
    optimizer.step();
  });
  const auto expect_after_step = [&](float in_a, float in_b) {
    step.run();
    EXPECT_EQ(a.item(), in_a);
    EXPECT_EQ(b.item(), in_b);
  };
  expect_after_step(0.5, 0.5);
  optimizer.set_lr_factor(2);
  expect_after_step(-0.5, -0.25);
  optimizer.set_lr(second, 0);
  expect_after_step(-1.5, -0.25);
}

TYPED_TEST(Training, ClippingSpansTypesAndDevices) {
  const Var a = one_weight(0);
  const tk::Var b = tk::param(tk::zeros(tk::Cpu{1}, {1}));
  const tk::Var c = tk::param(tk::zeros<bf16>(device(), {1}));
  tk::Sgd optimizer({a, b, c}, {.lr = 1}, {.max_norm = 6.5});
  tk::record(device(), [&] {
    optimizer.step(
        [&] { tk::sum(a * 3 + b.to(device()) * 4 + tk::cast<float>(c) * 12).backward(); });
  }).run();
  EXPECT_FLOAT_EQ(optimizer.report().gradient_norm, 13);
  expect_close(a.value(), list({-1.5}));
  expect_close(b.value(), list({-2}));
  expect_close(c.master(), list({-6}));
}

TYPED_TEST(Training, TheLossAndItsGradientInOnePass) {
  const Var logits = tk::param(tk::zeros(device(), {2, 2}));
  tk::Sgd optimizer({logits}, {}, {.loss_scaling = {.enabled = true, .initial = 4}});
  const tk::Tensor labels = tk::tensor(device(), {1, tk::ignore_label});
  EXPECT_NEAR(optimizer.backward_cross_entropy(logits, labels, 3).item(), std::log(2), 1e-6);
  expect_close(logits.grad().reshape({4}), list({6, -6, 0, 0}));
}

TYPED_TEST(Training, ATiedWeightHasOneState) {
  const Var w = one_weight();
  tk::AdamW optimizer({w, w}, no_decay);
  (tk::sum(w * 3) - tk::sum(w.to(tk::Cpu{1})).to(device())).backward();
  optimizer.step();
  expect_close(state_of(optimizer, "parameter.0.m"), list({0.2}));
  expect_close(state_of(optimizer, "parameter.0.v"), list({0.004}));
  expect_close(w.value(), list({0.9}));
}

TYPED_TEST(Training, AccumulationWeighsEachLossByItsTokens) {
  const Var bias = tk::param(tk::zeros(device(), {2}));
  tk::Sgd optimizer({bias}, {.lr = 1});
  optimizer.step([&] {
    for (const auto& labels :
         {tk::tensor(device(), {0, -100, -100}), tk::tensor(device(), {1, 1, 1})}) {
      const auto outcome = tk::classification(bias.broadcast_to({3, 2}), labels);
      optimizer.backward(outcome.loss, outcome.count);
    }
  });
  expect_close(bias.value(), list({-0.25, 0.25}));
}

TYPED_TEST(Training, AGradientThatIsNotFiniteSkipsTheStep) {
  const Var w = one_weight();
  tk::AdamW optimizer({w}, no_decay);
  for (const double bad : {inf, not_a_number}) {
    step_with(optimizer, w, static_cast<float>(bad));
    EXPECT_TRUE(optimizer.report().skipped);
    EXPECT_EQ(w.item(), 1);
  }
  step_with(optimizer, w, 1);
  EXPECT_FALSE(optimizer.report().skipped);
  EXPECT_EQ(optimizer.report().skipped_steps, 2);
  expect_close(w.value(), list({0.9}));  // As a first step.
}

TYPED_TEST(Training, TheLossScaleKeepsF16GradientsAndAdapts) {
  const tk::Var w = tk::param(tk::zeros<f16>(device(), {1}));
  tk::Sgd optimizer({w}, {.lr = 0x1p30},
                    {.loss_scaling = {.enabled = true, .initial = 0x1p20, .growth_interval = 2}});
  const auto step = [&](double gradient) {
    optimizer.step([&] { optimizer.backward(tk::sum(w) * gradient); });
    return optimizer.report();
  };
  EXPECT_EQ(step(0x1p-30).gradient_norm, 0x1p-30);  // Far below f16's smallest value.
  EXPECT_EQ(w.master().item(), -1);
  EXPECT_EQ(step(0x1p-30).loss_scale, 0x1p21);
  const tk::StepReport overflow = step(1);
  EXPECT_TRUE(overflow.skipped);
  EXPECT_EQ(overflow.loss_scale, 0x1p20);
  EXPECT_EQ(w.master().item(), -2);
}

TYPED_TEST(Training, ItsStateResumesARun) {
  const Var first = one_weight();
  tk::AdamW before({first}, no_decay);
  for (const double expected : {0.9, 0.8}) {
    step_with(before, first, 1);
    expect_close(first.value(), list({expected}));
  }
  const Var second = one_weight(7);
  tk::AdamW after({second}, no_decay);
  const std::vector saved = before.state();
  for (std::size_t i = 0; const tk::StateTensor& target : after.state()) {
    tk::detail::transfer("copy", tk::detail::Bytes(saved[i++].view),
                         tk::detail::Bytes(target.view));
  }
  for (const double expected : {0.773801, 0.784298}) {
    step_with(after, second, -1);
    expect_close(second.value(), list({expected}));
  }
}

TYPED_TEST(Training, AReplayedStepGivesTheBitsOfAnEagerOne) {
  const auto train = [](bool replays) {
    const tk::Tensor x = upload(uniform({16, 12}, 1));
    const tk::Tensor labels = upload<std::int32_t>(uniform<std::int32_t>({16}, 2, 0, 12));
    const Var w = tk::param(upload(uniform({12, 12}, 3)));
    const Var unused = one_weight();
    tk::AdamW optimizer({w, unused}, {.lr = 0.05}, {.max_norm = 0.5});
    const auto step = [&] {
      optimizer.step(
          [&] { tk::cross_entropy(tk::matmul(tk::matmul(x, w), w), labels).backward(); });
    };
    const tk::Graph graph = replays ? tk::record(device(), step) : tk::Graph();
    for (int i = 0; i < 4; ++i) replays ? graph.run() : step();
    EXPECT_EQ(unused.grad().item(), 0);
    return download(w.value());
  };
  expect_equal(train(true), train(false));
}

TYPED_TEST(Training, RefusesWhatIsNotAWholeParameter) {
  const Var w = tk::param(tk::zeros(device(), {4}));
  expect_error("no parameters", [] { tk::AdamW(tk::Parameters{}); });
  expect_error("not made by param", [&] { tk::AdamW({tk::sum(w)}); });
  expect_error("only part", [&] { tk::AdamW({w.slice(0, 0, 2)}); });
  expect_error("lr is -1", [&] { tk::AdamW({w}, {.lr = -1}); });
}

}  // namespace training_test
