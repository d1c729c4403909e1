#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "tensorkit/graph/dependencies.hpp"

namespace {

using namespace tensorkit::detail;
using Steps = std::vector<std::uint32_t>;

class Dependencies : public testing::Test {
 protected:
  Operand bytes(std::int64_t begin, std::int64_t end, Access access) {
    return {&buffer_, Layout::contiguous({end - begin}, begin), tensorkit::DType::u8, access};
  }
  Operand reads(std::int64_t begin, std::int64_t end) { return bytes(begin, end, Access::read); }
  Operand writes(std::int64_t begin, std::int64_t end) { return bytes(begin, end, Access::write); }
  Steps add(const std::vector<Operand>& operands) {
    return tracker_.add({.name = "op", .operands = operands});
  }

 private:
  Buffer buffer_;
  DependencyTracker<> tracker_;
};

TEST_F(Dependencies, LaunchesThatOnlyShareReadsAreIndependent) {
  EXPECT_EQ(add({reads(0, 10), writes(10, 20)}), Steps{});
  EXPECT_EQ(add({reads(0, 10), writes(20, 30)}), Steps{});
}

TEST_F(Dependencies, AReadFollowsTheWritersOfItsBytes) {
  add({writes(0, 10)});
  add({writes(10, 20)});
  add({writes(20, 30)});
  EXPECT_EQ(add({reads(9, 11)}), (Steps{0, 1}));
}

TEST_F(Dependencies, AWriteFollowsReadersAndThenStandsForThem) {
  add({reads(0, 10)});
  add({reads(5, 15)});
  EXPECT_EQ(add({reads(8, 9), writes(8, 9)}), (Steps{0, 1}));
  EXPECT_EQ(add({writes(8, 9)}), Steps{2});
  EXPECT_EQ(add({writes(12, 20)}), Steps{1});
}

}  // namespace
