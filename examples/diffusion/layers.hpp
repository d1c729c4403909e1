#pragma once

// The layers that both networks have. Each loads its weights when it is made.
//
// Images are (N, H, W, C). So every result is channels-last, which convolutions like best, and a
// pixel is a token as it stands.

#include <cstdint>
#include <optional>

#include "weights.hpp"

/// The view that tensorkit's image ops take,
template <tk::Element T, tk::Device D>
tk::Tensor<T, D> nchw(const tk::Tensor<T, D>& x) {
  return x.transpose(2, 3).transpose(1, 2);
}

/// and the way back.
template <tk::Element T, tk::Device D>
tk::Tensor<T, D> nhwc(const tk::Tensor<T, D>& x) {
  return x.transpose(1, 2).transpose(2, 3);
}

/// Also serves for 1 x 1 convolutions.
template <tk::FloatElement T, tk::Device D>
struct Linear {
  Linear(const Weights<T, D>& w, std::int64_t in, std::int64_t out, bool has_bias = true)
      : weight(w.load("weight", {out, in}).transpose(0, 1)) {
    if (has_bias) bias = w.load("bias", {out});
  }

  tk::Tensor<T, D> operator()(const tk::Tensor<T, D>& x) const {
    return bias.defined() ? tk::matmul(x, weight, bias) : tk::matmul(x, weight);
  }

  tk::Tensor<T, D> weight;
  tk::Tensor<T, D> bias;
};

/// 3 x 3, with filters that are channels-last too.
template <tk::FloatElement T, tk::Device D>
struct Conv {
  Conv(const Weights<T, D>& w, std::int64_t in, std::int64_t out)
      : weight(nchw(nhwc(w.load("weight", {out, in, 3, 3})).clone())),
        bias(w.load("bias", {out})) {}

  tk::Tensor<T, D> operator()(const tk::Tensor<T, D>& x, int stride = 1) const {
    return nhwc(tk::conv2d(nchw(x), weight, bias, {.stride = stride, .padding = 1}));
  }

  tk::Tensor<T, D> weight;
  tk::Tensor<T, D> bias;
};

/// The weights of a group norm or of a layer norm.
template <tk::FloatElement T, tk::Device D>
struct Norm {
  Norm(const Weights<T, D>& w, std::int64_t channels, double epsilon)
      : weight(w.load("weight", {channels})),
        bias(w.load("bias", {channels})),
        groups(w.config().groups),
        eps(epsilon) {}

  tk::Tensor<T, D> by_token(const tk::Tensor<T, D>& x) const {
    return tk::layer_norm(x, weight, bias, eps);
  }

  /// The group norm of an image, as tokens: (N, H * W, C).
  tk::Tensor<T, D> to_tokens(const tk::Tensor<T, D>& x) const {
    return nhwc(tk::group_norm(nchw(x), groups, weight, bias, eps))
        .reshape({x.shape()[0], -1, x.shape()[3]});
  }

  /// The group norm and a SiLU in one pass, which a recording runs in place if it can.
  tk::Tensor<T, D> with_silu(const tk::Tensor<T, D>& x) const {
    const auto silu = [](const auto& y) { return tk::silu(y); };
    return nhwc(tk::group_norm(nchw(x), groups, weight, bias, eps, silu));
  }

  tk::Tensor<T, D> weight;
  tk::Tensor<T, D> bias;
  std::int64_t groups;
  double eps;
};

template <tk::FloatElement T, tk::Device D>
struct Resnet {
  Resnet(const Weights<T, D>& w, std::int64_t in, std::int64_t out, std::int64_t time_width = 0)
      : norm1(w / "norm1", in, w.config().norm_eps),
        conv1(w / "conv1", in, out),
        norm2(w / "norm2", out, w.config().norm_eps),
        conv2(w / "conv2", out, out) {
    if (in != out) shortcut.emplace(w / "conv_shortcut", in, out);
    if (time_width > 0) from_time.emplace(w / "time_emb_proj", time_width, out);
  }

  tk::Tensor<T, D> operator()(const tk::Tensor<T, D>& x, const tk::Tensor<T, D>& time = {}) const {
    // The shortcut goes first, so that the norm is the last to read x and can overwrite it.
    const tk::Tensor around = shortcut ? (*shortcut)(x) : x;
    tk::Tensor h = conv1(norm1.with_silu(x));
    if (from_time) h = h + (*from_time)(time);
    return conv2(norm2.with_silu(h)) + around;
  }

  Norm<T, D> norm1;
  Conv<T, D> conv1;
  Norm<T, D> norm2;
  Conv<T, D> conv2;
  std::optional<Linear<T, D>> shortcut;
  std::optional<Linear<T, D>> from_time;
};

template <tk::FloatElement T, tk::Device D>
tk::Tensor<T, D> doubled(const tk::Tensor<T, D>& x) {
  return nhwc(tk::upsample_nearest(nchw(x), 2));
}

/// The projections round an attention. `source_width` is that of the tokens attended to.
template <tk::FloatElement T, tk::Device D>
struct Projections {
  Projections(const Weights<T, D>& w, std::int64_t width, std::int64_t source_width, bool has_bias)
      : q(w / "to_q", width, width, has_bias),
        k(w / "to_k", source_width, width, has_bias),
        v(w / "to_v", source_width, width, has_bias),
        out(w / "to_out.0", width, width) {}

  Linear<T, D> q;
  Linear<T, D> k;
  Linear<T, D> v;
  Linear<T, D> out;
};
