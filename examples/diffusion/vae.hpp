#pragma once

// The decoder of diffusers' AutoencoderKL, which makes an image from a latent.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "layers.hpp"

/// One head, which is wider than tk::attention takes.
template <tk::FloatElement T, tk::Device D>
struct WideAttention {
  /// Queries go in blocks, so that the scores of a large image do not decide its memory.
  static constexpr std::int64_t block = 4096;

  WideAttention(const Weights<T, D>& w, std::int64_t width)
      : norm(w / "group_norm", width, w.config().norm_eps), to(w, width, width, true) {}

  tk::Tensor<T, D> operator()(const tk::Tensor<T, D>& x) const {
    const tk::Tensor tokens = norm.to_tokens(x);
    const tk::Tensor q = to.q(tokens);
    const tk::Tensor k = to.k(tokens).transpose(1, 2);
    const tk::Tensor v = to.v(tokens);
    const std::int64_t count = tokens.shape()[1];
    std::vector<tk::Tensor<T, D>> parts;
    for (std::int64_t at = 0; at < count; at += block) {
      const tk::Tensor scores = tk::matmul<float>(q.slice(1, at, std::min(at + block, count)), k);
      const tk::Tensor shares = tk::softmax(scores, {.scale = 1 / std::sqrt(x.shape()[3])});
      parts.push_back(tk::matmul(tk::cast<T>(shares), v));
    }
    return to.out(tk::concat(parts, 1)).reshape(x.shape()) + x;
  }

  Norm<T, D> norm;
  Projections<T, D> to;
};

template <tk::FloatElement T, tk::Device D>
class VaeDecoder {
 public:
  explicit VaeDecoder(const Weights<T, D>& w)
      : VaeDecoder(w, w / "decoder", w.config(), w.config().levels.back().channels) {}

  /// The result runs from about -1 to 1.
  tk::Tensor<T, D> operator()(const tk::Tensor<T, D>& latent) const {
    tk::Tensor x = conv_in_(post_quant_(latent * (1 / latent_scale_)));
    x = mid_after_(mid_attention_(mid_before_(x)));
    for (const Stage& stage : stages_) {
      for (const Resnet<T, D>& resnet : stage.resnets) x = resnet(x);
      if (stage.upsampler) x = (*stage.upsampler)(doubled(x));
    }
    return conv_out_(norm_out_.with_silu(x));
  }

 private:
  struct Stage {
    std::vector<Resnet<T, D>> resnets;
    std::optional<Conv<T, D>> upsampler;
  };

  VaeDecoder(const Weights<T, D>& all, const Weights<T, D>& w, const Config& config,
             std::int64_t channels)
      : latent_scale_(config.latent_scale),
        post_quant_(all / "post_quant_conv", config.in_channels, config.in_channels),
        conv_in_(w / "conv_in", config.in_channels, channels),
        mid_before_(w / "mid_block.resnets.0", channels, channels),
        mid_attention_(w / "mid_block.attentions.0", channels),
        mid_after_(w / "mid_block.resnets.1", channels, channels),
        norm_out_(w / "conv_norm_out", config.levels[0].channels, config.norm_eps),
        conv_out_(w / "conv_out", config.levels[0].channels, config.out_channels) {
    for (std::size_t level = config.levels.size(); level-- > 0;) {
      const Weights<T, D> block = w / "up_blocks" / stages_.size();
      Stage& stage = stages_.emplace_back();
      const std::int64_t out = config.levels[level].channels;
      for (std::int64_t i = 0; i <= config.blocks; ++i) {
        stage.resnets.emplace_back(block / "resnets" / i, std::exchange(channels, out), out);
      }
      if (level > 0) stage.upsampler.emplace(block / "upsamplers.0.conv", out, out);
    }
  }

  double latent_scale_;
  Linear<T, D> post_quant_;
  Conv<T, D> conv_in_;
  Resnet<T, D> mid_before_;
  WideAttention<T, D> mid_attention_;
  Resnet<T, D> mid_after_;
  std::vector<Stage> stages_;
  Norm<T, D> norm_out_;
  Conv<T, D> conv_out_;
};
