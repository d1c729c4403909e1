#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <utility>

#include "tensorkit/core/context.hpp"
#include "tensorkit/core/dry_run.hpp"
#include "tensorkit/core/launch.hpp"
#include "tensorkit/core/view.hpp"

// Moving contiguous views between the host and devices. A GPU's bytes pass through staging
// buffers in Memory::host, and every copy is a launch, so it keeps its place in the queue.

namespace tensorkit::detail {

/// Large transfers go in pieces of this size, which bounds the staging memory.
inline constexpr std::int64_t staging_piece_bytes = std::int64_t{16} << 20;

inline constexpr Kernel copy_kernel{
    .run = [](const Launch& launch) { launch.context->copy(launch); }};

/// Copies between two buffers that the host reaches, once the launch's context has caught up.
inline constexpr Kernel host_copy_kernel{
    .run =
        [](const Launch& launch) {
          launch.context->sync();
          const Operand& source = launch.operands[0];
          std::memcpy(launch.operands[1].host(), source.host(),
                      static_cast<std::size_t>(source.layout.shape[0]));
        },
    .on_host = true};

/// Part of a buffer.
struct Bytes {
  Buffer* buffer = nullptr;
  std::int64_t begin = 0;
  std::int64_t size = 0;

  explicit Bytes(const BufferRef& whole)
      : buffer(whole.get()), size(static_cast<std::int64_t>(whole->bytes)) {}
  explicit Bytes(const View& contiguous)
      : buffer(&contiguous.checked_buffer()),
        begin(contiguous.layout.offset * size_of(contiguous.type)),
        size(contiguous.shape().count() * size_of(contiguous.type)) {}

  Context& context() const { return *buffer->context; }
  std::byte* host() const { return buffer->place.host + begin; }
  Operand operand(Access access) const {
    return {buffer, Layout::contiguous({size}, begin), DType::u8, access};
  }

  /// At most `most` bytes, from `offset` on.
  Bytes piece(std::int64_t offset, std::int64_t most = staging_piece_bytes) const {
    Bytes part = *this;
    part.begin += offset;
    part.size = (std::min)(size - offset, most);
    return part;
  }
};

TENSORKIT_OUTLINE inline void copy_bytes(std::string_view op, const Kernel& kernel,
                                         const Bytes& from, const Bytes& to) {
  if (from.size == 0) return;
  const std::array operands{from.operand(Access::read), to.operand(Access::write)};
  submit({.name = op, .kernel = &kernel, .context = &from.context(), .operands = operands});
}

inline BufferRef new_staging(const Bytes& bytes) {
  return allocate_placed(bytes.context(), static_cast<std::size_t>(bytes.size), Memory::host);
}

/// Queues a write of the host's `values`, which are no longer needed when this returns.
inline void upload(std::string_view op, const void* values, const Bytes& to) {
  if (to.size == 0) return;
  if (to.context().is_host() && interceptor == nullptr) {
    to.buffer->note_write();
    std::memmove(to.host(), values, static_cast<std::size_t>(to.size));
    return;
  }
  for (std::int64_t offset = 0; offset < to.size; offset += staging_piece_bytes) {
    const Bytes piece = to.piece(offset);
    const BufferRef staging = new_staging(piece);
    if (dry_run == nullptr) {
      std::memcpy(staging->place.host, static_cast<const std::byte*>(values) + offset,
                  staging->bytes);
    }
    copy_bytes(op, copy_kernel, Bytes(staging), piece);
  }
}

/// A snapshot on its way to the host.
class Download {
 public:
  Download(std::string_view op, const Bytes& from) {
    require_not_recording(op);
    staging_ = new_staging(from);
    copy_bytes(op, copy_kernel, from, Bytes(staging_));
    ticket_ = from.context().flush();
  }

  bool ready() const { return staging_->context->reached(ticket_); }
  std::size_t bytes() const { return staging_->bytes; }

  void finish(void* values) const {
    staging_->context->wait(ticket_);
    if (bytes() != 0) std::memcpy(values, staging_->place.host, bytes());
  }

 private:
  BufferRef staging_;
  Ticket ticket_ = 0;
};

TENSORKIT_COLD inline void download_staged(std::string_view op, const Bytes& from, void* values) {
  if (from.size == 0) from.context().sync();
  for (std::int64_t offset = 0; offset < from.size; offset += staging_piece_bytes) {
    Download(op, from.piece(offset)).finish(static_cast<std::byte*>(values) + offset);
  }
}

/// Waits for the queue and reads.
inline void download(std::string_view op, const Bytes& from, void* values) {
  require_not_recording(op);
  if (from.size == 0 || !from.context().is_host()) return download_staged(op, from, values);
  std::memcpy(values, from.host(), static_cast<std::size_t>(from.size));
}

/// Copies between any two devices. The host waits when the bytes leave a GPU.
inline void transfer(std::string_view op, const Bytes& from, const Bytes& to) {
  if (same_device(from.context(), to.context())) return copy_bytes(op, copy_kernel, from, to);
  for (std::int64_t offset = 0; offset < from.size; offset += staging_piece_bytes) {
    const Bytes source = from.piece(offset);
    const Bytes target = to.piece(offset);
    const BufferRef outbound = source.context().is_host() ? BufferRef() : new_staging(source);
    const BufferRef inbound = target.context().is_host() ? BufferRef() : new_staging(target);
    if (outbound) copy_bytes(op, copy_kernel, source, Bytes(outbound));
    copy_bytes(op, host_copy_kernel, outbound ? Bytes(outbound) : source,
               inbound ? Bytes(inbound) : target);
    if (inbound) copy_bytes(op, copy_kernel, Bytes(inbound), target);
  }
}

}  // namespace tensorkit::detail
