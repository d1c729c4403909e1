#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vulkan/vulkan_raii.hpp>

#include "tensorkit/core/context.hpp"
#include "tensorkit/gpu/queued_context.hpp"
#include "tensorkit/vk/error.hpp"
#include "tensorkit/vk/gpu.hpp"
#include "tensorkit/vk/queue.hpp"

namespace tensorkit::vulkan {

/// Hands out timestamps, from query pools that many of them share. Not thread-safe.
class Clock {
 public:
  explicit Clock(const Gpu& gpu)
      : gpu_(gpu),
        bits_(gpu.physical.getQueueFamilyProperties()[gpu.queue_family].timestampValidBits) {}

  std::unique_ptr<detail::Timestamp> read(gpu::QueuedContext& context, Queue& queue) {
    if (bits_ == 0) detail::fail("Vulkan: the queue of ", context.name(), " has no timestamps");
    Encoder& encoder = queue.after_all();
    if (!page_ || used_ == page_size) {
      auto fresh = checked("making a query pool", [this] {
        return std::make_shared<vk::raii::QueryPool>(
            gpu_.device, vk::QueryPoolCreateInfo({}, vk::QueryType::eTimestamp, page_size));
      });
      context.retire(std::exchange(page_, std::move(fresh)));
      encoder.reset_queries(**page_, page_size);
      used_ = 0;
    }
    encoder.write_timestamp(**page_, used_);
    return std::make_unique<Reading>(context.share(), *this, used_++);
  }

 private:
  static constexpr std::uint32_t page_size = 256;

  class Reading final : public detail::Timestamp {
   public:
    Reading(std::shared_ptr<detail::Context> context, const Clock& clock, std::uint32_t query)
        : context_(std::move(context)), clock_(clock), page_(clock.page_), query_(query) {}

    double seconds_since(const Timestamp& earlier) const override {
      const std::uint64_t elapsed = ticks() - static_cast<const Reading&>(earlier).ticks();
      const std::uint64_t valid = ~std::uint64_t{0} >> (64 - clock_.bits_);
      return static_cast<double>(elapsed & valid) * clock_.gpu_.properties.limits.timestampPeriod *
             1e-9;
    }

   private:
    std::uint64_t ticks() const {
      const auto [result, value] = checked("reading a timestamp", [this] {
        return page_->getResult<std::uint64_t>(query_, 1, 8, vk::QueryResultFlagBits::e64);
      });
      if (result != vk::Result::eSuccess)
        detail::fail("Vulkan: the queue has not reached a timestamp");
      return value;
    }

    std::shared_ptr<detail::Context> context_;
    const Clock& clock_;
    std::shared_ptr<const vk::raii::QueryPool> page_;
    std::uint32_t query_;
  };

  const Gpu& gpu_;
  std::uint32_t bits_;
  std::shared_ptr<const vk::raii::QueryPool> page_;
  std::uint32_t used_ = 0;
};

}  // namespace tensorkit::vulkan
