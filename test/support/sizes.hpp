#pragma once

#include <array>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "support/backend.hpp"

namespace tensorkit::test {

/// Lengths round the edges of vectors, packs, a thread's share, teams, and the widest row that a
/// team keeps in registers.
inline constexpr std::array<std::int64_t, 36> edge_lengths{
    1,    2,    3,    4,    5,    7,    8,    9,    15,    16,    17,    31,
    32,   33,   63,   64,   65,   127,  128,  129,  255,   256,   257,   1023,
    1024, 1025, 2047, 2052, 4095, 4096, 4097, 8196, 16383, 16384, 16388, 40001};

/// More positions than one axis of a Vulkan dispatch may have.
inline constexpr std::int64_t many = 70000;

/// Whether a sweep should try every case. Vulkan compiles a pipeline for most of them, so it tries
/// a few unless TENSORKIT_TEST_THOROUGH is set.
inline bool is_thorough() {
  return std::string_view(backend_name) != "vulkan" ||
         std::getenv("TENSORKIT_TEST_THOROUGH") != nullptr;
}

/// `edge_lengths`, or a few: under one pack, one team, several teams' worth, and past a full team.
inline std::vector<std::int64_t> sweep_lengths() {
  if (!is_thorough()) return {3, 64, 1025, 16388};
  return {edge_lengths.begin(), edge_lengths.end()};
}

/// `view_kinds`, or one that is unaligned and one that is strided.
inline std::vector<ViewKind> sweep_views() {
  if (!is_thorough()) return {ViewKind::offset_3, ViewKind::transposed};
  return {view_kinds.begin(), view_kinds.end()};
}

}  // namespace tensorkit::test
