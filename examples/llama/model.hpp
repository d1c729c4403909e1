#pragma once

// Llama. Activations are (batch * tokens, width) in T; matrices are (outputs, inputs), as stored.
// Every layer is made on a device of its own choosing, and holds nothing of another's.

#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <tensorkit/tensorkit.hpp>

#include "config.hpp"
#include "weights.hpp"

/// Projections of one input, fused into one product. With LoRA each gets a low-rank term.
template <tk::FloatElement T, tk::Device D>
class Linear {
 public:
  using Var = tk::Var<T, D>;

  Linear(const D& device, Weights& weights, const std::vector<Part>& parts, std::int64_t inputs,
         bool has_bias)
      : weight_(weights.load<T>(device, parts, ".weight", inputs)) {
    if (has_bias) bias_ = weights.load<float>(device, parts, ".bias");
    const std::int64_t rank = weights.lora_rank();
    if (rank == 0) return;
    for (const auto& [name, rows] : parts) {
      adapters_.push_back(
          {weights.draw<T>(device, {name + ".lora_A", rank}, inputs, 1 / std::sqrt(3.0 * inputs)),
           weights.draw<T>(device, {name + ".lora_B", rows}, rank, 0)});
    }
  }

  /// An `x` that is a formula is worked out again in the backward pass, and never kept.
  Var operator()(const tk::Expression auto& x) const {
    Var y = bias_.defined() ? tk::matmul(x, weight_.transpose(0, 1), bias_)
                            : tk::matmul(x, weight_.transpose(0, 1));
    if (adapters_.empty()) return y;
    std::vector<Var> terms;
    terms.reserve(adapters_.size());
    for (const auto& [down, up] : adapters_) {
      terms.push_back(tk::matmul(tk::matmul(x, down.transpose(0, 1)), up.transpose(0, 1)));
    }
    return y + (terms.size() == 1 ? terms[0] : tk::concat(terms, 1));
  }

 private:
  struct Adapter {
    Var down, up;
  };

  Var weight_;
  tk::Var<float, D> bias_;
  std::vector<Adapter> adapters_;
};

template <tk::FloatElement T, tk::Device D>
class Block {
 public:
  using Var = tk::Var<T, D>;

  Block(const D& device, Weights& weights, const Config& c, const std::string& name)
      : config_(c),
        attention_norm_(
            weights.load<float>(device, {{name + "input_layernorm", c.width}}, ".weight")),
        qkv_(device, weights,
             {{name + "self_attn.q_proj", c.heads * c.head_width},
              {name + "self_attn.k_proj", c.key_heads * c.head_width},
              {name + "self_attn.v_proj", c.key_heads * c.head_width}},
             c.width, c.attention_bias),
        out_(device, weights, {{name + "self_attn.o_proj", c.width}}, c.heads * c.head_width,
             c.attention_bias),
        mlp_norm_(
            weights.load<float>(device, {{name + "post_attention_layernorm", c.width}}, ".weight")),
        gate_up_(device, weights,
                 {{name + "mlp.gate_proj", c.mlp_width}, {name + "mlp.up_proj", c.mlp_width}},
                 c.width, c.mlp_bias),
        down_(device, weights, {{name + "mlp.down_proj", c.width}}, c.mlp_width, c.mlp_bias) {}

  Var operator()(Var x, std::int64_t tokens, const tk::RopeTable<D>& angles) const {
    x = x + attend(tk::rms_norm(x, attention_norm_, config_.norm_eps), tokens, angles);
    return x + feed_forward(tk::rms_norm(x, mlp_norm_, config_.norm_eps));
  }

 private:
  Var attend(const Var& x, std::int64_t tokens, const tk::RopeTable<D>& angles) const {
    const std::int64_t keys = config_.heads;  // where each kind of head starts
    const std::int64_t values = keys + config_.key_heads;
    const std::int64_t end = values + config_.key_heads;
    const Var qkv =
        tk::rope(qkv_(x).reshape({-1, tokens, end, config_.head_width}), angles, values);
    const Var y = tk::attention(qkv.slice(2, 0, keys), qkv.slice(2, keys, values),
                                qkv.slice(2, values, end), {.causal = true});
    return out_(y.reshape({x.shape()[0], -1}));
  }

  Var feed_forward(const Var& x) const {
    const std::int64_t width = config_.mlp_width;
    const Var both = gate_up_(x);
    return down_(tk::silu(both.slice(1, 0, width)) * both.slice(1, width, 2 * width));
  }

