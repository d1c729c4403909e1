// Runs as two ranks. tk-llama's tests add a GPU, checkpoints, signals and a rank that dies.

#include "tensorkit/mpi.hpp"

#include <algorithm>
#include <vector>

#include "support/backend.hpp"

namespace {
using namespace tensorkit::test;
using Var = tk::Var<float, TestDevice>;

/// Its buckets hold four values.
const tk::Mpi& ranks() {
  static const tk::Mpi mpi({.bucket_bytes = 16});
  return mpi;
}

float own(float first, float second) { return ranks().rank() == 0 ? first : second; }

TEST(Mpi, GathersInTheRanksOrder) {
  EXPECT_EQ(ranks().gather(own(3, 5)), (std::vector<float>{3, 5}));
  EXPECT_EQ(ranks().local_size(), 2);
  expect_error("bucket_bytes is 6", [] { tk::Mpi({.bucket_bytes = 6}); });
}

#ifdef CPU_COUNT
TEST(Mpi, RanksShareCoresOnlyWhereTheirSetsMeet) {
  EXPECT_EQ(ranks().core_sharers(), 2);
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  if (CPU_COUNT(&allowed) < 2) return;
  cpu_set_t half = allowed;
  for (int core = 0, seen = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed) && seen++ % 2 != ranks().rank()) CPU_CLR(core, &half);
  }
  ASSERT_EQ(sched_setaffinity(0, sizeof half, &half), 0);
  EXPECT_EQ(tk::Mpi().core_sharers(), 1);
  sched_setaffinity(0, sizeof allowed, &allowed);
}
#endif

TEST(Mpi, AllStartFromTheFirstRanksWeightsAndFollowTheMeanGradient) {
  std::vector<Var> weights;
  for (const int size : {1, 2, 0, 9, 1}) {
    weights.push_back(tk::param(upload(Array({size}, own(size, -7)))));
  }
  tk::Sgd optimizer(weights, {.lr = 1}, {.ranks = &ranks()});
  const auto step = [&] {
    optimizer.step([&] {
      for (const Var& w : weights) w.backward(upload(Array(w.shape(), own(1, 2) * w.size())));
    });
  };
  // The 13 gradients and the weight go as 1 + 2, 4, 4 and 1 + 1 + 1.
  EXPECT_EQ(std::ranges::count(work_of(step).launches, "all_reduce"), 4);
  tk::record(device(), step).run();
  for (const Var& w : weights) expect_equal(w.value(), Array(w.shape(), w.size() * (1 - 2 * 1.5)));
}

TEST(Mpi, GradientsThatAreWrittenAnewNeedNoZeroing) {
  const Var w = tk::param(tk::zeros(device(), {}));
  tk::Sgd optimizer({w}, {.lr = 1}, {.ranks = &ranks()});
  for (const float expected : {-2.0F, -4.0F, -6.0F}) {
    w.grad().assign(own(1, 3));
    optimizer.step();
    EXPECT_EQ(w.item(), expected);
  }
}

TEST(Mpi, GradientsAreWeighedByTheirTokens) {
  // With {0} and {1, 1, 1}, a mean of means would give no gradient.
  for (const int first_label : {0, tk::ignore_label}) {
    const Var bias = tk::param(tk::zeros(device(), {2}));
    tk::Sgd optimizer({bias}, {.lr = 1}, {.ranks = &ranks()});
    const std::vector labels =
        ranks().rank() == 0 ? std::vector{first_label} : std::vector{1, 1, 1};
    const auto tokens = labels.size() - std::ranges::count(labels, tk::ignore_label);
    optimizer.step([&] {
      optimizer.backward_cross_entropy(bias.broadcast_to({labels.size(), 2}),
                                       tk::tensor(device(), labels), tokens);
    });
    expect_close(bias.value(), first_label == 0 ? list({-0.25, 0.25}) : list({-0.5, 0.5}));
  }
}

TEST(Mpi, AnEpochWeighsAllRanksSamplesAlike) {
  // The samples' gradients are {1} and {5, 5, 5}.
  const tk::Tensor samples = tk::zeros(device(), {ranks().rank() == 0 ? 1 : 3});
  for (const tk::LossKind kind : {tk::LossKind::mean, tk::LossKind::sum}) {
    const bool sums = kind == tk::LossKind::sum;
    const Var w = tk::param(tk::zeros(device(), {}));
    tk::Sgd optimizer({w}, {.lr = 1}, {.ranks = &ranks()});
    const auto model = [&](const auto&, const auto&) -> Var { return w * own(1, sums ? 15 : 5); };
    tk::epoch(tk::Dataset(samples, samples), optimizer, model, {.loss = kind});
    EXPECT_EQ(w.item(), sums ? -16 : -4);
  }
}

TEST(Mpi, OneRanksOverflowSkipsTheStepAndHalvesTheScaleOnAll) {
  const Var w = tk::param(tk::zeros(device(), {}));
  tk::Sgd optimizer({w}, {.lr = 1},
                    {.loss_scaling = {.enabled = true, .initial = 8}, .ranks = &ranks()});
  const auto step = [&](float gradient) {
    optimizer.step([&] { optimizer.backward(w * gradient); });
    return optimizer.report();
  };
  const tk::StepReport overflow = step(own(1, 1e38F));
  EXPECT_TRUE(overflow.skipped);
  EXPECT_EQ(overflow.loss_scale, 4);
  EXPECT_EQ(w.item(), 0);
  EXPECT_EQ(step(own(1, 3)).gradient_norm, 2);
  EXPECT_EQ(w.item(), -2);
}

}  // namespace
