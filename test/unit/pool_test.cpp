#include "tensorkit/core/pool.hpp"

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <random>

namespace {

using tensorkit::detail::buffer_alignment;
using tensorkit::detail::Pool;
using tensorkit::detail::Slab;

constexpr std::size_t kib = 1024;
constexpr std::uint64_t base = 1 << 20;

Slab slab_at(std::uint64_t address, std::size_t bytes) {
  return {{.address = address, .handle = address}, bytes, std::make_shared<int>()};
}

/// 0 if there is no room.
std::uint64_t take(Pool& pool, std::size_t bytes) {
  const auto place = pool.take(bytes);
  return place ? place->address : 0;
}

int trim(Pool& pool) {
  int dropped = 0;
  pool.trim([&](const auto&) { ++dropped; });
  return dropped;
}

TEST(Pool, SmallRequestsShareASlab) {
  const Pool pool(64 * kib);
  EXPECT_EQ(pool.slab_bytes_for(1), 64 * kib);
  EXPECT_EQ(pool.slab_bytes_for(20 * kib + 1), 20 * kib + buffer_alignment);
}

TEST(Pool, BlocksAreAlignedAndKnowTheirSlab) {
  Pool pool(kib);
  EXPECT_EQ(take(pool, 1), 0U);
  pool.add(slab_at(base, kib));
  EXPECT_EQ(take(pool, 0), base);
  const auto second = pool.take(1);
  ASSERT_TRUE(second);
  EXPECT_EQ(second->address, base + buffer_alignment);
  EXPECT_EQ(second->handle, base);
  EXPECT_EQ(second->handle_offset, buffer_alignment);
}

TEST(Pool, TakesTheSmallestGapThatFits) {
  Pool pool(kib);
  pool.add(slab_at(base, 8 * kib));
  pool.add(slab_at(2 * base, kib));
  pool.add(slab_at(3 * base, 4 * kib));
  EXPECT_EQ(take(pool, 2 * kib), 3 * base);
}

TEST(Pool, NeverJoinsSlabsThatTouch) {
  Pool pool(kib);
  for (const std::uint64_t address : {base, base + kib, base + 2 * kib}) {
    pool.add(slab_at(address, kib));
    EXPECT_EQ(take(pool, kib), address);
  }
  for (const std::uint64_t address : {base, base + 2 * kib, base + kib})
    pool.give_back(address, kib);
  EXPECT_EQ(take(pool, 2 * kib), 0U);
  EXPECT_EQ(trim(pool), 3);
}

TEST(Pool, TrimKeepsSlabsInUse) {
  Pool pool(kib);
  pool.add(slab_at(base, kib));
  pool.add(slab_at(2 * base, 2 * kib));
  take(pool, 1);
  EXPECT_EQ(trim(pool), 1);
  EXPECT_EQ(pool.use().reserved, kib);
  EXPECT_EQ(pool.use().used, buffer_alignment);
}

TEST(Pool, IsBloatedWellBeyondItsPeak) {
  Pool pool(kib);
  pool.add(slab_at(base, 100 * kib));
  EXPECT_TRUE(pool.bloated_by(kib));
  pool.give_back(take(pool, 50 * kib), 50 * kib);
  EXPECT_EQ(pool.use().peak, 50 * kib);
  EXPECT_FALSE(pool.bloated_by(kib));
}

TEST(Pool, BlocksNeverOverlapAndAllComeBack) {
  Pool pool(kib);
  pool.add(slab_at(base, 256 * kib));
  std::mt19937 random(1);
  std::map<std::uint64_t, std::size_t> live;
  for (int step = 0; step < 5000; ++step) {
    const std::size_t bytes = random() % (8 * kib) + 1;
    if (const std::uint64_t address = take(pool, bytes); address != 0) {
      const auto next = live.lower_bound(address);
      ASSERT_LE(address + bytes, next == live.end() ? base + 256 * kib : next->first);
      if (next != live.begin()) {
        ASSERT_LE(std::prev(next)->first + std::prev(next)->second, address);
      }
      live.emplace(address, bytes);
    } else {
      const auto block = std::next(live.begin(), static_cast<int>(random() % live.size()));
      pool.give_back(block->first, block->second);
      live.erase(block);
    }
  }
  for (const auto& [address, bytes] : live) pool.give_back(address, bytes);
  EXPECT_EQ(pool.use().used, 0U);
  EXPECT_EQ(take(pool, 256 * kib), base);
}

}  // namespace
