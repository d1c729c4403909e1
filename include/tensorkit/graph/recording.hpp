#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/context.hpp"
#include "tensorkit/core/dry_run.hpp"
#include "tensorkit/core/launch.hpp"

namespace tensorkit::detail {

/// A launch that owns its arrays.
TENSORKIT_ON_DEMAND
class KeptLaunch {
 public:
  explicit KeptLaunch(const Launch& launch)
      : name_(launch.name),
        kernel_(launch.kernel),
        context_(launch.context),
        operands_(launch.operands.begin(), launch.operands.end()),
        scalars_(launch.scalars.begin(), launch.scalars.end()),
        parameters_(launch.parameter_bytes.begin(), launch.parameter_bytes.end()) {}

  Launch view() const { return {name_, kernel_, context_, operands_, scalars_, parameters_}; }
  std::vector<Operand>& operands() { return operands_; }

 private:
  std::string_view name_;
  const Kernel* kernel_;
  Context* context_;
  std::vector<Operand> operands_;
  std::vector<std::uint32_t> scalars_;
  std::vector<std::byte> parameters_;
};

/// Gives a buffer that was made while recording the bytes of `memory` from `offset` on.
TENSORKIT_ON_DEMAND
void place_within(Buffer& buffer, const BufferRef& memory, std::size_t offset) {
  buffer.owner = std::make_shared<BufferRef>(memory);
  buffer.place = memory->place.advanced(offset);
  buffer.memory = memory->memory;
  buffer.origin = Buffer::Origin::borrowed;
}

struct Recording {
  std::vector<KeptLaunch<>> launches;
  /// Made and dropped inside: they wait for a plan.
  std::vector<BufferRef> temporaries;
  /// All other buffers that the launches touch. They have memory of their own.
  std::vector<BufferRef> lasting;
  std::vector<Buffer*> written;  ///< Those of them that a run changes.
};

/// Keeps a thread's launches and runs none. Tensors made meanwhile get no memory yet.
TENSORKIT_ON_DEMAND
class Recorder final : public Interceptor {
 public:
  Recorder() = default;
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  /// If the recording failed, tensors that escaped from it refuse to be used.
  ~Recorder() {
    for (const BufferRef& buffer : fresh_) {
      if (buffer) buffer->origin = Buffer::Origin::abandoned;
    }
  }

  void launch(const Launch& launch) override {
    recording_.launches.emplace_back(launch);
    for (const Operand& operand : launch.operands) {
      if (operand.writes()) written_.insert(operand.buffer);
      if (operand.buffer == nullptr || operand.buffer->origin == Buffer::Origin::unplaced) continue;
      if (BufferRef& held = lasting_[operand.buffer]; !held)
        held = BufferRef::share(operand.buffer);
    }
  }

  BufferRef allocate(Context& context, std::size_t bytes) override {
    if (dry_run == nullptr) context.require_allocatable(bytes);  // A dry run only notes it.
    return fresh_.emplace_back(new Buffer{.context = context.share(),
                                          .destroy = [](Buffer* buffer) noexcept { delete buffer; },
                                          .bytes = bytes,
                                          .origin = Buffer::Origin::unplaced});
  }

  bool defers() const override { return true; }
  bool defers_write(const Buffer& buffer) const override { return written_.contains(&buffer); }

  /// Gives memory to the tensors that were made inside and are still held outside.
  Recording finish() && {
    for (BufferRef& buffer : fresh_) {
      if (buffer->references.load() == 1) {
        recording_.temporaries.push_back(std::move(buffer));
      } else {
        place_within(*buffer, allocate_placed(*buffer->context, buffer->bytes, Memory::device), 0);
        recording_.lasting.push_back(std::move(buffer));
      }
    }
    for (auto& [address, buffer] : lasting_) recording_.lasting.push_back(std::move(buffer));
    for (const BufferRef& buffer : recording_.lasting) {
      if (written_.contains(buffer.get())) recording_.written.push_back(buffer.get());
    }
    return std::move(recording_);
  }

 private:
  Recording recording_;
  std::vector<BufferRef> fresh_;
  std::map<const Buffer*, BufferRef> lasting_;
  std::set<const Buffer*> written_;
};

}  // namespace tensorkit::detail
