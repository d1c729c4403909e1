#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tensorkit/core/buffer.hpp"
#include "tensorkit/core/dtype.hpp"
#include "tensorkit/core/layout.hpp"

namespace tensorkit::detail {

struct Launch;
struct Program;

enum class Access : std::uint8_t {
  read,
  write,
  update,
  scratch,  ///< The kernel's own working memory: its contents mean nothing before or after.
};

/// A view that a launch reads or writes. With no buffer it stands for its own offsets: an index.
struct Operand {
  Buffer* buffer = nullptr;
  Layout layout{};
  DType type = DType::u8;
  Access access = Access::read;

  bool writes() const { return access != Access::read; }
  bool reads() const { return access == Access::read || access == Access::update; }

  /// The bytes that a launch must move through this operand.
  std::size_t traffic() const {
    if (buffer == nullptr || access == Access::scratch) return 0;
    const std::int64_t passes = access == Access::update ? 2 : 1;
    return static_cast<std::size_t>(layout.stored_count() * size_of(type) * passes);
  }

  /// Of the view's first element, as kernels see it.
  std::uint64_t address() const {
    return buffer->place.address + static_cast<std::uint64_t>(layout.offset * size_of(type));
  }

  /// Of the view's first element, in memory that the host can reach.
  template <class T = std::byte>
  T* host() const {
    return reinterpret_cast<T*>(buffer->place.host + layout.offset * size_of(type));
  }

  /// The addresses touched. In an unplaced buffer they count from its start.
  Interval addresses() const {
    const Interval span = layout.span();
    const auto base = static_cast<std::int64_t>(buffer->place.address);
    return {base + span.begin * size_of(type), base + span.end * size_of(type)};
  }
};

/// Whether two views on one device may share bytes. Wrapped memory can, across buffers.
inline bool may_overlap(const Operand& a, const Operand& b) {
  if (a.buffer == nullptr || b.buffer == nullptr) return false;
  const bool comparable = a.buffer == b.buffer || (a.buffer->origin != Buffer::Origin::unplaced &&
                                                   b.buffer->origin != Buffer::Origin::unplaced);
  return comparable && a.addresses().overlaps(b.addresses());
}

/// Whether two overlapping views put every position at the same address.
inline bool coincide(const Operand& a, const Operand& b) {
  return size_of(a.type) == size_of(b.type) && a.address() == b.address() &&
         a.layout.same_walk(b.layout);
}

/// One compiled kernel of one back end.
struct Kernel {
  /// Queues the launch on its context. A CPU runs it before returning.
  void (*run)(const Launch&);
  /// The formula, for the families that have one.
  const Program* program = nullptr;
  /// An output may coincide with inputs.
  bool in_place = false;
  /// The host does the work, so queued launches that touch its operands must have finished.
  bool on_host = false;
};

/// One kernel call as plain data. It borrows its arrays: whoever keeps a launch copies them.
/// kernels/ says, family by family, what the operands and parameters mean.
struct Launch {
  std::string_view name;  ///< The op as users know it. A string literal.
  const Kernel* kernel = nullptr;
  Context* context = nullptr;
  std::span<const Operand> operands;
  std::span<const std::uint32_t> scalars{};  ///< The host scalars of a Program.
  std::span<const std::byte> parameter_bytes{};

  template <class Parameters>
    requires std::is_trivially_copyable_v<Parameters>
  Parameters parameters() const {
    Parameters value{};
    std::memcpy(&value, parameter_bytes.data(), sizeof value);
    return value;
  }
};

template <class Parameters>
  requires std::is_trivially_copyable_v<Parameters>
std::span<const std::byte> bytes_of(const Parameters& parameters) {
  return std::as_bytes(std::span(&parameters, 1));
}

/// Stands between one thread's ops and their devices: a recorder or a profiler.
class Interceptor {
 public:
  virtual void launch(const Launch& launch) = 0;
  /// Memory for a new tensor.
  virtual BufferRef allocate(Context& context, std::size_t bytes) = 0;
  /// Whether launches are kept for later, so that their results cannot be read yet.
  virtual bool defers() const = 0;
  /// Whether one of the launches kept so far writes this buffer.
  virtual bool defers_write(const Buffer& /*buffer*/) const { return false; }

 protected:
  Interceptor() = default;
  ~Interceptor() = default;
};

inline thread_local Interceptor* interceptor = nullptr;

/// Installs an interceptor, or none, on this thread for as long as it lives.
class InterceptorScope {
 public:
  explicit InterceptorScope(Interceptor* next) : previous_(std::exchange(interceptor, next)) {}
  InterceptorScope(const InterceptorScope&) = delete;
  InterceptorScope& operator=(const InterceptorScope&) = delete;
  ~InterceptorScope() { interceptor = previous_; }

 private:
  Interceptor* previous_;
};

/// The one path by which work reaches a device.
inline void submit(const Launch& launch) {
  for (const Operand& operand : launch.operands) {
    if (operand.writes()) operand.buffer->note_write();
  }
  if (interceptor != nullptr) [[unlikely]] {
    interceptor->launch(launch);
  } else {
    launch.kernel->run(launch);
  }
}

/// Whether GPU launches are repeated on the CPU and compared: see debug/check.hpp.
inline std::atomic<bool>& checking() {
  static std::atomic<bool> enabled{[] {
    const char* value = std::getenv("TENSORKIT_CHECK");  // NOLINT(concurrency-mt-unsafe)
    const std::string_view setting = value != nullptr ? value : "";
    return !setting.empty() && setting != "0";
  }()};
  return enabled;
}

inline bool recording() { return interceptor != nullptr && interceptor->defers(); }

}  // namespace tensorkit::detail
