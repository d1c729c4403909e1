#pragma once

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
#include "tensorkit/io/descriptor.hpp"

// Every failure names the file and the system's reason.

namespace tensorkit {
namespace detail {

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
      : path_(std::move(path)), file_(detail::Descriptor::to_read(path_)) {
    if (!file_.is_open()) detail::fail_with_errno("open", path_);
    if (std::error_code ignored; !std::filesystem::is_regular_file(path_, ignored)) {
      detail::fail(path_.string(), ": it is not a regular file");
    }
    const std::int64_t end = file_.size();
    if (end < 0) detail::fail_with_errno("read", path_);
    size_ = static_cast<std::uint64_t>(end);
  }

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const { return size_; }

  void read(std::uint64_t offset, std::size_t bytes, void* target) const {
    for (std::size_t done = 0; done < bytes;) {
      const auto got = file_.read(offset + done, bytes - done, static_cast<char*>(target) + done);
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
        file_(detail::Descriptor::create(draft_)) {
    if (!file_.is_open()) detail::fail_with_errno("write", path_);
  }
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile() {
    file_ = {};
    std::error_code ignored;
    std::filesystem::remove(draft_, ignored);
  }

  void write(std::string_view bytes) {
    while (!bytes.empty()) {
      const auto written = file_.write(bytes);
      if (written < 0 && errno != EINTR) detail::fail_with_errno("write", path_);
      if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
    }
  }

  void commit() {
    if (!file_.sync()) detail::fail_with_errno("write", path_);
    file_ = {};  // Windows renames no open file.
    std::error_code error;
    std::filesystem::rename(draft_, path_, error);
    if (error) detail::fail(path_.string(), ": cannot write it: ", error.message());
    // The new name lasts once its folder is on the disk. Not every file system can be asked.
    const auto folder = detail::Descriptor::to_read(("." / path_).parent_path());
    if (folder.is_open()) folder.sync();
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
