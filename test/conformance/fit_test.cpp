#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <vector>

#include "support/backend.hpp"

namespace fit_test {
using namespace tensorkit::test;
using Var = tk::Var<float, TestDevice>;
using Data = tk::Dataset<float, float, TestDevice>;
using Model = std::function<Var(const TestTensor<>&, const TestTensor<>&)>;
TENSORKIT_TEST_SUITE(Fit);

/// With these, a step moves each weight by exactly 1.
constexpr tk::AdamWOptions unit_steps{.lr = 1, .beta1 = 0, .beta2 = 0, .eps = 0, .weight_decay = 0};

/// y = x + w with w = 3, on x = 0...5, and labels 10 x.
struct Offset {
  explicit Offset(std::int64_t shard = 1)
      : data(tk::arange(device(), 6), tk::eval(tk::arange(device(), 6) * 10), {.shard = shard}) {}

  Data data;
  Var w = tk::param(tk::full(device(), {}, 3));
  Model sum = [this](const auto& x, const auto&) { return tk::sum(x + w); };
  Model mean = [this](const auto& x, const auto&) { return tk::mean(x + w); };
};

tk::BatchOptions summed(std::int64_t size = 1, std::int64_t accumulate = 1) {
  return {.size = size, .accumulate = accumulate, .loss = tk::LossKind::sum};
}

TYPED_TEST(Fit, APassSeesEachSampleOnceWithItsLabel) {
  const std::vector<float> in_order{0, 1, 2, 3, 4, 5};
  for (const int shard : {1, 2, 3, 6}) {
    for (int size = 1; size <= 6; ++size) {
      TENSORKIT_TRACE("shard ", shard, ", batch ", size);
      Offset task(shard);
      std::vector<float> seen;
      const Model note = [&](const TestTensor<>& x, const TestTensor<>& y) {
        expect_equal(y, download(x * 10));
        for (const float sample : x.to_vector()) seen.push_back(sample);
        return task.sum(x, y);
      };
      EXPECT_EQ(tk::evaluate(task.data, note, summed(size)).samples, 6);
      EXPECT_EQ(std::exchange(seen, {}), in_order);
      task.data.shuffle();
      tk::evaluate(task.data, note, summed(size));
      EXPECT_TRUE(std::ranges::is_permutation(seen, in_order));
      for (int at = 0; at < 6; ++at) EXPECT_EQ(static_cast<int>(seen[at]) % shard, at % shard);
    }
  }
}

TYPED_TEST(Fit, ShufflingAPrefixLeavesTheRest) {
  const tk::Tensor x = tk::arange(device(), 100);
  Data data(x, x);
  data.shuffle(90);
  EXPECT_NE(data.batch(0, 90).samples.to_vector(), x.slice(0, 0, 90).to_vector());
  EXPECT_EQ(data.batch(90, 100).samples.to_vector(), x.slice(0, 90, 100).to_vector());
}

TYPED_TEST(Fit, GradientsAccumulateUntilAStep) {
  const Offset task;
  for (int k = 1; k <= 6; ++k) {
    const auto batch = task.data.batch(k - 1, k);
    task.sum(batch.samples, batch.labels).backward();
    EXPECT_EQ(task.w.grad().item(), k);
  }
}

TYPED_TEST(Fit, EvaluationReportsTheLossAndChangesNothing) {
  const Offset task;
  const tk::Metrics none = tk::evaluate(task.data, task.sum, summed(), 6);
  EXPECT_EQ(none.samples, 0);
  EXPECT_EQ(none.loss, 0);
  EXPECT_TRUE(std::isnan(none.loss_uncertainty) && std::isnan(none.accuracy) &&
              std::isnan(none.accuracy_uncertainty));
  const tk::Metrics all = tk::evaluate(task.data, task.sum, summed());
  EXPECT_EQ(all.loss, 33);
  EXPECT_DOUBLE_EQ(all.loss_uncertainty, std::sqrt(3.5));
  EXPECT_TRUE(std::isnan(all.accuracy));
  EXPECT_EQ(task.w.item(), 3);
  EXPECT_EQ(task.w.grad().item(), 0);
}

TYPED_TEST(Fit, OnePassOfEitherOptimizer) {
  const auto check = [](auto make_optimizer) {
    for (const bool shuffled : {false, true}) {
      Offset task;
      auto optimizer = make_optimizer(task.w);
      if (shuffled) task.data.shuffle();
      const tk::Metrics metrics = tk::epoch(task.data, optimizer, task.sum, summed()).training;
      EXPECT_NEAR(task.w.item(), -3, 1e-5);
      EXPECT_NEAR(metrics.loss, 18, 1e-4);
      EXPECT_EQ(metrics.loss_uncertainty < 1e-5, !shuffled);

      const Offset manual;
      auto by_hand = make_optimizer(manual.w);
      for (int k = 0; k < 6; ++k) {
        by_hand.zero_grad();
        manual.sum(manual.data.batch(k, k + 1).samples, {}).backward();
        by_hand.step();
      }
      EXPECT_EQ(manual.w.item(), task.w.item());
    }
  };
  check([](const Var& w) { return tk::AdamW({w}, unit_steps); });
  check([](const Var& w) { return tk::Sgd({w}, {.lr = 1}); });
}

TYPED_TEST(Fit, OneEpochOfFitIsAShuffleAndAnEpoch) {
  const auto trained = [](auto run) {
    Offset task;
    tk::AdamW optimizer({task.w});
    run(task.data, optimizer,
        Model([&](const auto& x, const auto& y) { return task.sum(x, y) * tk::sum(y); }));
    return task.w.item();
  };
  const float by_epoch = trained([](Data& data, auto& optimizer, const Model& model) {
    data.shuffle();
    tk::epoch(data, optimizer, model, summed());
  });
  EXPECT_LT(by_epoch, 3);
  EXPECT_EQ(by_epoch, trained([](Data& data, auto& optimizer, const Model& model) {
              tk::fit(data, optimizer, model, {.batch = summed()});
            }));
}

TYPED_TEST(Fit, ASplitTrainsOnTheFrontAndEvaluatesTheRest) {
  const Offset task;
  tk::AdamW optimizer({task.w}, unit_steps);
  for (int e = 1; e <= 4; ++e) {
    const auto [training, validation] = tk::epoch(task.data, optimizer, task.sum, summed(), 4);
    EXPECT_NEAR(task.w.item(), 3 - 4 * e, 1e-5);
    EXPECT_NEAR(training.loss, 28 - 16 * e, 1e-4);
    EXPECT_NEAR(training.loss_uncertainty, 0, 1e-5);
    EXPECT_NEAR(validation.loss, 15 - 8 * e, 1e-4);
    EXPECT_NEAR(validation.loss_uncertainty, std::sqrt(0.5), 1e-5);
  }
}

TYPED_TEST(Fit, AccumulationMakesOneStepOfSeveralBatches) {
  for (const int size : {1, 2, 4}) {  // With 4, the last batch is short.
    for (const double divisor : {1, 6}) {
      TENSORKIT_TRACE("batch ", size, ", divisor ", divisor);
      const Offset task;
      tk::AdamW optimizer({task.w}, unit_steps);
      tk::BatchOptions options = summed(size, (6 + size - 1) / size);
      if (divisor != 1) options.loss = tk::LossKind::mean;
      options.on_batch = [&](std::int64_t k) {
        EXPECT_NEAR(task.w.grad().item(), static_cast<double>(k) / divisor, 1e-6);
      };
      for (int e = 1; e <= 3; ++e) {
        const auto metrics =
            tk::epoch(task.data, optimizer, divisor == 1 ? task.sum : task.mean, options);
        EXPECT_NEAR(task.w.item(), 3 - e, 1e-5);
        EXPECT_NEAR(metrics.training.loss, (39 - 6 * e) / divisor, 1e-4);
      }
    }
  }
}

TYPED_TEST(Fit, FindsALine) {
  const tk::Tensor x = tk::eval(tk::arange(device(), 201) - 100);
  Data data(x, tk::eval(x * 1.2 + 3.4 + tk::randn(device(), {201}, 1) * 0.1));
  const Var slope = tk::param(tk::full(device(), {}, 1));
  const Var intercept = tk::param(tk::full(device(), {}, 3));
  tk::AdamW optimizer({slope, intercept}, {.lr = 0.1, .weight_decay = 0});
  const Model squared_error = [&](const auto& in, const auto& out) {
    const Var error = in * slope + intercept - out;
    return tk::mean(error * error);
  };
  const auto history =
      tk::fit(data, optimizer, squared_error, {.epochs = 100, .batch = {.size = 201}});
  EXPECT_EQ(history.size(), 100U);
  EXPECT_NEAR(slope.item(), 1.2, 0.01);
  EXPECT_NEAR(intercept.item(), 3.4, 0.01);
}

TYPED_TEST(Fit, ClassifiesWithAValidationSetAndASchedule) {
  const tk::Tensor x = upload(uniform({100, 2}, 1));
  const tk::Tensor labels = tk::argmax(x);
  tk::Dataset data(x, labels);
  const Var w = tk::param(tk::zeros(device(), {2, 2}));
  tk::Sgd optimizer({w}, {.lr = 4});
  const auto model = [&](const auto& in, const auto& classes) {
    return tk::classification(tk::matmul(in, w), classes);
  };
  int reports = 0;
  const auto [training, validation] =
      tk::fit(data, optimizer, model,
              {.epochs = 3,
               .batch = {.size = 16, .accumulate = 2},
               .validation = 0.25,
               .schedule = {.warmup = 1, .decay = tk::Decay::cosine},
               .on_epoch = [&](const auto&) { ++reports; }})
          .back();
  EXPECT_EQ(reports, 3);
  EXPECT_EQ(training.samples, 75);
  EXPECT_EQ(validation.samples, 25);
  EXPECT_GE(validation.accuracy, 0.9);
  const double p = training.accuracy;
  EXPECT_DOUBLE_EQ(training.accuracy_uncertainty, std::sqrt(p * (1 - p) / 74));
}

TYPED_TEST(Fit, SchedulesWarmUpAndDecay) {
  const tk::Schedule linear{.warmup = 2, .steps = 6, .decay = tk::Decay::linear};
  for (int step = 0; const double expected : {0.5, 1.0, 1.0, 0.75, 0.5, 0.25, 0.0, 0.0}) {
    EXPECT_DOUBLE_EQ(linear.factor(++step), expected);
  }
  EXPECT_DOUBLE_EQ((tk::Schedule{.steps = 4, .decay = tk::Decay::cosine, .floor = 0.2}.factor(3)),
                   0.6);
  EXPECT_EQ(tk::Schedule{}.factor(1000), 1);
}

TYPED_TEST(Fit, RefusesBadArguments) {
  const tk::Tensor x = tk::arange(device(), 6);
  expect_error({"[6]", "[5]"}, [&] { Data(x, x.slice(0, 0, 5)); });
  expect_error("a shard of 4", [&] { Data(x, x, {.shard = 4}); });
  const Offset task;
  expect_error("batch size 0", [&] { tk::evaluate(task.data, task.sum, {.size = 0}); });
  expect_error("[7, 6)", [&] { tk::evaluate(task.data, task.sum, {}, 7); });
}

}  // namespace fit_test
