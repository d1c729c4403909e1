#pragma once

#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <sstream>
#include <string>
#include <string_view>

namespace tensorkit::test {

/// A new, empty folder that goes with this object.
class ScratchFolder {
 public:
  ScratchFolder() { std::filesystem::create_directory(path_); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

  std::filesystem::path write(std::string_view name, std::string_view contents) const {
    std::filesystem::remove(path_ / name);  // Some file systems flush a file that is truncated.
    std::ofstream(path_ / name, std::ios::binary) << contents;
    return path_ / name;
  }

  std::string read(std::string_view name) const {
    std::ostringstream contents;
    contents << std::ifstream(path_ / name, std::ios::binary).rdbuf();
    return contents.str();
  }

  auto count(std::string_view folder = "") const {
    return std::distance(std::filesystem::directory_iterator(path_ / folder), {});
  }

 private:
  std::filesystem::path path_ = std::filesystem::temp_directory_path() /
                                ("tensorkit-" + std::to_string(std::random_device{}()));
};

}  // namespace tensorkit::test
