#include <cstdlib>
#include <string_view>
#include <vector>

#include "support/backend.hpp"
#include "tensorkit/debug/check.hpp"

namespace check_test {
using namespace tensorkit::test;
namespace detail = tensorkit::detail;
TENSORKIT_TEST_SUITE(CheckMode);

class Checking {
 public:
  explicit Checking(bool on = true) : before_(detail::checking().exchange(on)) {}
  Checking(const Checking&) = delete;
  Checking& operator=(const Checking&) = delete;
  ~Checking() { detail::checking() = before_; }

 private:
  bool before_;
};

struct Triple {
  static constexpr std::string_view name = "triple";
  static constexpr tk::Domain domain = tk::Domain::real;
  static constexpr tk::Value apply(tk::Value x) { return x * 3; }
};

struct AlmostTriple {
  static constexpr tk::Value apply(tk::Value x) { return tk::where(x == 5, 15.01, x * 3); }
};

template <class Definition, class Input>
using MapOf = detail::MapKernel<detail::Lowered<Definition, detail::Outputs<float>, Input>>;
using TripleKernel = MapOf<detail::Identity, decltype(tk::apply<Triple>(TestTensor<>()))>;

/// A kernel that is wrong on purpose: this overload takes the back end's place for `Triple`.
inline void execute(TestDevice::Context& /*unused*/, TripleKernel /*unused*/,
                    detail::Launch launch) {
  const Checking unchecked(false);
  launch.kernel = &detail::kernel_of<TestDevice, MapOf<AlmostTriple, TestTensor<>>>;
  launch.kernel->run(launch);
}

TYPED_TEST(CheckMode, FollowsTheEnvironment) {
  const char* value = std::getenv("TENSORKIT_CHECK");  // NOLINT(concurrency-mt-unsafe)
  EXPECT_EQ(detail::checking().load(), value != nullptr && value == std::string_view("1"));
}

TYPED_TEST(CheckMode, ReportsAWrongKernel) {
  if (TypeParam::is_host) GTEST_SKIP() << "the CPU is the reference";
  const tk::Tensor x = tk::arange(device(), 8);
  {
    const Checking off(false);
    EXPECT_EQ(tk::apply<Triple>(x).to_vector()[5], 15.01F);
  }
  const Checking on;
  const auto report = {
      std::string_view("check: triple on"), {"at [5]"}, {"15.01 against 15"}, {"f32[8], f32[8]"}};
  expect_error(report, [&] { tk::eval(tk::apply<Triple>(x)); });
  const tk::Graph in_place = tk::record(device(), [&] { x.assign(tk::apply<Triple>(x)); });
  expect_error(report, [&] { in_place.run(); });
}

TYPED_TEST(CheckMode, AcceptsRoundingCancellationAndUpdatesInPlace) {
  const tk::Tensor x = upload(uniform({33, 700}, 1, -3, 3));
  const tk::Tensor square = tk::eval(x * x);
  const auto twice = [](const TestTensor<>& t) { return std::vector{t.clone(), t.clone()}; };
  const auto work = [&] {
    const std::vector w = twice(x);
    tk::adamw_step(w, twice(x), twice(x), twice(square), {}, 1);
    const tk::Tensor centred = x - tk::mean(x);
    return std::vector{download(w[1]),
                       download(x * x - square),
                       download(tk::floor(tk::exp(tk::log(tk::floor(square) + 1)))),
                       download(tk::sum(centred)),
                       download(tk::argmax(x)),
                       download(tk::rms_norm_back(x, x, tk::ones(device(), {700}), 0).dx),
                       download(tk::matmul(centred, tk::ones(device(), {700, 2})))};
  };
  const std::vector unchecked = work();
  const Checking on;
  const std::vector checked = work();
  for (std::size_t i = 0; i < checked.size(); ++i) expect_equal(checked[i], unchecked[i]);
}

}  // namespace check_test
