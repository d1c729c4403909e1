#pragma once

#include <array>
#include <filesystem>
#include <set>
#include <string>
#include <utility>

#include <tensorkit/io/safetensors.hpp>

#include "../common/refuse.hpp"
#include "blueprint.hpp"

/// The folder of one network: `job.model`, or that network's part of a whole pipeline.
inline std::filesystem::path network_folder(const Job& job) {
  return std::filesystem::is_directory(job.model / job.network) ? job.model / job.network
                                                                : job.model;
}

/// The weights in such a folder, under the names that today's diffusers gives them.
class WeightFile {
 public:
  explicit WeightFile(const Job& job) : path_(locate(job)), file_(path_) {}

  void read(const std::string& name, const tk::detail::View& target) {
    const std::string stored = stored_name(name);
    if (const auto type = file_.dtype(stored); type != "F32" && type != "F16" && type != "BF16") {
      refuse(path_.string(), ": tensor ", stored, " is ", type, ", not F32, F16 or BF16");
    }
    tk::detail::Layout layout = target.layout;
    // A matrix may be stored as a 1 x 1 convolution.
    while (layout.rank() > 1 && layout.rank() < file_.shape(stored).rank()) layout.push_axis(1, 1);
    file_.load_into(target.with(layout), stored);
    used_.insert(stored);
  }

  /// A tensor that the network has no place for means that it computes something else.
  void require_all_used() const {
    for (const std::string& name : file_.names()) {
      if (used_.contains(name) || name.starts_with("encoder.") || name.starts_with("quant_conv.")) {
        continue;
      }
      refuse(path_.string(), ": config.json describes a network with no tensor ", name);
    }
  }

 private:
  /// Of a folder that has both variants, it takes the one of the job's precision.
  static std::filesystem::path locate(const Job& job) {
    const std::filesystem::path folder = network_folder(job);
    std::array<std::string, 2> variants{"", ".fp16"};
    if (job.precision == "f16") std::swap(variants[0], variants[1]);
    for (const std::string& variant : variants) {
      for (const std::string& ending :
           {variant + ".safetensors", ".safetensors.index" + variant + ".json"}) {
        const std::filesystem::path path = folder / ("diffusion_pytorch_model" + ending);
        if (std::filesystem::exists(path)) return path;
      }
    }
    refuse(folder.string(), ": it has no diffusion_pytorch_model.safetensors, nor an fp16 variant");
  }

  /// Older files have other names for the VAE's attention.
  std::string stored_name(const std::string& name) const {
    using Renaming = std::pair<std::string_view, std::string_view>;
    for (const auto& [now, once] : {Renaming{"to_q", "query"}, Renaming{"to_k", "key"},
                                    Renaming{"to_v", "value"}, Renaming{"to_out.0", "proj_attn"}}) {
      const std::size_t at = name.find(now);
      if (at == std::string::npos) continue;
      std::string older = std::string(name).replace(at, now.size(), once);
      if (file_.contains(older)) return older;
    }
    return name;
  }

  std::filesystem::path path_;
  tk::Safetensors file_;
  std::set<std::string> used_;
};
