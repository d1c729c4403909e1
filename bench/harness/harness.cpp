#include "harness/harness.hpp"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <map>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>

#include <CLI/CLI.hpp>

namespace bench {
namespace {

struct Registry {
  Settings settings;
  std::vector<Case> cases;
  std::map<std::string, Cost> costs;
  std::map<std::string, std::function<Timer(const Case&)>> implementations;
  bool failed = false;
};

Registry& registry() {
  static Registry instance;
  return instance;
}

Case priced(Case c) {
  const auto cost = registry().costs.find(c.op);
  if (cost == registry().costs.end()) throw std::invalid_argument("no op is named " + c.op);
  c.work = cost->second(c);
  return c;
}

std::string name_of(const Case& c) {
  std::string name = c.group + '/' + c.op + '/' + std::string(to_string(c.type));
  for (char separator = '/'; const std::int64_t extent : c.shape) {
    name += std::exchange(separator, 'x') + std::to_string(extent);
  }
  return name;
}

/// A case from the command line, which need not be in the table.
using CustomCase = std::tuple<std::string, std::string, std::string>;

Case parse(const CustomCase& words) {
  const auto& [op, type, shape] = words;
  Case c{"custom", op, tk::DType::f32, {}, {}};
  const std::array types{tk::DType::f32, tk::DType::f16, tk::DType::bf16, tk::DType::i32};
  const auto* found = std::ranges::find(types, type, [](tk::DType t) { return to_string(t); });
  if (found == types.end()) throw std::invalid_argument("no element type is named " + type);
  c.type = *found;
  std::istringstream extents(shape);
  for (std::string extent; std::getline(extents, extent, 'x');) {
    c.shape.push_back(std::atoll(extent.c_str()));
  }
  if (c.shape.empty() || std::ranges::min(c.shape) < 1) {
    throw std::invalid_argument(shape + " is not a shape like 64x128");
  }
  return priced(c);
}

/// Empty if the case is not supported.
std::optional<double> median_seconds(const Case& c) {
  const Timer timer = registry().implementations.at(c.op)(c);
  if (!timer) return std::nullopt;
  timer();
  std::vector<double> seconds(settings().repeats);
  std::ranges::generate(seconds, std::cref(timer));
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

/// The bytes a second of this program's `stream` case, or 0 if it has none.
double ceiling() {
  static const double rate = [] {
    const auto stream = std::ranges::find(registry().cases, "stream", &Case::op);
    if (!registry().implementations.contains("stream")) return 0.0;
    return stream->work.bytes / median_seconds(*stream).value_or(HUGE_VAL);
  }();
  return rate;
}

void measure(benchmark::State& state, const Case& c) try {
  const bool shows_share = c.work.bytes > 0 && c.work.flops == 0;
  const double best_rate = shows_share ? ceiling() : 0;
  const std::optional<double> seconds = median_seconds(c);
  if (!seconds) return state.SkipWithError("not supported");
  for ([[maybe_unused]] auto iteration : state) state.SetIterationTime(*seconds);
  const double rate = c.work.bytes / *seconds;
  if (rate > 0) state.counters["GB/s"] = rate / 1e9;
  if (best_rate > 0) state.counters["%ceiling"] = 100 * rate / best_rate;
  if (c.work.flops > 0) state.counters["TFLOP/s"] = c.work.flops / *seconds / 1e12;
} catch (const std::exception& error) {
  registry().failed = true;
  state.SkipWithError(error.what());
}

}  // namespace

const Settings& settings() { return registry().settings; }

int batch_size(const Case& c) {
  constexpr double most_calls = 512;
  const double calls = std::ceil(settings().batch_mb * 1e6 / c.work.bytes);
  return static_cast<int>(std::min(calls, most_calls));
}

bool add_cases(const std::string& group, const std::string& op, const std::vector<tk::DType>& types,
               const std::vector<Extents>& shapes, const Cost& cost) {
  registry().costs[op] = cost;
  for (const tk::DType type : types) {
    for (const Extents& shape : shapes) {
      registry().cases.push_back(priced({group, op, type, shape, {}}));
    }
  }
  return true;
}

bool implement(const std::string& op, std::function<Timer(const Case&)> prepare) {
  registry().implementations[op] = std::move(prepare);
  return true;
}

int run(int argc, char** argv, const Target& target) try {
  Settings& chosen = registry().settings;
  chosen.threads = static_cast<int>(std::thread::hardware_concurrency());
  chosen.batch_mb = target.is_gpu ? 2000 : 1000;
  std::vector<CustomCase> custom;
  std::optional<std::uint64_t> sweep;
  bool list = false;

  CLI::App app("Takes Google Benchmark's options too, such as --benchmark_filter=REGEX.");
  app.allow_extras();
  app.add_option("--repeats", chosen.repeats, "Batches to take the median of")
      ->check(CLI::PositiveNumber);
  app.add_option("--threads", chosen.threads, "CPU threads")->check(CLI::PositiveNumber);
  app.add_option("--batch-mb", chosen.batch_mb, "Memory that a batch touches")
      ->check(CLI::PositiveNumber);
  app.add_flag("--overlap", chosen.overlap, "Let tensorkit overlap independent launches");
  app.add_option("--case", custom, "Time OP TYPE SHAPE, such as sum f32 64x128, not the table");
  app.add_option("--sweep", sweep, "Add the cases that this seed draws");
  app.add_flag("--list", list, "Print each case of the table with its bytes and FLOPs");
  CLI11_PARSE(app, argc, argv);

  std::vector<std::string> rest = app.remaining();
  std::vector<char*> arguments{argv[0]};
  for (std::string& argument : rest) arguments.push_back(argument.data());
  int count = static_cast<int>(arguments.size());
  benchmark::Initialize(&count, arguments.data());
  if (benchmark::ReportUnrecognizedArguments(count, arguments.data())) return EXIT_FAILURE;

  if (sweep)
    std::ranges::transform(sweep_cases(*sweep), std::back_inserter(registry().cases), priced);
  std::vector<Case> cases;
  std::ranges::transform(custom, std::back_inserter(cases), parse);
  for (const Case& c : custom.empty() ? registry().cases : cases) {
    if (list) {
      std::cout << name_of(c) << ' ' << c.work.bytes << ' ' << c.work.flops << '\n';
    } else if (registry().implementations.contains(c.op)) {
      benchmark::RegisterBenchmark(name_of(c).c_str(), measure, c)
          ->UseManualTime()
          ->Iterations(1)
          ->Unit(benchmark::kMicrosecond);
    }
  }
  if (list) return EXIT_SUCCESS;
  benchmark::AddCustomContext("device", target.name());
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return registry().failed ? EXIT_FAILURE : EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::cerr << argv[0] << ": " << error.what() << '\n';
  return EXIT_FAILURE;
}

}  // namespace bench
