#include <atomic>
#include <cstdint>

#include "support/backend.hpp"

namespace thread_pool_test {
using namespace tensorkit::test;

TEST(ThreadPool, PassesOnATasksErrorAndStaysUsable) {
  auto& context = static_cast<tk::cpu::Context&>(device().context());
  expect_error("task 77", [&] {
    context.parallel_for(100, [](std::int64_t task) {
      if (task == 77) tk::detail::fail("task ", task);
    });
  });
  std::atomic<std::int64_t> total{0};
  context.parallel_for(100, [&](std::int64_t task) { total += task; });
  EXPECT_EQ(total, 4950);
}

}  // namespace thread_pool_test
