#include <cstdint>
#include <vector>

#include "support/backend.hpp"
#include "support/small_stack.hpp"

namespace graph_test {
using namespace tensorkit::test;
using Floats = std::vector<float>;
TENSORKIT_TEST_SUITE(Record);

/// Eight temporaries of `x`'s size, all live at once.
template <tk::Device D>
void crowded_step(const tk::Tensor<float, D>& x, const tk::Tensor<float, D>& out) {
  std::vector<tk::Tensor<float, D>> kept{x + 1};
  for (int i = 1; i < 8; ++i) kept.emplace_back(kept.back() * 1.5F);
  tk::Tensor total = kept.back();
  for (const auto& term : kept) total = total + term;
  out.assign(total);
}

TYPED_TEST(Record, RunsNothingUntilRunAndOrdersDependentLaunches) {
  const tk::Tensor x = tk::zeros(device(), {5000});
  int calls = 0;
  const tk::Graph graph = tk::record(device(), [&] {
    ++calls;
    for (int i = 0; i < 3; ++i) x += 1;
  });
  EXPECT_EQ(graph.launch_count(), 3U);
  for (const double expected : {0, 3, 6}) {
    expect_equal(x, Array({5000}, expected));
    graph.run();
  }
  EXPECT_EQ(calls, 1);
}

TYPED_TEST(Record, CountsTheSameEveryTime) {
  const tk::Tensor a = tk::arange<std::int32_t>(device(), 100'000);
  const tk::Tensor b = tk::eval(a & ~1);
  TestTensor<std::int64_t> first;
  TestTensor<std::int64_t> second;
  const tk::Graph graph = tk::record(device(), [&] {
    first = tk::count_equal(a, b);
    second = tk::count_equal(a, b);
  });
  for (int run = 0; run < 2; ++run) {
    graph.run();
    EXPECT_EQ(first.item(), 50'000);
    EXPECT_EQ(second.item(), 50'000);
  }
}

TYPED_TEST(Record, OutputsPlacedOnInputsAreRight) {
  for (const bool reuse : {true, false}) {
    const tk::Tensor dx = tk::zeros(device(), {2});
    const tk::Tensor dz = tk::zeros(device(), {2});
    const auto row = [](float a, float b) { return tk::tensor(device(), {a, b}); };
    const auto step = [&] {
      dx.assign(tk::rms_norm_back(row(1, 0), row(3, 4), 0));
      dz.assign(tk::softmax_back(row(1, 0), row(0.25F, 0.75F)));
    };
    const tk::Graph graph = tk::record(device(), step, {.reuse = reuse});
    graph.run();
    graph.run();
    expect_close(dx, list({0.18101933, -0.13576450}));
    expect_equal(dz, list({0.1875, -0.1875}));
    EXPECT_EQ(std::ranges::count(graph.plan().buffers, true, &tk::PlannedBuffer::in_place),
              reuse ? 2 : 0);
  }
}

TYPED_TEST(Record, DoesNotOverwriteAnInputThatIsReadThroughAnotherView) {
  const Array values = uniform({40, 40}, 1);
  const tk::Tensor x = upload(values);
  const tk::Tensor out = tk::zeros(device(), {40, 40});
  const auto step = [&] {
    const tk::Tensor t = x + 1;
    out.assign(tk::eval(t + t.transpose(0, 1)));
  };
  step();
  const Array eager = download(out);
  out.assign(0);
  tk::record(device(), step).run();
  expect_equal(out, eager);
}

TYPED_TEST(Record, TensorsStayLiveAndHostValuesAreFrozen) {
  const tk::Tensor x = tk::tensor(device(), {1.0F, 2.0F});
  const tk::Tensor gain = tk::full(device(), {}, 2);
  float bias = 10;
  Floats constants{100, 200};
  TestTensor<> y;
  const tk::Graph graph =
      tk::record(device(), [&] { y = x * gain + bias + tk::tensor(device(), constants); });
  bias = 0;
  constants = {0, 0};
  graph.run();
  const auto first = y.read_async();
  x.copy_from({3, 4});
  gain.copy_from({-1});
  graph.run();
  EXPECT_EQ(y.to_vector(), (Floats{107, 206}));
  EXPECT_EQ(first.get(), (Floats{112, 214}));
}

TYPED_TEST(Record, RandomStreamsAdvanceAsTheyDoEagerly) {
  const tk::Rng eager(device(), 7);
  const tk::Rng replayed(device(), 7);
  TestTensor<> drawn;
  const tk::Graph graph = tk::record(device(), [&] { drawn = tk::rand(replayed, {100}); });
  for (int run = 0; run < 3; ++run) {
    graph.run();
    EXPECT_EQ(drawn.to_vector(), tk::rand(eager, {100}).to_vector());
  }
}

TYPED_TEST(Record, AdamWFollowsALiveRateAndStep) {
  const auto one = [](float value) { return tk::full(device(), {1}, value); };
  const tk::Tensor w = one(1);
  const tk::Tensor g = one(0);
  const tk::Tensor m = one(0);
  const tk::Tensor v = one(0);
  const tk::Tensor lr = tk::full(device(), {}, 0.1);
  const tk::Tensor step = tk::zeros<std::int32_t>(device(), {});
  const tk::Graph graph = tk::record(device(), [&] {
    step += 1;
    tk::adamw_step(w, g, m, v, {.weight_decay = 0}, lr, step);
  });
  for (const auto& [gradient, expected] :
       {std::pair{1.0F, 0.9}, {1.0F, 0.8}, {-1.0F, 0.773801}, {-1.0F, 0.784298}}) {
    g.copy_from({gradient});
    graph.run();
    expect_close(w, list({expected}));
  }
  lr.copy_from({0});
  graph.run();
  expect_close(w, list({0.784298}));
}

TYPED_TEST(Record, ReadsThrowAndLeaveTheDeviceUsable) {
  const tk::Tensor x = tk::ones(device(), {3});
  const auto recording = [](const std::function<void()>& fn) {
    return [fn] { tk::record(device(), fn); };
  };
  TestTensor<> escaped;
  expect_error({"item", "while recording"}, recording([&] { (escaped = tk::sum(x)).item(); }));
  expect_error({"to_vector", "while recording"}, recording([&] { x.to_vector(); }));
  expect_error({"read_async", "while recording"}, recording([&] { x.read_async(); }));
  expect_error({"sync", "while recording"}, recording([] { device().sync(); }));
  expect_error("recording already", recording(recording([] {})));
  expect_error("a recording that failed", [&] { escaped.item(); });
  expect_error("before a recording", [] { tk::Graph().run(); });
  EXPECT_EQ(tk::sum(x).item(), 3);
}

TYPED_TEST(Record, AnEmptyRecordingRuns) {
  const tk::Graph graph = tk::record(device(), [] { tk::zeros(device(), {0}); });
  graph.run();
  EXPECT_EQ(graph.launch_count(), 0U);
  EXPECT_EQ(graph.plan().bytes, 0U);
}

TYPED_TEST(Record, AChainNeedsOneTemporaryAndAReplayAllocatesNothing) {
  constexpr std::size_t bytes = 1 << 20;
  const tk::Tensor x = tk::zeros(device(), {bytes / sizeof(float)});
  const tk::Graph graph = tk::record(device(), [&] {
    tk::Tensor y = x;
    for (int i = 0; i < 20; ++i) y = y + 1;
    x.assign(y);
  });
  EXPECT_EQ(graph.plan().bytes, bytes);
  EXPECT_EQ(graph.plan().live_bytes, bytes);
  const tk::MemoryUse before = device().memory();
  for (int run = 0; run < 5; ++run) graph.run();
  EXPECT_EQ(device().memory().used, before.used);
  EXPECT_EQ(device().memory().reserved, before.reserved);
  EXPECT_EQ(tk::amin(x).item(), 100);
}

TYPED_TEST(Record, KeepsItsInputsAliveAndMayBeDroppedWhileRunning) {
  const tk::Tensor out = tk::zeros(device(), {50'000});
  {
    tk::Graph graph;
    {
      const tk::Tensor input = tk::full(device(), {50'000}, 2);
      graph = tk::record(device(), [&] { out += tk::eval(input + 1); });
    }
    const tk::Tensor squatter = tk::full(device(), {50'000}, -9);
    graph.run();
    graph.run();
  }
  const tk::Tensor squatter = tk::full(device(), {50'000}, -9);
  expect_equal(out, Array({50'000}, 6));
}

TYPED_TEST(Record, GraphsShareAnArenaThatGrows) {
  const tk::Arena arena;
  std::vector<TestTensor<>> outputs;
  std::vector<Array> expected;
  std::vector<tk::Graph> graphs;
  for (const int size : {1000, 30'000, 5000}) {
    const tk::Tensor x = upload(uniform({size}, 2));
    const tk::Tensor out = outputs.emplace_back(tk::zeros(device(), {size}));
    crowded_step(x, out);
    expected.push_back(download(out));
    out.assign(0);
    graphs.push_back(tk::record(device(), [&] { crowded_step(x, out); }, {.arena = arena}));
  }
  EXPECT_EQ(arena.bytes(), graphs[1].plan().bytes);
  for (const tk::Graph& graph : graphs) graph.run();
  for (std::size_t i = 0; i < graphs.size(); ++i) expect_equal(outputs[i], expected[i]);
}

TYPED_TEST(Record, TwiceTheBudgetGivesTheSameBits) {
  const tk::Tensor x = upload(uniform({64, 1024}, 3));
  const tk::Tensor out = tk::zeros(device(), {64, 1024});
  const auto step = [&] { crowded_step(tk::matmul(tk::matmul(x, x.transpose(0, 1)), x), out); };
  const tk::Graph roomy = tk::record(device(), step);
  roomy.run();
  const Array expected = download(out);
  out.assign(0);

  const std::size_t budget = roomy.plan().bytes / 2;
  const std::size_t used = device().memory().used;
  const tk::Graph tight = tk::record(device(), step, {.memory_budget = budget});
  if (!TypeParam::is_host) {
    EXPECT_LE(device().memory().used - used, budget);
    EXPECT_GE(tight.plan().bytes_in(tk::Tier::slow), budget);
  }
  tight.run();
  expect_equal(out, expected);
}

TYPED_TEST(Record, AGraphRunsInsideAnother) {
  const tk::Tensor x = tk::zeros(device(), {1000});
  tk::Graph inner = tk::record(device(), [&] { x.assign(tk::eval(x + 1)); });
  const tk::Graph outer = tk::record(device(), [&] {
    inner.run();
    inner.run();
  });
  inner = {};
  outer.run();
  expect_equal(x, Array({1000}, 2));
}

TYPED_TEST(Record, SpansDevices) {
  const tk::Cpu host{2};
  const tk::Tensor input = tk::zeros(host, {100'000});
  const tk::Tensor total = tk::zeros(device(), {100'000});
  tk::Tensor<float, tk::Cpu> output;
  const tk::Graph graph = tk::record(device(), [&] {
    total += tk::eval(input + 1).to(device());
    // Has no inputs, and may be placed on the temporary that was just sent.
    const tk::Tensor filler = tk::full(host, {100'000}, 1000);
    output = tk::eval(total * 2).to(host) + filler;
  });
  for (int run = 1; run <= 3; ++run) {
    input.assign(run);
    graph.run();
  }
  expect_equal(output, Array({100'000}, 1018));
  EXPECT_GT(graph.plan(host).bytes, 0U);
}

TYPED_TEST(Record, HostMemoryIsNotReusedWhileASlowDeviceHasYetToReadIt) {
  const tk::Cpu host{2};
  const tk::Tensor slow = upload(uniform({64, 1024}, 3));
  const tk::Tensor total = tk::zeros(device(), {100'000});
  const auto step = [&] {
    for (int i = 0; i < 4; ++i) tk::matmul(slow, slow.transpose(0, 1));
    for (const int term : {1, 10, 100}) total += tk::full(host, {100'000}, term).to(device());
    tk::full(host, {100'000}, -9);
  };
  const tk::Graph graph = tk::record(device(), step);
  if (!TypeParam::is_host) {
    EXPECT_LT(graph.plan(host).bytes, 500'000U);  // The four do share their memory.
  }
  graph.run();
  graph.run();
  step();
  expect_equal(total, Array({100'000}, 333));
}

/// Takes eager, planned and kept memory, in blocks on both sides of a slab's size.
void take_memory(const TestDevice& dev, std::int64_t layers) {
  std::vector<TestTensor<>> weights;
  for (std::int64_t i = 0; i < layers; ++i) {
    const tk::Tensor dropped = tk::tensor(dev, Floats(700));
    weights.push_back(tk::empty(dev, {i % 2 == 0 ? 30'000 : 900}));
  }
  TestTensor<> kept;
  const tk::Graph graph = tk::record(dev, [&] {
    const tk::Tensor first = weights.front().to(tk::Cpu{1}).to(dev);
    kept = first.to(tk::Cpu{1}).to(dev);
  });
  graph.run();
}

TYPED_TEST(Record, ADryRunForetellsTheMemoryAndTakesNone) {
  if (TypeParam::is_host) return;
  const TestDevice dev = new_device();
  constexpr std::size_t budget = 1 << 20;
  dev.limit_memory(budget);
  const auto build = [&](const tk::Placement& where) { take_memory(dev, where.gpu_layers()); };
  const tk::Placement most = tk::fit_layers(dev, 40, budget, build);
  const tk::MemoryUse foretold = tk::footprint([&] { build(most); }).on(dev);
  EXPECT_EQ(tk::fit_layers(dev, 3, budget, build).gpu_layers(), 3);
  EXPECT_EQ(tk::fit_layers(dev, 3, 1000, build).gpu_layers(), 0);
  EXPECT_EQ(dev.memory().reserved, 0U);

  build(most);
  EXPECT_EQ(dev.memory().peak, foretold.peak);
  EXPECT_EQ(dev.memory().reserved, foretold.reserved);
  EXPECT_GT(foretold.peak, budget * 3 / 4);
  expect_error("limit 1048576", [&] { take_memory(dev, most.gpu_layers() + 3); });
  EXPECT_LE(dev.memory().reserved, budget);
  EXPECT_GT(dev.free_memory(), budget);
}

TYPED_TEST(Record, ADryRunChangesNothingAndLetsNothingEscape) {
  const tk::Tensor x = tk::zeros(device(), {1000});
  const tk::Arena arena;
  const auto add_one = [&] { x.assign(tk::eval(x + 1)); };
  tk::footprint([&] {
    add_one();
    tk::record(device(), add_one, {.arena = arena}).run();
    expect_error("to_vector", [&] { x.to_vector(); });
  });
  EXPECT_EQ(arena.bytes(), 0U);
  expect_equal(x, Array({1000}, 0));

  TestTensor<> tensor;
  tk::Graph graph;
  expect_error("outlives", [&] {
    tk::footprint([&] {
      tensor = x + 1;
      graph = tk::record(device(), add_one);
    });
  });
  expect_error("no memory", [&] { tensor.to_vector(); });
  expect_error("no memory", [&] { graph.run(); });

  const tk::Footprint huge = tk::footprint(
      [] { tk::record(device(), [] { tk::zeros(device(), {std::int64_t{1} << 48}); }); });
  EXPECT_EQ(huge.on(device()).peak, std::size_t{1} << 50U);
  EXPECT_EQ(huge.fits(device(), SIZE_MAX), TypeParam::is_host);  // No GPU allows such a tensor.
}

TYPED_TEST(Record, ReportsABadIndexOfAReplay) {
  const tk::Tensor logits = tk::zeros(device(), {1, 4});
  const tk::Tensor label = tk::tensor(device(), {4});
  const tk::Graph graph = tk::record(device(), [&] { tk::cross_entropy(logits, label); });
  const auto run = [&] {
    graph.run();
    device().sync();
  };
  expect_error("label 4", run);
  label.copy_from({3});
  EXPECT_NO_THROW(run());
}

TYPED_TEST(Record, ALongRecordingNeedsLittleStack) {
  static constexpr int ops = 100'000;
  const tk::Tensor x = tk::zeros(device(), {});
  on_small_stack([&] {
    tk::record(device(), [&] {
      tk::Tensor y = x;
      for (int i = 0; i < ops; ++i) y = y + 1;
      x.assign(y);
    }).run();
  });
  EXPECT_EQ(x.item(), ops);
}

TYPED_TEST(Record, AProfileListsEagerAndReplayedLaunches) {
  const tk::Tensor x = tk::ones(device(), {100, 1000});
  const tk::Graph graph = tk::record(device(), [&] { tk::rms_norm(tk::eval(x + 1), 1e-5); });
  const tk::Profile profile = tk::profile([&] {
    graph.run();
    x += 1;
  });
  ASSERT_EQ(profile.events.size(), 3U);
  EXPECT_EQ(profile.events[1].op, "rms_norm");
  double finished = 0;
  for (const tk::ProfileEvent& event : profile.events) {
    EXPECT_EQ(event.bytes, 800'000U);
    EXPECT_GT(event.seconds, 0);
    EXPECT_GE(event.start + 1e-6, finished);
    finished = event.start + event.seconds;
  }
  const std::vector rows = profile.by_op();
  ASSERT_EQ(rows.size(), 2U);
  EXPECT_EQ(std::ranges::find(rows, "add", &tk::ProfileRow::op)->launches, 2U);
  EXPECT_NE(profile.table().find("rms_norm"), std::string::npos);
}

}  // namespace graph_test
