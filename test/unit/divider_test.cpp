#include <gtest/gtest.h>

#include <cstdint>
#include <random>
#include <vector>

#include "tensorkit/gpu/geometry.hpp"

namespace {

TEST(Divider, IsExactAtTheEdgesOfItsRange) {
  constexpr std::int64_t limit = std::int64_t{1} << 31;
  std::mt19937 random(1);
  const auto any = [&] { return static_cast<std::int64_t>(random()) % limit; };
  std::vector<std::int64_t> divisors{limit - 1, limit};
  for (std::int64_t power = 2; power < limit; power *= 2) {
    divisors.insert(divisors.end(), {power - 1, power, power + 1});
    for (int i = 0; i < 100; ++i) divisors.push_back(power + any() % power);
  }
  for (const std::int64_t divisor : divisors) {
    const tensorkit::gpu::Divider divider(divisor);
    const std::int64_t last_multiple = (limit - 1) / divisor * divisor;
    for (const std::int64_t n :
         {divisor - 1, divisor, last_multiple - 1, last_multiple, limit - 1, any()}) {
      if (n < 0 || n >= limit) continue;
      // In 32 bits, as kernels do it.
      const auto sum = static_cast<std::uint32_t>((n * divider.multiplier >> 32) + n);
      ASSERT_EQ(sum >> divider.shift, n / divisor) << n << " / " << divisor;
    }
  }
}

}  // namespace
