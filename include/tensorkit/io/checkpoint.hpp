#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "tensorkit/io/safetensors.hpp"
#include "tensorkit/train/optimizer.hpp"

// A checkpoint is a safetensors file whose metadata has a format version.

namespace tensorkit {
namespace detail {

inline constexpr const char* checkpoint_key = "tensorkit_checkpoint";
inline constexpr std::string_view checkpoint_version = "1";

}  // namespace detail

/// Saves an optimizer's `state()`, and any tensors appended to it, atomically. `metadata` is for
/// what the host knows, such as the position in the data.
inline void save_checkpoint(const std::filesystem::path& path, std::span<const StateTensor> state,
                            Metadata metadata = {}) {
  if (!metadata.emplace(detail::checkpoint_key, detail::checkpoint_version).second) {
    detail::fail("save_checkpoint: the key ", detail::checkpoint_key, " is reserved");
  }
  SafetensorsWriter writer;
  for (const auto& [name, view] : state) writer.add(name, view);
  writer.save(path, metadata);
}

class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& path)
      : path_(path.string()), file_(path), metadata_(file_.metadata()) {
    const auto version = metadata_.extract(detail::checkpoint_key);
    if (!version) detail::fail(path_, ": it is not a checkpoint: it has no format version");
    if (version.mapped() != detail::checkpoint_version) {
      detail::fail(path_, ": it has format version ", version.mapped(), ", but this program reads ",
                   detail::checkpoint_version);
    }
  }

  const Metadata& metadata() const { return metadata_; }

  /// Writes the saved bits into `state`, on whatever devices that is now. Throws, and changes
  /// nothing, unless the two have the same names, shapes and types.
  void restore(std::span<const StateTensor> state) const {
    for (const auto& [name, view] : state) {
      file_.require_shape(name, view.shape());
      if (file_.dtype(name) != detail::stored_name(view.type)) {
        detail::fail(path_, ": tensor ", name, " is ", file_.dtype(name), ", not ",
                     detail::stored_name(view.type));
      }
    }
    if (const std::size_t saved = file_.names().size(); saved != state.size()) {
      detail::fail(path_, ": it has ", saved, " tensors, but the state has ", state.size());
    }
    for (const auto& [name, view] : state) file_.load_into(view, name);
  }

 private:
  std::string path_;
  Safetensors file_;
  Metadata metadata_;
};

}  // namespace tensorkit
