#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/ops/create.hpp"
#include "tensorkit/ops/index.hpp"
#include "tensorkit/ops/random.hpp"

namespace tensorkit {

struct DatasetOptions {
  /// This many neighbouring samples stay together when shuffled. It divides their number.
  std::int64_t shard = 1;
  std::uint64_t seed = 0;
};

/// Samples and their labels on a device, along the first axis, in an order that can be shuffled.
/// The data itself never moves.
template <Element X, Element Y, Device D>
class Dataset {
 public:
  struct Batch {
    Tensor<X, D> samples;
    Tensor<Y, D> labels;
  };

  Dataset(Tensor<X, D> samples, Tensor<Y, D> labels, const DatasetOptions& options = {})
      : all_{std::move(samples), std::move(labels)},
        shard_(options.shard),
        random_(detail::mix_bits(options.seed)) {
    const Shape& shape = all_.samples.shape();
    if (shape.empty() || all_.labels.rank() == 0 || all_.labels.shape()[0] != shape[0]) {
      detail::fail("dataset: samples ", shape, " and labels ", all_.labels.shape(),
                   " must have the same first extent");
    }
    if (shard_ < 1 || size() % shard_ != 0) {
      detail::fail("dataset: a shard of ", shard_, " does not divide ", size(), " samples");
    }
    if (size() > (std::numeric_limits<std::int32_t>::max)()) {
      detail::fail("dataset: ", size(), " samples is above the limit of 2^31 - 1");
    }
    for (std::int32_t sample = 0; sample < size(); ++sample) order_.push_back(sample);
    device_order_ = tensor(device(), order_);
  }

  std::int64_t size() const { return all_.samples.shape()[0]; }
  std::int64_t shard() const { return shard_; }
  D device() const { return all_.samples.device(); }

  void shuffle() { shuffle(size()); }

  /// Shuffles the first `count` samples of the present order, a whole number of shards.
  void shuffle(std::int64_t count) {
    if (count < 0 || count > size() || count % shard_ != 0) {
      detail::fail("shuffle: ", count, " is not a whole number of shards of ", shard_, " within ",
                   size(), " samples");
    }
    const auto start = [this](std::uint64_t shard) {
      return order_.begin() + static_cast<std::ptrdiff_t>(shard) * shard_;
    };
    for (auto left = static_cast<std::uint64_t>(count / shard_); left > 1; --left) {
      const std::uint64_t chosen = detail::mix_bits(random_++) % left;
      if (chosen != left - 1) std::swap_ranges(start(chosen), start(chosen + 1), start(left - 1));
    }
    device_order_ = tensor(device(), order_);
  }

  /// Positions [begin, end) of the present order.
  Batch batch(std::int64_t begin, std::int64_t end) const {
    const Tensor rows = device_order_.slice(0, begin, end);
    return {get_rows(all_.samples, rows), get_rows(all_.labels, rows)};
  }

 private:
  Batch all_;
  std::int64_t shard_;
  std::uint64_t random_;
  std::vector<std::int32_t> order_;
  Tensor<std::int32_t, D> device_order_;
};

}  // namespace tensorkit
