#include "config.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include <tensorkit/io/json.hpp>
#include <tensorkit/kernels/attention.hpp>

#include "../common/fields.hpp"

namespace {

using nlohmann::json;

/// Llama 3 slows the slow pairs by `factor`, leaves the fast ones, and blends those between.
void read_llama3_rope(const Fields& rope, double context, Config& config) {
  const double factor = rope.positive("factor");
  const double low = rope.positive("low_freq_factor");
  const double high = rope.positive("high_freq_factor");
  rope.require(high > low, "high_freq_factor", "must be above low_freq_factor");
  for (std::int64_t channel = 0; channel < config.head_width; channel += 2) {
    const double frequency = std::pow(config.rope.freq_base, -1.0 * channel / config.head_width);
    const double turns = context * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    config.rope_divisors.push_back(static_cast<float>(1 / (kept + (1 - kept) / factor)));
  }
}

void read_yarn_rope(const Fields& rope, std::int64_t context, tk::RopeOptions& options) {
  rope.require_missing_or("truncate", true);
  const double factor = rope.positive("factor");
  rope.require(factor >= 1, "factor", "must be at least 1");
  const auto gain = [&](double mscale) { return 1 + 0.1 * mscale * std::log(factor); };
  const auto is_set = [&](const char* name) { return rope.has(name) && rope[name] != 0; };
  const double amplitude =
      is_set("mscale") && is_set("mscale_all_dim")
          ? gain(rope.positive("mscale")) / gain(rope.positive("mscale_all_dim"))
          : gain(1);
  options.freq_scale = 1 / factor;
  options.ext_factor = 1;
  options.attn_factor = rope.positive("attention_factor", amplitude) / gain(1);
  options.original_context = context;
  options.beta_fast = rope.positive("beta_fast", 32);
  options.beta_slow = rope.positive("beta_slow", 1);
}

/// Older files have rope_theta and rope_scaling; newer ones have rope_parameters.
void read_rope(const Fields& top, Config& config) {
  const Fields rope = top.object(top["rope_scaling"].empty() ? "rope_parameters" : "rope_scaling");
  for (const Fields* fields : {&top, &rope}) fields->require_missing_or("partial_rotary_factor", 1);
  config.rope.freq_base = rope.positive("rope_theta", top.positive("rope_theta", 10000));
  const std::string original = "original_max_position_embeddings";
  const std::int64_t context =
      top.count(original, rope.count(original, top.count("max_position_embeddings", 2048)));
  const std::string field = rope.has("rope_type") ? "rope_type" : "type";
  const json type = rope[field];
  if (type == "linear") {
    config.rope.freq_scale = 1 / rope.positive("factor");
  } else if (type == "llama3") {
    read_llama3_rope(rope, static_cast<double>(context), config);
  } else if (type == "yarn") {
    read_yarn_rope(rope, context, config.rope);
  } else {
    rope.require(type.is_null() || type == "default", field,
                 "only default, linear, llama3 and yarn are supported");
  }
}

Config parse_config(json object, const std::string& source) {
  const Fields top(object, source + ": ");
  top.require(top["model_type"] == "llama", "model_type", "only \"llama\" is supported");
  top.require(!top.has("quantization_config"), "quantization_config", "weights must be floats");
  if (top["hidden_act"] != "swish") top.require_missing_or("hidden_act", "silu");
  top.require_missing_or("attention_dropout", 0);
  top.require_missing_or("rope_interleaved", false);

  Config config;
  config.vocabulary = top.count("vocab_size", 32000);
  config.width = top.count("hidden_size", 4096);
  config.mlp_width = top.count("intermediate_size", 11008);
  config.layers = top.count("num_hidden_layers", 32);
  config.heads = top.count("num_attention_heads", 32);
  config.key_heads = top.count("num_key_value_heads", config.heads);
  top.require(config.heads % config.key_heads == 0, "num_key_value_heads",
              "must divide num_attention_heads");
  config.head_width = top.count("head_dim", config.width / config.heads);
  top.require(config.head_width % 2 == 0 && config.head_width <= tk::detail::attention_max_width,
              "head_dim", "a head's width, here ", config.head_width, ", must be even and at most ",
              tk::detail::attention_max_width);
  config.norm_eps = top.positive("rms_norm_eps", 1e-6);
  config.tied_head = top.flag("tie_word_embeddings");
  config.attention_bias = top.flag("attention_bias");
  config.mlp_bias = top.flag("mlp_bias");
  if (const json pad = top["pad_token_id"]; !pad.is_null()) {
    top.require(pad.is_number_integer() && std::abs(pad.get<double>() + 0.5) < config.vocabulary,
                "pad_token_id", "must be an integer below vocab_size");
    config.pad_token = (pad.get<std::int64_t>() + config.vocabulary) % config.vocabulary;
  }
  read_rope(top, config);

  if (object.contains("torch_dtype")) object["torch_dtype"] = "float32";
  object["dtype"] = "float32";
  config.json = object.dump(2) + "\n";
  return config;
}

}  // namespace

Config read_config(const std::filesystem::path& file) {
  return parse_config(tk::read_json_object(file), file.string());
}

Config byte_level_config() {
  return parse_config(json::parse(R"({
    "architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 256,
    "hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 3, "num_attention_heads": 4,
    "rms_norm_eps": 1e-5, "tie_word_embeddings": true, "bos_token_id": null, "eos_token_id": null
  })"),
                      "the byte-level model");
}
