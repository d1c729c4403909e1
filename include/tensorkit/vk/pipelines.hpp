#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>
#include <vulkan/vulkan_raii.hpp>

#include "tensorkit/expr/program.hpp"
#include "tensorkit/vk/cache_file.hpp"
#include "tensorkit/vk/dispatch.hpp"
#include "tensorkit/vk/error.hpp"
#include "tensorkit/vk/gpu.hpp"
#include "tensorkit/vk/link.hpp"
#include "tensorkit/vk/program_constants.hpp"

namespace tensorkit::vulkan {

/// One specialization of a shader.
struct Pipeline {
  struct Key {
    const Shader* shader = nullptr;
    const detail::Program* program = nullptr;
    bool full_subgroups = false;
    std::size_t count = 0;
    std::array<std::uint32_t, max_constants> words{};

    bool operator==(const Key&) const = default;
  };

  bool is_compiled() const { return static_cast<bool>(*handle); }

  const Key* key = nullptr;
  vk::raii::Pipeline handle{nullptr};
};

/// Every specialization of a shader that a device has been asked for. Not thread-safe.
class Pipelines {
 public:
  /// `cache_path` may be empty.
  Pipelines(const Gpu& gpu, std::filesystem::path cache_path)
      : gpu_(gpu), cache_path_(std::move(cache_path)) {
    const vk::PushConstantRange range(vk::ShaderStageFlagBits::eCompute, 0, push_words * 4);
    layout_ = vk::raii::PipelineLayout(gpu.device, vk::PipelineLayoutCreateInfo({}, {}, range));
    const std::vector<std::uint8_t> saved = read_cache_file(cache_path_, gpu.properties);
    cache_ = vk::raii::PipelineCache(gpu.device,
                                     vk::PipelineCacheCreateInfo({}, saved.size(), saved.data()));
  }

  /// Shared by all pipelines: push constants, and no descriptors.
  vk::PipelineLayout layout() const { return *layout_; }

  /// It lives as long as this, and is of no use until it has been given to `compile`.
  Pipeline& get(const Dispatch& dispatch, const detail::Program* program) {
    if (dispatch.constants.size() > max_constants) {
      detail::fail("Vulkan: ", dispatch.shader.name, " has more than ", max_constants,
                   " constants");
    }
    Key key{&dispatch.shader, program, dispatch.full_subgroups && gpu_.features.subgroups,
            dispatch.constants.size()};
    std::copy(dispatch.constants.begin(), dispatch.constants.end(), key.words.begin());
    auto& [stored_key, pipeline] = *pipelines_.try_emplace(key).first;
    pipeline.key = &stored_key;
    return pipeline;
  }

  /// Compiles them side by side, since a driver takes up to seconds for each. They may repeat.
  void compile(std::vector<Pipeline*> wanted) {
    std::sort(wanted.begin(), wanted.end(), starts_sooner);
    wanted.erase(std::unique(wanted.begin(), wanted.end()), wanted.end());
    has_unsaved_ = true;
    std::atomic<std::size_t> next = 0;
    const auto work = [&] {
      for (std::size_t i = next++; i < wanted.size(); i = next++) {
        const Key& key = *wanted[i]->key;
        wanted[i]->handle = checked(detail::text("compiling the shader ", key.shader->name),
                                    [&] { return create(key); });
      }
    };
    const std::size_t threads = (std::max)(std::thread::hardware_concurrency(), 1U);
    std::vector<std::future<void>> workers((std::min)(wanted.size(), threads));
    for (auto& worker : workers) worker = std::async(std::launch::async, work);
    for (auto& worker : workers) worker.get();
  }

  const std::filesystem::path& cache_path() const { return cache_path_; }

  /// Writes the cache file, if there is one and it lacks some pipeline.
  std::error_code save() {
    if (cache_path_.empty() || !has_unsaved_) return {};
    const std::error_code error = write_cache_file(cache_path_, gpu_.properties, cache_.getData());
    has_unsaved_ = static_cast<bool>(error);
    return error;
  }

 private:
  using Key = Pipeline::Key;

  struct Hash {
    std::size_t operator()(const Key& key) const {
      const std::string_view bytes(reinterpret_cast<const char*>(key.words.data()), key.count * 4);
      const std::hash<const void*> address;
      return (std::hash<std::string_view>{}(bytes) ^ address(key.shader)) * 31 +
             address(key.program);
    }
  };

  /// Those likely to take longest come first: kernels whose subgroups work together, and then
  /// those with no formula or a long one.
  static bool starts_sooner(const Pipeline* a, const Pipeline* b) {
    const auto effort = [](const Key& key) {
      return std::tuple(key.full_subgroups, key.program == nullptr,
                        key.program != nullptr ? key.program->length : 0);
    };
    if (effort(*a->key) == effort(*b->key)) return std::less()(a, b);
    return effort(*a->key) > effort(*b->key);
  }

  vk::raii::ShaderModule module_for(const Key& key,
                                    std::span<const std::uint32_t> constants) const {
    const Shader& shader = *key.shader;
    auto code = gpu_.features.narrow_storage ? shader.narrow : shader.plain;
    std::vector<std::uint32_t> linked;
    if (key.program != nullptr) code = linked = link(code, *key.program, constants);
    return {gpu_.device, vk::ShaderModuleCreateInfo({}, code.size_bytes(), code.data())};
  }

  vk::raii::Pipeline create(const Key& key) const {
    std::vector<std::uint32_t> words(key.words.begin(), key.words.end());
    if (key.program != nullptr) append_program(*key.program, words);
    std::vector<vk::SpecializationMapEntry> entries;
    for (std::uint32_t id = 0; id < words.size(); ++id) {
      if (id < key.count || id >= max_constants) entries.emplace_back(id, id * 4, 4);
    }
    const vk::SpecializationInfo constants(static_cast<std::uint32_t>(entries.size()),
                                           entries.data(), words.size() * 4, words.data());
    const vk::raii::ShaderModule shader_module = module_for(key, words);
    vk::PipelineShaderStageCreateInfo stage({}, vk::ShaderStageFlagBits::eCompute, *shader_module,
                                            "main", &constants);
    const vk::PipelineShaderStageRequiredSubgroupSizeCreateInfoEXT size(
        gpu_.features.subgroup_size);
    if (key.full_subgroups) {
      stage.setFlags(vk::PipelineShaderStageCreateFlagBits::eRequireFullSubgroupsEXT)
          .setPNext(&size);
    }
    return {gpu_.device, cache_, vk::ComputePipelineCreateInfo({}, stage, *layout_)};
  }

  const Gpu& gpu_;
  std::filesystem::path cache_path_;
  vk::raii::PipelineLayout layout_{nullptr};
  vk::raii::PipelineCache cache_{nullptr};
  std::unordered_map<Key, Pipeline, Hash> pipelines_;
  bool has_unsaved_ = false;
};

}  // namespace tensorkit::vulkan