  const Config& config_;
  tk::Var<float, D> attention_norm_;
  Linear<T, D> qkv_, out_;
  tk::Var<float, D> mlp_norm_;
  Linear<T, D> gate_up_, down_;
};

/// The rotations of positions 0 to `tokens` - 1, which all layers and steps share.
template <tk::Device D>
tk::RopeTable<D> rope_angles(const D& device, const Config& config, std::int64_t tokens) {
  tk::Tensor<float, D> divisors;
  if (!config.rope_divisors.empty()) divisors = tk::tensor(device, config.rope_divisors);
  return {tk::arange<std::int32_t>(device, tokens), config.head_width, config.rope, divisors};
}

/// Blocks `first` to `end` - 1, for sequences of `tokens` tokens.
template <tk::FloatElement T, tk::Device D>
class Stack {
 public:
  using Var = tk::Var<T, D>;

  Stack(const D& device, Weights& weights, const Config& config, std::int64_t tokens,
        std::int64_t first, std::int64_t end)
      : tokens_(tokens), angles_(rope_angles(device, config, tokens)) {
    for (std::int64_t i = first; i < end; ++i) {
      blocks_.emplace_back(device, weights, config, "model.layers." + std::to_string(i) + ".");
    }
  }

  /// With `recompute`, only each block's input is kept for the backward pass.
  Var operator()(Var x, bool recompute) const {
    for (const Block<T, D>& block : blocks_) {
      const auto layer = [this, &block](const Var& in) { return block(in, tokens_, angles_); };
      x = recompute ? tk::recompute(layer, x) : layer(x);
    }
    return x;
  }

 private:
  std::int64_t tokens_;
  tk::RopeTable<D> angles_;
  std::vector<Block<T, D>> blocks_;
};

/// The first blocks of a model on a D, when they are on a device of some other type.
template <tk::FloatElement T, tk::Device D>
struct Offload {
  using Forward = std::function<tk::Var<T, D>(const tk::Var<T, D>&, bool recompute)>;

  Offload() = default;

  template <tk::Device Other>
  Offload(const Other& other, std::int64_t count)
      : blocks(count),
        make([other, count](Weights& weights, const Config& config, std::int64_t tokens) {
          const Stack<T, Other> stack(other, weights, config, tokens, 0, count);
          return Forward([other, stack](const tk::Var<T, D>& x, bool recompute) {
            return stack(x.to(other), recompute).to(x.device());  // Gradients go back the same way.
          });
        }) {}

  std::int64_t blocks = 0;
  std::function<Forward(Weights&, const Config&, std::int64_t tokens)> make;
};

/// The embedding stays with the head, so a tied table has one home and never travels.
template <tk::FloatElement T, tk::Device D>
class Llama {
 public:
  using Var = tk::Var<T, D>;
  using Ids = tk::Tensor<std::int32_t, D>;

  /// For sequences of `tokens` tokens. `config` must outlive the model.
  Llama(const D& device, Weights& weights, const Config& config, std::int64_t tokens,
        const Offload<T, D>& offload = {})
      : config_(config),
        embedding_(table(device, weights, "model.embed_tokens")),
        offloaded_(offload.blocks > 0 ? offload.make(weights, config, tokens) : nullptr),
        blocks_(device, weights, config, tokens, offload.blocks, config.layers),
        norm_(weights.load<float>(device, {{"model.norm", config.width}}, ".weight")),
        head_(config.tied_head ? embedding_ : table(device, weights, "lm_head")) {}

  /// `ids` has whole sequences, one after another.
  Var logits(const Ids& ids, bool recompute = false) const {
    Var x = tk::get_rows(embedding_, ids);
    if (config_.pad_token) {
      x = tk::where(ids.reshape({-1, 1}) == *config_.pad_token, tk::detach(x), x);
    }
    if (offloaded_) x = offloaded_(x, recompute);
    x = blocks_(std::move(x), recompute);
    return tk::matmul(tk::rms_norm(x, norm_, config_.norm_eps), head_.transpose(0, 1));
  }

 private:
  Var table(const D& device, Weights& weights, const std::string& name) const {
    return weights.load<T>(device, {{name, config_.vocabulary}}, ".weight", config_.width);
  }

  const Config& config_;
  Var embedding_;
  typename Offload<T, D>::Forward offloaded_;
  Stack<T, D> blocks_;
  tk::Var<float, D> norm_;
  Var head_;
};
