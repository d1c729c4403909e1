#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <memory>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "support/backend.hpp"
#include "support/reference.hpp"
#include "support/sizes.hpp"
#include "tensorkit/devices.hpp"

namespace device_test {

using namespace tensorkit::test;
using std::int32_t;
using std::int64_t;

TENSORKIT_TEST_SUITE(Device);

TYPED_TEST(Device, IsListedAndChosenByName) {
  const auto name_of = [](const std::string& id) {
    return tk::with_device<TypeParam, tk::Cpu>(id, [](auto dev) { return dev.name(); });
  };
  const std::vector<tk::DeviceInfo> devices = tk::list_devices<TypeParam, tk::Cpu>();
  ASSERT_GE(devices.size(), 2U);
  EXPECT_TRUE(devices.front().id.starts_with(backend_name));
  EXPECT_EQ(devices.front().is_gpu, is_real_gpu());
  EXPECT_EQ(devices.back().id, "cpu");
  for (const tk::DeviceInfo& info : devices) {
    EXPECT_TRUE(name_of(info.id).ends_with(info.name)) << info.id;
    EXPECT_FALSE(info.features.empty()) << info.id;
  }
  EXPECT_GT(devices.front().memory, 1U << 20U);
  EXPECT_EQ(name_of(backend_name), TypeParam{}.name());
  EXPECT_EQ(name_of("auto"), is_real_gpu() ? TypeParam{}.name() : tk::Cpu{}.name());

  const std::string kind = backend_name;
  expect_error({"no", "99"}, [&] { name_of(kind + ":99"); });
  for (const char* index : {":", ":x", ":0x", ":99999999999"}) {
    expect_error("needs a number", [&] { name_of(kind + index); });
  }
  expect_error({"\"tpu:0\"", "auto, " + kind + ", cpu"}, [&] { name_of("tpu:0"); });
}

TYPED_TEST(Device, LaunchesKeepTheirOrder) {
  const auto x = tk::zeros(device(), {100001});
  for (int i = 0; i < 300; ++i) x += 1;
  expect_equal(x, Array({100001}, 300));
}

TYPED_TEST(Device, ReadsAndWritesKeepTheirPlaceInTheQueue) {
  const auto x = tk::zeros(device(), {5000});
  std::vector<float> values(5000);
  std::vector<tk::Readback<float>> reads;
  for (int i = 0; i < 20; ++i) {
    values.assign(values.size(), static_cast<float>(10 * i));
    x.copy_from(values);
    x += 1;
    reads.push_back(x.read_async());
  }
  device().sync();
  for (float expected = 1; const auto& read : reads) {
    EXPECT_TRUE(read.ready());
    EXPECT_EQ(read.get(), std::vector(values.size(), expected));
    expected += 10;
  }
}

TYPED_TEST(Device, MemoryIsNotReusedBeforeItsLastReader) {
  const auto total = tk::zeros(device(), {50000});
  for (int i = 1; i <= 40; ++i)
    total += tk::tensor(device(), std::vector(50000, static_cast<float>(i)));
  expect_equal(total, Array({50000}, 820));
}

TYPED_TEST(Device, TransfersLongerThanAStagingPiece) {
  std::vector<int32_t> values(tk::detail::staging_piece_bytes / 2 + 3);
  std::iota(values.begin(), values.end(), 0);
  const auto x = tk::tensor(device(), values);
  EXPECT_TRUE(x.to_vector() == values);
  EXPECT_TRUE(x.to(tk::Cpu{1}).to(device()).read_async().get() == values);
}

TYPED_TEST(Device, ToCopiesAnyView) {
  const Array values = uniform({5, 7}, 1);
  const TestDevice other = new_device();
  for (const ViewKind kind : view_kinds) {
    const auto x = upload(values, kind);
    const auto on_host = x.to(tk::Cpu{1});
    expect_equal(x.to(other), values);
    x.assign(0);
    expect_equal(on_host, values);
  }
}

TYPED_TEST(Device, TwoQueuesMixOnlyOnTheCpu) {
  const auto x = upload(list({5, 7}));
  if constexpr (TypeParam::is_host) {
    expect_equal(x - tk::ones(TypeParam{1}, {2}), list({4, 6}));
  } else {
    const TestDevice other = new_device();
    if (other == device()) GTEST_SKIP() << "both handles share one queue";
    expect_error({"subtract", "two different devices"},
                 [&] { tk::eval(x - tk::ones(other, {2})); });
  }
}

TYPED_TEST(Device, TensorsOutliveTheirHandle) {
  const auto x = tk::ones(new_device(), {3});
  expect_equal(x + 1, Array({3}, 2));
}

TYPED_TEST(Device, ThePoolReusesWhatIsDropped) {
  constexpr std::size_t bytes = 4 << 20;
  const std::size_t used = device().memory().used;
  {
    const auto x = tk::empty<std::uint8_t>(device(), {bytes});
    EXPECT_GE(device().memory().used, used + bytes);
  }
  const tk::MemoryUse before = device().memory();
  EXPECT_EQ(before.used, used);
  EXPECT_GE(before.peak, used + bytes);
  for (int i = 0; i < 100; ++i) tk::empty<std::uint8_t>(device(), {bytes});
  EXPECT_EQ(device().memory().reserved, before.reserved);
  device().trim();
  EXPECT_LT(device().memory().reserved, before.reserved);
}

TYPED_TEST(Device, RunningOutOfMemoryLeavesItUsable) {
  const auto x = upload(list({1, 2}));
  x += 1;
  expect_error("1125899906842624 bytes", [] { tk::zeros(device(), {int64_t{1} << 48}); });
  expect_equal(x + 1, list({3, 4}));
}

/// Results whose last bits depend on the order of their sums.
std::vector<Array> sensitive_results(const TestDevice& dev) {
  const auto x = tk::randn(dev, {301, 1003}, 1);
  const auto dy = tk::randn(dev, {301, 1003}, 2);
  const auto gradients = tk::rms_norm_back(dy, x, tk::randn(dev, {1003}, 3), 1e-5);
  return {download(x),
          download(tk::silu(x)),
          download(tk::sum(x)),
          download(tk::sum(x, 0)),
          download(tk::sum(x, 1)),
          download(tk::rms_norm(x.reshape({-1}), 1e-5)),
          download(gradients.dx),
          download(gradients.dweight),
          download(tk::cross_entropy(x, tk::argmax(dy)))};
}

TYPED_TEST(Device, ResultsHaveTheSameBitsEveryTimeAndAtAnyThreadCount) {
  const std::vector<Array> expected = sensitive_results(device());
  for (const int threads : {1, 2, 5}) {
    TypeParam dev = device();
    if constexpr (TypeParam::is_host) dev = TypeParam{threads};
    for (std::size_t i = 0; const Array& result : sensitive_results(dev)) {
      TENSORKIT_TRACE("result ", i, " with ", threads, " threads");
      expect_equal(result, expected[i++]);
    }
  }
}

TYPED_TEST(Device, ThreadsMayShareOne) {
  constexpr int length = 100000;
  const auto ones = tk::ones(device(), {length});
  std::vector<std::jthread> threads;
  for (int start = 0; start < 80; start += 10) {
    threads.emplace_back([&ones, start] {
      const auto x = tk::full(device(), {length}, start);
      for (int step = 1; step <= 25; ++step) {
        x += ones.clone();
        EXPECT_EQ(tk::sum(x).item(), static_cast<float>(length * (start + step)));
      }
    });
  }
}

/// The bytes that malloc has handed out, where the C library tells.
std::size_t heap_bytes() {
#ifdef __GLIBC__
  const auto heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
#else
  return 0;
#endif
}

/// Queues and pools take their size in the first half of the calls, and must keep it in the second.
void expect_flat_memory(int calls, const std::function<void()>& call) {
  const auto run_half = [&] {
    for (int i = 0; i < calls / 2; ++i) call();
    device().sync();
  };
  run_half();
  const tk::MemoryUse pool = device().memory();
  const std::size_t heap = heap_bytes();
  run_half();
  EXPECT_EQ(device().memory().used, pool.used);
  EXPECT_EQ(device().memory().reserved, pool.reserved);
  EXPECT_LE(heap_bytes(), heap + (1U << 20U));
}

TYPED_TEST(Device, LongRunsLeaveMemoryFlat) {
  const int replays = is_thorough() ? 100'000 : 1000;
  auto x = tk::zeros(device(), {64});
  expect_flat_memory(10 * replays, [&] { x = x + 1; });
  const tk::Graph step = tk::record(device(), [&] { x.assign(tk::eval(x + 1) + 1); });
  expect_flat_memory(replays, [&] { step.run(); });
  expect_equal(x, Array({64}, 12.0 * replays));
}

/// On the CPU, untouched pages from the system take no memory.
template <class D>
tk::Tensor<bf16, D> huge_zeros(const D& dev, const Shape& shape) {
  if constexpr (D::is_host) {
    const std::shared_ptr<void> pages(
        std::calloc(static_cast<std::size_t>(shape.count()), sizeof(bf16)), &std::free);
    return tk::wrap(dev, static_cast<bf16*>(pages.get()), shape, {shape.back(), 1}, pages);
  } else {
    return tk::zeros<bf16>(dev, shape);
  }
}

TYPED_TEST(Device, OffsetsPast32Bits) {
  const Shape shape{16385, 131072};
  if (device().context().largest_allocation() <
      static_cast<std::size_t>(shape.count()) * sizeof(bf16)) {
    return expect_error("above the limit of", [&] { huge_zeros(device(), shape); });
  }
  const auto x = huge_zeros(device(), shape);
  const auto last_column = x.slice(1, 131071, 131072);
  last_column.slice(0, 16384, 16385).assign(1);
  Array column({16385, 1});
  column[16384] = 1;
  expect_equal(last_column.clone(), column);
  expect_equal(tk::matmul(last_column.transpose(0, 1), last_column), Array({1, 1}, 1));
  expect_equal(tk::sum(x), single(1));
  expect_equal(tk::argmax(x), reference::product(list(column.values), single(131071)));
}

}  // namespace device_test
