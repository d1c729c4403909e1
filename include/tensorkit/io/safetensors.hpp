#pragma once

// Needs nlohmann/json and POSIX, and so is not part of tensorkit.hpp.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/io/convert.hpp"
#include "tensorkit/io/file.hpp"
#include "tensorkit/io/json.hpp"
#include "tensorkit/io/safetensors_header.hpp"
#include "tensorkit/io/safetensors_writer.hpp"
#include "tensorkit/ops/create.hpp"

namespace tensorkit {

/// Named tensors on disk. Opening checks every header, and reads no tensor.
class Safetensors {
 public:
  /// `path` is one file, the .json index of several, or a model's folder that has either.
  explicit Safetensors(const std::filesystem::path& path) : path_(located(path)) {
    if (path_.extension() == ".json") {
      open_shards();
      return;
    }
    const auto shard = std::make_shared<const Shard>(path_);
    metadata_ = shard->header.metadata;
    for (const auto& [name, tensor] : shard->header.tensors) shards_.emplace(name, shard);
  }

  /// In alphabetical order.
  std::vector<std::string> names() const {
    std::vector<std::string> all;
    all.reserve(shards_.size());
    for (const auto& [name, shard] : shards_) all.push_back(name);
    return all;
  }

  bool contains(const std::string& name) const { return shards_.contains(name); }
  const Metadata& metadata() const { return metadata_; }
  /// As the format spells it: "BF16".
  std::string_view dtype(const std::string& name) const { return stored(name).type.name; }

  Shape shape(const std::string& name) const {
    const std::vector<std::int64_t>& extents = stored(name).shape;
    if (extents.size() > max_rank) {
      refuse(name, " has ", extents.size(), " axes, above the limit of ", max_rank);
    }
    detail::checked_count(name, extents);
    return extents;
  }

  /// The tensor's bytes as they are stored, whatever its dtype.
  std::string bytes(const std::string& name) const {
    const detail::StoredTensor& tensor = stored(name);
    return shard(name).file.read(shard(name).header.data_begin + tensor.begin,
                                 tensor.end - tensor.begin);
  }

  /// Converts to T. Reals round to nearest, and never become integers; integers must fit.
  template <Element T, Device D>
  Tensor<T, D> load(const D& device, const std::string& name) const {
    Tensor<T, D> tensor = empty<T>(device, shape(name));
    load_into(tensor, name);
    return tensor;
  }

  /// The same into a tensor of that shape, such as some rows of a larger one.
  template <Element T, Device D>
  void load_into(const Tensor<T, D>& target, const std::string& name) const {
    if (target.is_contiguous()) return read(target.view(), name, detail::converter_from<T>);
    require_shape(name, target.shape());
    target.assign(load<T>(target.device(), name));
  }

  /// For a tensor whose types are erased. It must be contiguous.
  TENSORKIT_ON_DEMAND
  void load_into(const detail::View& target, const std::string& name) const {
    if (!target.layout.is_contiguous()) refuse(name, " needs a contiguous target");
    with_element(target.type, [&]<class T>(T) { read(target, name, detail::converter_from<T>); });
  }

  void require_shape(const std::string& name, const Shape& wanted) const {
    if (shape(name) != wanted) refuse(name, " has shape ", shape(name), ", not ", wanted);
  }

 private:
  struct Shard {
    explicit Shard(const std::filesystem::path& path) : file(path), header(file) {}

    InputFile file;
    detail::SafetensorsHeader header;
  };

  static std::filesystem::path located(const std::filesystem::path& path) {
    std::error_code ignored;
    if (!std::filesystem::is_directory(path, ignored)) return path;
    for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
      if (std::filesystem::exists(path / name, ignored)) return path / name;
    }
    detail::fail(path.string(), ": it has no model.safetensors or model.safetensors.index.json");
  }

  void open_shards() {
    const nlohmann::json index = read_json_object(path_);
    const auto map = index.find("weight_map");
    if (map == index.end() || !map->is_object()) {
      detail::fail(path_.string(), ": it has no weight_map object");
    }
    std::map<std::string, std::shared_ptr<const Shard>> opened;
    for (const auto& [name, value] : map->items()) {
      const std::string file = value.is_string() ? value.get<std::string>() : "";
      if (file.empty() || std::filesystem::path(file).has_parent_path()) {
        refuse(name, " maps to ", value.dump(), ", which is not a file's name in this folder");
      }
      std::shared_ptr<const Shard>& shard = opened[file];
      if (!shard) {
        shard = std::make_shared<const Shard>(path_.parent_path() / file);
        metadata_.insert(shard->header.metadata.begin(), shard->header.metadata.end());
      }
      if (!shard->header.tensors.contains(name)) refuse(name, " is not in ", file);
      shards_.emplace(name, shard);
    }
  }

  [[noreturn]] void refuse(const detail::Printable auto&... why) const {
    detail::fail(path_.string(), ": tensor ", why...);
  }

  const Shard& shard(const std::string& name) const {
    const auto found = shards_.find(name);
    if (found == shards_.end()) refuse(name, " is missing");
    return *found->second;
  }

  const detail::StoredTensor& stored(const std::string& name) const {
    return shard(name).header.tensors.at(name);
  }

  /// Goes in pieces that stay in the cache between the file, the conversion and the upload.
  void read(const detail::View& target, const std::string& name,
            detail::Converter (*converter_from)(std::string_view)) const {
    constexpr std::int64_t piece_size = 1 << 18;
    require_shape(name, target.shape());
    const detail::StoredTensor& tensor = stored(name);
    const detail::Converter convert = converter_from(tensor.type.name);
    if (convert == nullptr) {
      refuse(name, " is ", tensor.type.name, ", which cannot be loaded as ", target.type);
    }
    if (detail::dry_run != nullptr) return;
    const Shard& source = shard(name);
    const bool converts = tensor.type.name != detail::stored_name(target.type);
    const std::size_t stored_size = tensor.type.bits / 8;
    const std::int64_t count = target.shape().count();
    const auto most = static_cast<std::size_t>((std::min)(count, piece_size));
    std::vector<std::byte> raw(most * stored_size);
    std::vector<std::byte> converted(converts ? most * size_of(target.type) : 0);
    for (std::int64_t done = 0; done < count; done += piece_size) {
      const auto size = static_cast<std::size_t>((std::min)(count - done, piece_size));
      source.file.read(source.header.data_begin + tensor.begin + done * stored_size,
                       size * stored_size, raw.data());
      if (converts && !convert(raw.data(), converted.data(), size)) {
        refuse(name, " has a value that does not fit ", target.type);
      }
      const auto piece = detail::Layout::contiguous({size}, target.layout.offset + done);
      detail::upload("load", (converts ? converted : raw).data(),
                     detail::Bytes(target.with(piece)));
    }
  }

  std::filesystem::path path_;
  Metadata metadata_;
  std::map<std::string, std::shared_ptr<const Shard>> shards_;  // by the names of the tensors
};

}  // namespace tensorkit
