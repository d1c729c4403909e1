#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <string_view>
#include <utility>

namespace tensorkit::detail {

/// Owns a file descriptor, on POSIX or under MinGW. A call that fails sets errno.
class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (is_open()) ::close(number_);
  }

  /// Does not wait for the writer of a pipe.
  static Descriptor to_read(const std::filesystem::path& path) { return {path, O_RDONLY}; }
  /// Fails if the file exists.
  static Descriptor create(const std::filesystem::path& path) {
    return {path, O_WRONLY | O_CREAT | O_EXCL};
  }

  bool is_open() const { return number_ >= 0; }

  /// Returns how many bytes it wrote, or -1.
  std::int64_t write(std::string_view bytes) const {
    return ::write(number_, bytes.data(), at_once(bytes.size()));
  }

  // `read` returns a count likewise, and threads may share it. `sync` waits for the disk.
#ifdef _WIN32
  std::int64_t size() const { return ::_filelengthi64(number_); }
  bool sync() const { return ::_commit(number_) == 0; }
  std::int64_t read(std::uint64_t offset, std::size_t bytes, void* target) const {
    static std::mutex position;
    const std::lock_guard held(position);
    if (::_lseeki64(number_, static_cast<std::int64_t>(offset), SEEK_SET) < 0) return -1;
    return ::_read(number_, target, at_once(bytes));
  }

 private:
  Descriptor(const std::filesystem::path& path, int flags)
      : number_(::_wopen(path.c_str(), flags | O_BINARY | O_NOINHERIT, 0666)) {}
#else
  std::int64_t size() const { return ::lseek(number_, 0, SEEK_END); }
  bool sync() const { return ::fsync(number_) == 0; }
  std::int64_t read(std::uint64_t offset, std::size_t bytes, void* target) const {
    return ::pread(number_, target, at_once(bytes), static_cast<off_t>(offset));
  }

 private:
  Descriptor(const std::filesystem::path& path, int flags)
      : number_(::open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666)) {}
#endif

  /// Windows and macOS refuse 2 GiB in one call.
  static unsigned at_once(std::size_t bytes) {
    return static_cast<unsigned>((std::min)(bytes, std::size_t{1} << 30U));
  }

  int number_ = -1;
};

}  // namespace tensorkit::detail
