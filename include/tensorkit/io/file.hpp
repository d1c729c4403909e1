#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <random>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "tensorkit/core/error.hpp"

// Files on POSIX. Every failure names the file and the system's reason.

namespace tensorkit {
namespace detail {

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  int get() const { return number_; }

 private:
  int number_;
};

[[noreturn]] inline void fail_with_errno(std::string_view action,
                                         const std::filesystem::path& path) {
  const std::string reason = std::generic_category().message(errno);
  fail(path.string(), ": cannot ", action, " it: ", reason);
}

}  // namespace detail

/// A file that stays the same one even if its name is given to another. Threads may share it.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path)
      : path_(std::move(path)), file_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (file_.get() < 0) detail::fail_with_errno("open", path_);
    if (std::error_code ignored; !std::filesystem::is_regular_file(path_, ignored)) {
      detail::fail(path_.string(), ": it is not a regular file");
    }
    const auto end = ::lseek(file_.get(), 0, SEEK_END);
    if (end < 0) detail::fail_with_errno("read", path_);
    size_ = static_cast<std::uint64_t>(end);
  }

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const { return size_; }

  void read(std::uint64_t offset, std::size_t bytes, void* target) const {
    for (std::size_t done = 0; done < bytes;) {
      const auto got = ::pread(file_.get(), static_cast<char*>(target) + done, bytes - done,
                               static_cast<off_t>(offset + done));
      if (got == 0) detail::fail(path_.string(), ": it ends early, before byte ", offset + bytes);
      if (got < 0 && errno != EINTR) detail::fail_with_errno("read", path_);
      if (got > 0) done += static_cast<std::size_t>(got);
    }
  }

  std::string read(std::uint64_t offset, std::size_t bytes) const {
    std::string contents(bytes, '\0');
    read(offset, bytes, contents.data());
    return contents;
  }

  std::string read_all() const { return read(0, size_); }

 private:
  std::filesystem::path path_;
  detail::Descriptor file_;
  std::uint64_t size_ = 0;
};

/// Writes a draft beside `path`, which `commit` puts in its place. Whenever the process or the
/// machine stops, `path` holds all of the old contents or all of the new.
class AtomicFile {
 public:
  /// Only a process that is killed leaves a draft behind.
  static constexpr std::string_view draft_extension = ".tk-draft";

  explicit AtomicFile(std::filesystem::path path)
      : path_(std::move(path)),
        draft_(detail::text(path_.string(), ".", std::random_device{}(), draft_extension)),
        file_(::open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
    if (file_.get() < 0) detail::fail_with_errno("write", path_);
  }
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile() { ::unlink(draft_.c_str()); }

  void write(std::string_view bytes) {
    while (!bytes.empty()) {
      const auto written = ::write(file_.get(), bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) detail::fail_with_errno("write", path_);
      if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
    }
  }

  void commit() {
    if (::fsync(file_.get()) != 0 || ::rename(draft_.c_str(), path_.c_str()) != 0) {
      detail::fail_with_errno("write", path_);
    }
    // The new name lasts once its folder is on the disk. Not every file system can be asked.
    const detail::Descriptor folder(
        ::open(("." / path_).parent_path().c_str(), O_RDONLY | O_CLOEXEC));
    ::fsync(folder.get());
  }

 private:
  std::filesystem::path path_;
  std::filesystem::path draft_;
  detail::Descriptor file_;
};

/// Replaces a file's contents atomically.
inline void write_file(const std::filesystem::path& path, std::string_view contents) {
  AtomicFile file(path);
  file.write(contents);
  file.commit();
}

}  // namespace tensorkit
