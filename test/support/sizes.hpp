#pragma once

#include <array>
#include <cstdint>

namespace tensorkit::test {

/// Lengths round the edges of vectors, packs, a thread's share, teams, and the widest row that a
/// team keeps in registers.
inline constexpr std::array<std::int64_t, 36> edge_lengths{
    1,    2,    3,    4,    5,    7,    8,    9,    15,    16,    17,    31,
    32,   33,   63,   64,   65,   127,  128,  129,  255,   256,   257,   1023,
    1024, 1025, 2047, 2052, 4095, 4096, 4097, 8196, 16383, 16384, 16388, 40001};

/// More positions than one axis of a Vulkan dispatch may have.
inline constexpr std::int64_t many = 70000;

}  // namespace tensorkit::test
