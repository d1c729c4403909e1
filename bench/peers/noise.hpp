#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <span>
#include <vector>

// Random operands for the peers, made on the host.

namespace bench {

/// Normal values. They repeat after a million, since drawing a gigabyte takes too long.
inline void fill_normal(std::span<float> values) {
  static const std::vector<float> drawn = [] {
    std::vector<float> list(1'000'003);
    std::ranges::generate(
        list, [engine = std::mt19937(), normal = std::normal_distribution<float>()]() mutable {
          return normal(engine);
        });
    return list;
  }();
  for (std::size_t at = 0; at < values.size(); at += drawn.size()) {
    std::copy_n(drawn.begin(), std::min(drawn.size(), values.size() - at), &values[at]);
  }
}

inline std::vector<std::int32_t> shuffled(std::int64_t count) {
  std::vector<std::int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937());
  return order;
}

}  // namespace bench
