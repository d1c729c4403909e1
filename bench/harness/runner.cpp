#include "harness/runner.hpp"

#include <algorithm>
#include <numeric>
#include <random>

namespace bench {
namespace {

std::uint64_t next_seed() {
  static std::uint64_t seed = 0;
  return ++seed;
}

template <tk::Device D>
D open() {
  if constexpr (D::is_host) {
    return D(settings().threads);
  } else {
    return D();
  }
}

struct Batch {
  std::vector<Call> calls;
  std::vector<std::any> results;
  tk::Graph graph;

  explicit Batch(std::vector<Call> all)
      : calls(std::move(all)),
        graph(tk::record(device(),
                         [this] {
                           for (const Call& call : calls) results.push_back(call());
                         },
                         {.overlap = settings().overlap})) {}
};

}  // namespace

const Device& device() {
  static const auto instance = open<Device>();
  return instance;
}

template <tk::FloatElement T>
Tensor<T> normal(const tk::Shape& shape) {
  return tk::randn<T>(device(), shape, next_seed());
}

template Tensor<float> normal<float>(const tk::Shape&);
template Tensor<tk::bf16> normal<tk::bf16>(const tk::Shape&);
template Tensor<tk::f16> normal<tk::f16>(const tk::Shape&);

Tensor<std::int32_t> integers(const tk::Shape& shape, std::int64_t bound) {
  return tk::cast<std::int32_t>(tk::min(tk::rand(device(), shape, next_seed()) * bound, bound - 1));
}

Tensor<std::int32_t> permutation(std::int64_t count) {
  std::vector<std::int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937_64(next_seed()));
  return tk::tensor(device(), order);
}

Timer replay(std::vector<Call> calls) {
  if constexpr (Device::is_host) device().trim();  // what earlier cases left in the pool
  return [batch = std::make_shared<Batch>(std::move(calls))] {
    // A GPU is kept busy while the host queues the timed batch.
    if constexpr (!Device::is_host) batch->graph.run();
    const auto start = device().context().timestamp();
    batch->graph.run();
    const auto end = device().context().timestamp();
    device().sync();
    return end->seconds_since(*start) / static_cast<double>(batch->calls.size());
  };
}

Timer call_eagerly(std::vector<Call> calls) {
  return [calls = std::move(calls)] {
    std::vector<std::any> results;
    results.reserve(calls.size());
    const double seconds = host_seconds([&] {
      for (const Call& call : calls) results.push_back(call());
      device().sync();
    });
    return seconds / static_cast<double>(calls.size());
  };
}

namespace {

// Here, not in ops/, so that a program with a single family still has its ceiling.
[[maybe_unused]] const bool stream_defined = define_for<float>("stream", [](const auto& in) {
  return [a = in.normal(), b = in.normal(), c = in.normal(), d = in.normal()] {
    return tk::eval(a + b + c + d);
  };
});

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::run(argc, argv, {!bench::Device::is_host, [] { return bench::device().name(); }});
}
