#include "config.hpp"

#include <cstddef>
#include <string>

#include <tensorkit/io/json.hpp>
#include <tensorkit/kernels/attention.hpp>

#include "../common/fields.hpp"

namespace {

using nlohmann::json;

constexpr const char* standard_vae = R"({
  "_class_name": "AutoencoderKL", "block_out_channels": [128, 256, 512, 512], "layers_per_block": 2,
  "up_block_types": ["UpDecoderBlock2D", "UpDecoderBlock2D", "UpDecoderBlock2D", "UpDecoderBlock2D"]
})";

constexpr const char* standard_unet = R"({
  "_class_name": "UNet2DConditionModel", "cross_attention_dim": 768
})";

// Fields that change the result, each with the only value that is supported.

constexpr const char* fixed_in_vae = R"({
  "act_fn": "silu", "shift_factor": 0, "latents_mean": null, "latents_std": null,
  "use_post_quant_conv": true, "mid_block_add_attention": true, "quantization_config": null
})";

constexpr const char* fixed_in_unet = R"({
  "act_fn": "silu", "center_input_sample": false, "flip_sin_to_cos": true, "freq_shift": 0,
  "mid_block_type": "UNetMidBlock2DCrossAttn", "mid_block_scale_factor": 1, "downsample_padding": 1,
  "only_cross_attention": false, "dual_cross_attention": false, "attention_type": "default",
  "transformer_layers_per_block": 1, "reverse_transformer_layers_per_block": null,
  "num_attention_heads": null, "encoder_hid_dim": null, "encoder_hid_dim_type": null,
  "class_embed_type": null, "num_class_embeds": null, "class_embeddings_concat": false,
  "addition_embed_type": null, "resnet_time_scale_shift": "default",
  "time_embedding_type": "positional", "time_embedding_dim": null, "time_embedding_act_fn": null,
  "timestep_post_act": null, "time_cond_proj_dim": null, "conv_in_kernel": 3, "conv_out_kernel": 3,
  "quantization_config": null
})";

Fields open(const std::filesystem::path& file, const char* standard, const char* fixed) {
  const json model = json::parse(standard);
  const Fields fields(file.empty() ? model : tensorkit::read_json_object(file),
                      file.string() + ": ");
  fields.require_missing_or("_class_name", model["_class_name"]);
  const json values = json::parse(fixed);
  for (const auto& [name, value] : values.items()) {
    fields.require_missing_or(name, value);
    // diffusers takes null for false.
    fields.require(value != true || !fields.is_null(name), name, "only true is supported");
  }
  return fields;
}

/// A list with one entry a level, each of which `suits`. `levels` is 0 while that is unknown.
json per_level(const Fields& fields, const std::string& name, const json& fallback,
               std::size_t levels, bool (*suits)(const json&), const char* need) {
  json list = fields.has(name) ? fields[name] : fallback;
  if (list.is_number()) list = json::array_t(levels, list);
  fields.require(list.is_array() && !list.empty() && list.size() <= 8, name,
                 "must be a list of 1 to 8 entries");
  fields.require(levels == 0 || list.size() == levels, name, "block_out_channels has ", levels,
                 " entries");
  for (const json& entry : list) fields.require(suits(entry), name, "each must be ", need);
  return list;
}

json counts(const Fields& fields, const std::string& name, const json& fallback,
            std::size_t levels) {
  const auto suits = [](const json& n) { return n.is_number_integer() && n > 0 && n <= 1 << 16; };
  return per_level(fields, name, fallback, levels, suits, "an integer from 1 to 2^16");
}

Config read_levels(const Fields& fields, const json& channels, std::int64_t blocks) {
  Config config;
  config.blocks = fields.count("layers_per_block", blocks);
  fields.require(config.blocks <= 64, "layers_per_block", "must be at most 64");
  config.groups = fields.count("norm_num_groups", 32);
  for (const json& count : counts(fields, "block_out_channels", channels, 0)) {
    config.levels.push_back({.channels = count});
    fields.require(config.levels.back().channels % config.groups == 0, "norm_num_groups",
                   "must divide each of block_out_channels");
  }
  return config;
}

}  // namespace

Config read_vae_config(const std::filesystem::path& file) {
  const Fields fields = open(file, standard_vae, fixed_in_vae);
  Config config = read_levels(fields, json::array({64}), 1);
  per_level(
      fields, "up_block_types", json::array({"UpDecoderBlock2D"}), config.levels.size(),
      [](const json& type) { return type == "UpDecoderBlock2D"; }, "UpDecoderBlock2D");
  config.in_channels = fields.count("latent_channels", 4);
  config.out_channels = fields.count("out_channels", 3);
  fields.require(config.out_channels <= 4, "out_channels", "a PNG has at most 4");
  config.norm_eps = 1e-6;
  config.latent_scale = fields.positive("scaling_factor", 0.18215);
  return config;
}

Config read_unet_config(const std::filesystem::path& file) {
  const Fields fields = open(file, standard_unet, fixed_in_unet);
  // For these two, null means that the network has no such part.
  for (const char* name : {"mid_block_type", "norm_num_groups"}) {
    fields.require(!fields.is_null(name), name, "the network must have that part");
  }
  Config config = read_levels(fields, {320, 640, 1280, 1280}, 2);
  const std::size_t levels = config.levels.size();
  const json down = per_level(
      fields, "down_block_types",
      {"CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"},
      levels,
      [](const json& type) { return type == "CrossAttnDownBlock2D" || type == "DownBlock2D"; },
      "CrossAttnDownBlock2D or DownBlock2D");
  const json up = per_level(
      fields, "up_block_types",
      {"UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"}, levels,
      [](const json& type) { return type == "CrossAttnUpBlock2D" || type == "UpBlock2D"; },
      "CrossAttnUpBlock2D or UpBlock2D");
  // Despite its name, this field counts the heads.
  const json heads = counts(fields, "attention_head_dim", 8, levels);
  for (std::size_t i = 0; i < levels; ++i) {
    Level& level = config.levels[i];
    level = {level.channels, heads[i], down[i] != "DownBlock2D", up[levels - 1 - i] != "UpBlock2D"};
    if (!level.attends_down && !level.attends_up && i + 1 < levels) continue;
    constexpr std::int64_t widest = tensorkit::detail::attention_max_width;
    fields.require(level.channels % level.heads == 0 && level.channels / level.heads <= widest,
                   "attention_head_dim", "must cut ", level.channels,
                   " channels into equal heads of at most ", widest);
  }
  fields.require(config.levels[0].channels % 2 == 0, "block_out_channels", "must start even");
  config.in_channels = fields.count("in_channels", 4);
  config.out_channels = fields.count("out_channels", 4);
  config.norm_eps = fields.positive("norm_eps", 1e-5);
  config.text_width = fields.count("cross_attention_dim", 1280);
  return config;
}
