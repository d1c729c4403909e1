#include "dataset.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <memory>
#include <stdexcept>

namespace {

namespace fs = std::filesystem;
using Bytes = std::vector<std::uint8_t>;

[[noreturn]] void refuse(const fs::path& file, const std::string& cause) {
  throw std::runtime_error(file.string() + ": " + cause);
}

Bytes decompress(const fs::path& file) {
  constexpr std::size_t limit = std::size_t{1} << 30U;
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> in(gzopen(file.string().c_str(), "rb"), gzclose);
  if (!in) {
    refuse(file,
           std::strerror(errno) +
               std::string("; install dataset-fashion-mnist, or name its folder with --data"));
  }
  Bytes bytes;
  std::array<std::uint8_t, 65536> block{};
  for (int count = 0; (count = gzread(in.get(), block.data(), block.size())) > 0;) {
    bytes.insert(bytes.end(), block.begin(), block.begin() + count);
    if (bytes.size() > limit) refuse(file, "it unpacks to more than the limit of 1 GiB");
  }
  int status = Z_OK;
  gzerror(in.get(), &status);
  if (status == Z_ERRNO) refuse(file, std::strerror(errno));
  if (status == Z_BUF_ERROR) refuse(file, "the file is cut short");
  if (status != Z_OK) refuse(file, "the compressed data is damaged");
  return bytes;
}

/// An IDX file is big-endian words (a type code with the rank, then each extent) and then values.
Bytes read_idx(const fs::path& file, const std::string& kind, const std::vector<int>& item_shape) {
  Bytes bytes = decompress(file);
  std::size_t at = 0;
  const auto next_word = [&] {
    if (bytes.size() < at + 4) refuse(file, "the file is cut short within its header");
    std::size_t word = 0;
    for (int i = 0; i < 4; ++i) word = (word << 8U) | bytes[at++];
    return word;
  };
  constexpr std::size_t unsigned_bytes = 0x800;
  if (next_word() != unsigned_bytes + 1 + item_shape.size()) {
    refuse(file, "this is not an IDX file of " + kind);
  }
  std::size_t promised = next_word();
  if (promised == 0) refuse(file, "it holds no " + kind);
  for (const std::size_t extent : item_shape) {
    if (next_word() != extent) refuse(file, "its images are not 28 by 28");
    promised *= extent;
  }
  bytes.erase(bytes.begin(), bytes.begin() + static_cast<std::ptrdiff_t>(at));
  if (bytes.size() != promised) {
    refuse(file, std::string("the file is ") +
                     (bytes.size() < promised ? "cut short" : "too long") + ": it holds " +
                     std::to_string(bytes.size()) + " bytes of " + kind + ", and its header says " +
                     std::to_string(promised));
  }
  return bytes;
}

}  // namespace

Dataset read_dataset(const fs::path& folder, const std::string& part) {
  const fs::path image_file = folder / (part + "-images-idx3-ubyte.gz");
  const fs::path label_file = folder / (part + "-labels-idx1-ubyte.gz");
  Bytes pixels = read_idx(image_file, "images", {image_side, image_side});
  const Bytes labels = read_idx(label_file, "labels", {});
  if (const std::size_t images = pixels.size() / pixel_count; labels.size() != images) {
    refuse(label_file, "it holds " + std::to_string(labels.size()) + " labels for " +
                           std::to_string(images) + " images");
  }
  if (const int highest = std::ranges::max(labels); highest >= class_count) {
    refuse(label_file, "label " + std::to_string(highest) + " is not one of the 10 classes");
  }
  return {std::move(pixels), {labels.begin(), labels.end()}};
}
