#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/io/file.hpp"
#include "tensorkit/io/safetensors_header.hpp"
#include "tensorkit/ops/evaluate.hpp"

namespace tensorkit {

/// Collects tensors of any types on any devices, and saves them as one safetensors file.
class SafetensorsWriter {
 public:
  /// A contiguous tensor is not copied: `save` reads the values that it has then.
  template <Expression E>
  void add(const std::string& name, const E& tensor) {
    add(name, TensorOf<E>(tensor).contiguous().take_view());
  }

  /// For tensors whose types are erased, such as an optimizer's state. They must be contiguous.
  void add(const std::string& name, detail::View view) {
    view.checked_buffer();
    if (name == detail::metadata_key) detail::fail("safetensors: the name ", name, " is reserved");
    if (!view.layout.is_contiguous()) detail::fail("safetensors: ", name, " is not contiguous");
    if (!tensors_.emplace(name, std::move(view)).second) {
      detail::fail("safetensors: ", name, " was added twice");
    }
  }

  /// Waits for the devices. If it fails or is cut off, a file that was at `path` stays as it was.
  void save(const std::filesystem::path& path, const Metadata& metadata = {}) const {
    // With the widest types first, every tensor is aligned.
    std::vector<const Entry*> order;
    for (const std::int64_t width : {8, 4, 2, 1}) {
      for (const Entry& entry : tensors_) {
        if (size_of(entry.second.type) == width) order.push_back(&entry);
      }
    }
    const std::string json = header(order, metadata);
    const std::uint64_t length = json.size();
    AtomicFile file(path);
    file.write({reinterpret_cast<const char*>(&length), sizeof length});
    file.write(json);
    std::string values;
    for (const Entry* entry : order) {
      const detail::Bytes bytes(entry->second);
      for (std::int64_t done = 0; done < bytes.size; done += detail::staging_piece_bytes) {
        const detail::Bytes piece = bytes.piece(done);
        values.resize(static_cast<std::size_t>(piece.size));
        detail::download("save", piece, values.data());
        file.write(values);
      }
    }
    file.commit();
  }

 private:
  using Entry = std::pair<const std::string, detail::View>;

  static std::string header(const std::vector<const Entry*>& order, const Metadata& metadata) {
    nlohmann::json entries = nlohmann::json::object();
    if (!metadata.empty()) entries[std::string(detail::metadata_key)] = metadata;
    std::int64_t end = 0;
    for (const Entry* entry : order) {
      const auto& [name, view] = *entry;
      const std::int64_t begin = std::exchange(end, end + detail::Bytes(view).size);
      entries[name] = {{"dtype", detail::stored_name(view.type)},
                       {"shape", std::vector(view.shape().begin(), view.shape().end())},
                       {"data_offsets", {begin, end}}};
    }
    using enum nlohmann::json::error_handler_t;
    std::string json = entries.dump(-1, ' ', false, replace);
    if (json != entries.dump(-1, ' ', false, ignore)) {
      detail::fail("safetensors: a name or the metadata is not UTF-8");
    }
    json.resize(detail::round_up(json.size(), 8), ' ');
    if (json.size() > detail::max_header_bytes) {
      detail::fail("safetensors: a header of ", json.size(), " bytes is above the limit of ",
                   detail::max_header_bytes);
    }
    return json;
  }

  std::map<std::string, detail::View> tensors_;
};

}  // namespace tensorkit
