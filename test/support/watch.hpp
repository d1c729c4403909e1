#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "support/expect.hpp"
#include "support/views.hpp"
#include "tensorkit/core/launch.hpp"

// Watching what ops do besides giving results: the launches they make and the bytes they write.

namespace tensorkit::test {

/// While it lives, sees the calling thread's launches and allocations, and passes them on.
class Watcher : public detail::Interceptor {
 public:
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;

  void launch(const detail::Launch& launch) override {
    outer_ != nullptr ? outer_->launch(launch) : launch.kernel->run(launch);
  }
  detail::BufferRef allocate(detail::Context& context, std::size_t bytes) override {
    return context.allocate(bytes, detail::Memory::device);
  }
  bool defers() const override { return false; }

 protected:
  Watcher() : outer_(std::exchange(detail::interceptor, this)) {}
  ~Watcher() { detail::interceptor = outer_; }

 private:
  detail::Interceptor* outer_;
};

/// What a piece of code asked of its devices.
struct Work {
  std::vector<std::string> launches;  ///< Their names, in order.
  std::size_t bytes = 0;              ///< Allocated, in all.
};

inline Work work_of(const std::function<void()>& fn) {
  struct Log final : Watcher {
    void launch(const detail::Launch& launch) override {
      work.launches.emplace_back(launch.name);
      Watcher::launch(launch);
    }
    detail::BufferRef allocate(detail::Context& context, std::size_t bytes) override {
      work.bytes += bytes;
      return Watcher::allocate(context, bytes);
    }
    Work work;
  } log;
  fn();
  return log.work;
}

/// For a tensor made by `guarded`: no byte outside its elements has changed.
TENSORKIT_OUTLINE inline void expect_guards_intact(const detail::View& view,
                                                   Caller caller = Caller::current()) {
  std::vector<std::byte> bytes = bytes_in(view.buffer);
  const std::int64_t size = size_of(view.type);
  for (std::int64_t i = 0; i < view.shape().count(); ++i) {
    std::fill_n(bytes.begin() + view.layout.offset_of(i) * size, size, guard_byte);
  }
  for (std::int64_t at = 0; const std::byte byte : bytes) {
    if (byte != guard_byte) {
      return report(caller, detail::text("byte ", at - view.layout.offset * size, " of ", view.type,
                                         view.shape(), " is no element's, but was written"));
    }
    ++at;
  }
}

template <Element T, Device D>
void expect_guards_intact(const Tensor<T, D>& tensor, Caller caller = Caller::current()) {
  expect_guards_intact(tensor.view(), caller);
}

/// While it lives, every result and temporary that an op allocates starts as NaN and lies between
/// guard bytes, which are checked at the end. Not for use round a recording.
class GuardedAllocations final : public Watcher {
 public:
  explicit GuardedAllocations(Caller caller = Caller::current()) : caller_(caller) {}
  ~GuardedAllocations() {
    for (const detail::BufferRef& block : blocks_) {
      const std::vector<std::byte> bytes = bytes_in(block);
      if (std::count(bytes.begin(), bytes.begin() + margin_bytes, guard_byte) != margin_bytes ||
          std::count(bytes.end() - margin_bytes, bytes.end(), guard_byte) != margin_bytes) {
        report(caller_, detail::text("an op wrote outside its ", bytes.size() - 2 * margin_bytes,
                                     " bytes of output"));
      }
    }
  }

  detail::BufferRef allocate(detail::Context& context, std::size_t bytes) override {
    std::vector contents(bytes + 2 * margin_bytes, guard_byte);
    std::fill_n(contents.begin() + margin_bytes, bytes, poison_byte);
    const detail::BufferRef& block =
        blocks_.emplace_back(Watcher::allocate(context, contents.size()));
    detail::upload("guard", contents.data(), detail::Bytes(block));
    return context.borrow(block->place.advanced(margin_bytes), bytes,
                          std::make_shared<detail::BufferRef>(block));
  }

 private:
  Caller caller_;
  std::vector<detail::BufferRef> blocks_;
};

}  // namespace tensorkit::test
