// Time of the memory planner, and how far its plans are above the live-bytes bound.

#include <benchmark/benchmark.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include <tensorkit/graph/planner.hpp>

#include "../test/support/planner_graphs.hpp"

namespace {

namespace tk = tensorkit;

using Graph = tk::test::Requests (*)(std::size_t count, std::uint64_t seed);
/// Chooses options, knowing a graph's live bytes.
using Limits = tk::PlanOptions (*)(std::size_t live_bytes);

tk::PlanOptions no_limits(std::size_t /*live_bytes*/) { return {}; }
tk::PlanOptions no_reuse(std::size_t /*live_bytes*/) { return {.reuse = false}; }
tk::PlanOptions half_fast(std::size_t live_bytes) { return {.fast_capacity = live_bytes / 2}; }
tk::PlanOptions chunked(std::size_t live_bytes) { return {.largest_allocation = live_bytes / 4}; }

void time_planner(benchmark::State& state, Graph graph, Limits limits) {
  const tk::test::Requests requests = graph(static_cast<std::size_t>(state.range(0)), 2);
  tk::Plan plan = tk::plan_memory(requests);
  const tk::PlanOptions options = limits(plan.live_bytes);
  for ([[maybe_unused]] auto iteration : state) plan = tk::plan_memory(requests, options);
  state.counters["bytes/live"] =
      static_cast<double>(plan.bytes) / static_cast<double>(plan.live_bytes);
}

}  // namespace

int main(int argc, char** argv) {
  const std::pair<std::string, Graph> graphs[] = {{"training", tk::test::training_graph},
                                                  {"random_ops", tk::test::random_graph},
                                                  {"short_lives", tk::test::short_lifetimes},
                                                  {"long_lives", tk::test::long_lifetimes}};
  const std::pair<std::string, Limits> variants[] = {
      {"plan/", no_limits}, {"no_reuse/", no_reuse}, {"tiers/", half_fast}, {"chunks/", chunked}};
  for (const auto& [variant, limits] : variants) {
    for (const auto& [name, graph] : graphs) {
      benchmark::RegisterBenchmark((variant + name).c_str(), time_planner, graph, limits)
          ->RangeMultiplier(10)
          ->Range(1000, 100'000)
          ->Unit(benchmark::kMillisecond);
    }
  }
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
