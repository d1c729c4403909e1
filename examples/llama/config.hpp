#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <tensorkit/ops/rope_options.hpp>

namespace tk = tensorkit;

/// What a Hugging Face config.json says of a Llama model.
struct Config {
  std::int64_t vocabulary = 0;
  std::int64_t width = 0;
  std::int64_t mlp_width = 0;
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;
  std::int64_t head_width = 0;
  double norm_eps = 0;
  bool tied_head = false;
  bool attention_bias = false;
  bool mlp_bias = false;
  std::optional<std::int32_t> pad_token;  ///< Its row gets no gradient from the lookup.
  tk::RopeOptions rope;
  std::vector<float> rope_divisors;  ///< Of each pair's frequency; empty for none.
  std::string json;                  ///< All fields, for the saved model, whose weights are f32.
};

/// Throws, naming the field, if the model is not one that this program computes exactly.
Config read_config(const std::filesystem::path& file);

/// The small model whose tokens are bytes.
Config byte_level_config();
