#pragma once

#include <cstdint>
#include <vector>

#include "tensorkit/core/launch.hpp"
#include "tensorkit/core/transfer.hpp"
#include "tensorkit/cpu/cpu.hpp"

namespace tensorkit::detail {

/// A launch on host copies of its operands. Each operand has a copy of its own, so a launch that
/// works in place needs no care.
class Mirror {
 public:
  /// Waits for the launch's device, and copies what the operands hold now.
  explicit Mirror(const Launch& launch)
      : launch_(launch), operands_(launch.operands.begin(), launch.operands.end()) {
    Context& host = Cpu().context();
    for (Operand& operand : operands_) {
      if (operand.buffer == nullptr) continue;
      const Interval span = operand.layout.span();
      const View touched{BufferRef::share(operand.buffer),
                         Layout::contiguous({span.size()}, span.begin), operand.type};
      const View copy = new_view(launch.name, host, operand.type, touched.shape());
      download(launch.name, Bytes(touched), copy.buffer->place.host);
      operand.buffer = buffers_.emplace_back(copy.buffer).get();
      operand.layout.offset -= span.begin;
    }
    launch_.context = &host;
    launch_.operands = operands_;
  }

  Mirror(const Mirror&) = delete;
  Mirror& operator=(const Mirror&) = delete;
  ~Mirror() = default;

  const Launch& launch() const { return launch_; }

 private:
  Launch launch_;
  std::vector<Operand> operands_;
  std::vector<BufferRef> buffers_;
};

/// The element at row-major `position` of a host operand.
template <Element T>
T& element_at(const Operand& operand, std::int64_t position) {
  return operand.host<T>()[operand.layout.offset_of(position) - operand.layout.offset];
}

}  // namespace tensorkit::detail
