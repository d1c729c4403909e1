#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace tensorkit {

/// A buffer that needs memory from the start of its first step to the end of its last.
struct BufferRequest {
  std::size_t bytes = 0;
  /// A power of two. The buffer's size is padded to a multiple of it too.
  std::size_t alignment = 1;
  std::size_t first_step = 0;
  std::size_t last_step = 0;
  /// Bytes read from it and written to it in its whole life. Decides who gets the fast tier.
  std::size_t traffic = 0;
  /// Shown in errors and drawings.
  std::string label{};
  /// Indices of the requests that its first step may overwrite in place. It gets the memory of the
  /// first one that has the same size, began earlier, ends at that step and is not yet taken.
  std::vector<std::size_t> may_overwrite{};
};

struct PlanOptions {
  static constexpr std::size_t unlimited = SIZE_MAX;

  /// False gives every buffer memory of its own.
  bool reuse = true;
  /// No chunk is larger than this.
  std::size_t largest_allocation = unlimited;
  /// The fast tier's chunks together are no larger than this. The slow tier takes the rest.
  std::size_t fast_capacity = unlimited;
};

enum class Tier : std::uint8_t { fast, slow };

/// One allocation that a plan needs.
struct PlannedChunk {
  Tier tier = Tier::fast;
  std::size_t bytes = 0;
  /// The largest alignment among its buffers.
  std::size_t alignment = 1;

  bool operator==(const PlannedChunk&) const = default;
};

/// A request and its place. A buffer of no bytes is at the start of the first chunk.
struct PlannedBuffer {
  Tier tier = Tier::fast;
  /// An index into Plan::chunks.
  std::size_t chunk = 0;
  std::size_t offset = 0;
  std::size_t bytes = 0;
  std::size_t first_step = 0;
  std::size_t last_step = 0;
  /// Whether its first step overwrites the buffer that was at the same place.
  bool in_place = false;
  std::string label{};

  bool operator==(const PlannedBuffer&) const = default;
};

/// Where each buffer lives. See plan_memory.
struct Plan {
  /// The size of all chunks together.
  std::size_t bytes = 0;
  /// The most padded bytes that are live at one step, a buffer and the one it overwrites counting
  /// once. No placement of the same buffers needs less.
  std::size_t live_bytes = 0;
  /// Those of the fast tier come first.
  std::vector<PlannedChunk> chunks{};
  /// In the order of the requests.
  std::vector<PlannedBuffer> buffers{};

  [[nodiscard]] std::size_t bytes_in(Tier tier) const {
    std::size_t total = 0;
    for (const PlannedChunk& chunk : chunks) total += chunk.tier == tier ? chunk.bytes : 0;
    return total;
  }

  bool operator==(const Plan&) const = default;
};

}  // namespace tensorkit
