#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/error.hpp"
#include "tensorkit/core/transfer.hpp"
#include "tensorkit/core/view.hpp"

namespace tensorkit {
namespace detail {

/// What becomes of tensors of which each rank has its own copy.
enum class Collective : std::uint8_t {
  sum,        ///< Of f32 values.
  broadcast,  ///< Of rank 0's bytes.
};

constexpr std::string_view name_of(Collective collective) {
  return collective == Collective::sum ? "all_reduce" : "broadcast";
}

/// The parts of tensors that travel together.
struct Bucket {
  std::vector<Bytes> parts;
  std::int64_t bytes = 0;
};

/// Tensors share a bucket while they fit, and one that is larger than a bucket is cut. The result
/// depends on sizes alone, so ranks agree on it wherever their tensors are.
TENSORKIT_ON_DEMAND
std::vector<Bucket> buckets_of(std::span<const View> tensors, std::int64_t bucket_bytes) {
  std::vector<Bucket> buckets;
  for (const View& tensor : tensors) {
    const Bytes whole(tensor);
    for (std::int64_t offset = 0; offset < whole.size; offset += bucket_bytes) {
      const Bytes part = whole.piece(offset, bucket_bytes);
      if (buckets.empty() || buckets.back().bytes + part.size > bucket_bytes)
        buckets.emplace_back();
      buckets.back().parts.push_back(part);
      buckets.back().bytes += part.size;
    }
  }
  return buckets;
}

}  // namespace detail

/// The processes that train copies of one model, each on its own data. <tensorkit/mpi.hpp> and
/// <tensorkit/cuda/nccl.hpp> have the two kinds, and an optimizer takes one in its StepOptions.
class Ranks {
 public:
  static constexpr std::int64_t default_bucket_bytes = std::int64_t{16} << 20;

  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  virtual ~Ranks() = default;

  /// This process's number, from 0.
  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Launches a collective on contiguous tensors, in place. All ranks must make the same calls,
  /// with the same sizes. It can be recorded, and this object must then outlive the graph.
  virtual void launch(detail::Collective collective,
                      std::span<const detail::View> tensors) const = 0;

 protected:
  explicit Ranks(std::int64_t bucket_bytes) : bucket_bytes_(bucket_bytes) {
    if (bucket_bytes < 4 || bucket_bytes > 1 << 30 || bucket_bytes % 4 != 0) {
      detail::fail("ranks: bucket_bytes is ", bucket_bytes, ", not a multiple of 4 up to 2^30");
    }
  }

  std::int64_t bucket_bytes() const { return bucket_bytes_; }

 private:
  std::int64_t bucket_bytes_;
};

}  // namespace tensorkit
