#pragma once

// diffusers' UNet2DConditionModel, which predicts the noise in a latent from a timestep and a text.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "layers.hpp"

/// Lets the pixels attend to each other and to the text, and then mixes each one's channels.
template <tk::FloatElement T, tk::Device D>
class Transformer {
 public:
  using Tensor = tk::Tensor<T, D>;

  Transformer(const Weights<T, D>& w, const Level& level)
      : Transformer(w, w / "transformer_blocks.0", level.channels, level.heads) {}

  Tensor operator()(const Tensor& x, const Tensor& text) const {
    Tensor h = in_(norm_.to_tokens(x));
    const Tensor u = norm1_.by_token(h);
    h = attend(self_, u, u) + h;
    h = attend(cross_, norm2_.by_token(h), text) + h;
    const Tensor both = widen_(norm3_.by_token(h));
    const std::int64_t inner = both.shape()[2] / 2;
    h = narrow_(both.slice(2, 0, inner) * tk::gelu(both.slice(2, inner, 2 * inner))) + h;
    return out_(h).reshape(x.shape()) + x;
  }

 private:
  Transformer(const Weights<T, D>& w, const Weights<T, D>& block, std::int64_t width,
              std::int64_t heads)
      : heads_(heads),
        norm_(w / "norm", width, 1e-6),
        in_(w / "proj_in", width, width),
        norm1_(block / "norm1", width, 1e-5),
        self_(block / "attn1", width, width, false),
        norm2_(block / "norm2", width, 1e-5),
        cross_(block / "attn2", width, w.config().text_width, false),
        norm3_(block / "norm3", width, 1e-5),
        widen_(block / "ff.net.0.proj", width, 8 * width),
        narrow_(block / "ff.net.2", 4 * width, width),
        out_(w / "proj_out", width, width) {}

  Tensor attend(const Projections<T, D>& to, const Tensor& tokens, const Tensor& source) const {
    const auto in_heads = [this](const Tensor& x) {
      return x.reshape({x.shape()[0], x.shape()[1], heads_, -1});
    };
    const Tensor mixed =
        tk::attention(in_heads(to.q(tokens)), in_heads(to.k(source)), in_heads(to.v(source)));
    return to.out(mixed.reshape(tokens.shape()));
  }

  std::int64_t heads_;
  Norm<T, D> norm_;
  Linear<T, D> in_;
  Norm<T, D> norm1_;
  Projections<T, D> self_;
  Norm<T, D> norm2_;
  Projections<T, D> cross_;
  Norm<T, D> norm3_;
  Linear<T, D> widen_;
  Linear<T, D> narrow_;
  Linear<T, D> out_;
};

/// Waves of the timestep, put through two layers.
template <tk::FloatElement T, tk::Device D>
struct TimeEmbedding {
  TimeEmbedding(const Weights<T, D>& w, std::int64_t waves)
      : frequencies(tk::exp(tk::arange(w.device(), waves / 2) * (-2 * std::log(1e4) / waves))),
        first(w / "linear_1", waves, 4 * waves),
        second(w / "linear_2", 4 * waves, 4 * waves) {}

  /// With the SiLU that every resnet would begin with.
  tk::Tensor<T, D> operator()(const tk::Tensor<float, D>& timestep) const {
    const auto angles = timestep * frequencies;
    const tk::Tensor waves =
        tk::concat(tk::cast<T>(tk::cos(angles)), tk::cast<T>(tk::sin(angles)), 0);
    return tk::silu(second(tk::silu(first(waves))));
  }

  tk::Tensor<float, D> frequencies;
  Linear<T, D> first;
  Linear<T, D> second;
};

template <tk::FloatElement T, tk::Device D>
class Unet {
 public:
  using Tensor = tk::Tensor<T, D>;

  explicit Unet(const Weights<T, D>& w) : Unet(w, w.config(), w.config().levels[0].channels) {}

  /// `timestep` has rank 0, and `text` is (N, tokens, width).
  Tensor operator()(const Tensor& latent, const tk::Tensor<float, D>& timestep,
                    const Tensor& text) const {
    const Tensor time = time_(timestep);
    const auto through = [&](const Block& block, const Tensor& x) {
      const Tensor h = block.resnet(x, time);
      return block.transformer ? (*block.transformer)(h, text) : h;
    };
    // Every result on the way down is joined to the input of one block on the way up.
    std::vector skips{conv_in_(latent)};
    for (const Stage& stage : down_) {
      for (const Block& block : stage.blocks) skips.push_back(through(block, skips.back()));
      if (stage.resampler) skips.push_back((*stage.resampler)(skips.back(), 2));
    }
    Tensor x = skips.back();
    for (const Block& block : mid_.blocks) x = through(block, x);
    for (const Stage& stage : up_) {
      for (const Block& block : stage.blocks) {
        x = through(block, tk::concat(x, skips.back(), 3));
        skips.pop_back();
      }
      if (!stage.resampler) continue;
      const tk::Shape& finer = skips.back().shape();  // An odd extent was rounded up when halved.
      x = (*stage.resampler)(doubled(x).slice(1, 0, finer[1]).slice(2, 0, finer[2]));
    }
    return conv_out_(norm_out_.with_silu(x));
  }

 private:
  struct Block {
    Resnet<T, D> resnet;
    std::optional<Transformer<T, D>> transformer{};
  };

  struct Stage {
    std::vector<Block> blocks;
    std::optional<Conv<T, D>> resampler;

    void add(const Weights<T, D>& w, std::int64_t in, const Level& level, bool attends) {
      const std::size_t i = blocks.size();
      blocks.push_back(
          {{w / "resnets" / i, in, level.channels, 4 * w.config().levels[0].channels}});
      if (attends) blocks[i].transformer.emplace(w / "attentions" / i, level);
    }
  };

  Unet(const Weights<T, D>& w, const Config& config, std::int64_t channels)
      : time_(w / "time_embedding", channels),
        conv_in_(w / "conv_in", config.in_channels, channels),
        norm_out_(w / "conv_norm_out", channels, config.norm_eps),
        conv_out_(w / "conv_out", channels, config.out_channels) {
    std::vector skips{channels};
    for (const Level& level : config.levels) {
      const Weights<T, D> block = w / "down_blocks" / down_.size();
      Stage& stage = down_.emplace_back();
      for (std::int64_t i = 0; i < config.blocks; ++i) {
        stage.add(block, std::exchange(channels, level.channels), level, level.attends_down);
        skips.push_back(channels);
      }
      if (down_.size() == config.levels.size()) break;
      stage.resampler.emplace(block / "downsamplers.0.conv", channels, channels);
      skips.push_back(channels);
    }
    for (const bool attends : {true, false}) {
      mid_.add(w / "mid_block", channels, config.levels.back(), attends);
    }
    for (auto level = config.levels.rbegin(); level != config.levels.rend(); ++level) {
      const Weights<T, D> block = w / "up_blocks" / up_.size();
      Stage& stage = up_.emplace_back();
      for (std::int64_t i = 0; i <= config.blocks; ++i) {
        const std::int64_t in = std::exchange(channels, level->channels) + skips.back();
        stage.add(block, in, *level, level->attends_up);
        skips.pop_back();
      }
      if (!skips.empty()) stage.resampler.emplace(block / "upsamplers.0.conv", channels, channels);
    }
  }

  TimeEmbedding<T, D> time_;
  Conv<T, D> conv_in_;
  std::vector<Stage> down_;
  Stage mid_;
  std::vector<Stage> up_;
  Norm<T, D> norm_out_;
  Conv<T, D> conv_out_;
};
