#pragma once

// A 784-256-256-10 network with RMSNorm and SiLU, and its backward pass written out.

#include <cmath>
#include <cstdint>
#include <vector>

#include <tensorkit/tensorkit.hpp>

#include "dataset.hpp"

namespace tk = tensorkit;

template <tk::Device D>
class Network {
 public:
  using Tensor = tk::Tensor<float, D>;
  using Pixels = tk::Tensor<std::uint8_t, D>;
  using Labels = tk::Tensor<std::int32_t, D>;

  struct Gradients {
    Tensor loss;
    std::vector<Tensor> of_parameters;  ///< In the order of `parameters()`.
  };

  explicit Network(const tk::Rng<D>& rng)
      : w1_(random_weight(rng, pixel_count, width)),
        w2_(random_weight(rng, width, width)),
        w3_(random_weight(rng, width, class_count)),
        b1_(tk::zeros(rng.device(), {width})),
        b2_(tk::zeros(rng.device(), {width})),
        b3_(tk::zeros(rng.device(), {class_count})),
        gain1_(tk::ones(rng.device(), {width})),
        gain2_(tk::ones(rng.device(), {width})) {}

  std::vector<Tensor> parameters() const { return {w1_, w2_, w3_, b1_, b2_, b3_, gain1_, gain2_}; }

  Labels classify(const Pixels& pixels) const { return tk::argmax(forward(pixels).logits); }

  Gradients gradients(const Pixels& pixels, const Labels& labels) const {
    const auto [x, first, second, logits] = forward(pixels);
    const Tensor loss = tk::cross_entropy_in_place(logits, labels);
    const Tensor& dz3 = logits;  // which now hold the gradient of the loss
    const auto [dz2, dgain2] = backward(tk::matmul(dz3, w3_.transpose(0, 1)), second, gain2_);
    const auto [dz1, dgain1] = backward(tk::matmul(dz2, w2_.transpose(0, 1)), first, gain1_);
    return {loss,
            {tk::matmul(x.transpose(0, 1), dz1), tk::matmul(first.out.transpose(0, 1), dz2),
             tk::matmul(second.out.transpose(0, 1), dz3), tk::sum(dz1, 0), tk::sum(dz2, 0),
             tk::sum(dz3, 0), dgain1, dgain2}};
  }

 private:
  static constexpr int width = 256;
  static constexpr double eps = 1e-5;

  /// What a hidden layer computes, kept for the backward pass.
  struct Hidden {
    Tensor z, normed, out;
  };
  struct Activations {
    Tensor x;
    Hidden first, second;
    Tensor logits;
  };

  static Tensor random_weight(const tk::Rng<D>& rng, int inputs, int outputs) {
    return (2 * tk::rand(rng, {inputs, outputs}) - 1) / std::sqrt(inputs);
  }

  static Hidden hidden(const Tensor& z, const Tensor& gain) {
    const Tensor normed = tk::rms_norm(z, gain, eps);
    return {z, normed, tk::silu(normed)};
  }

  /// From the gradient of `layer.out` to those of `layer.z` and `gain`. silu_back is lazy, so it
  /// runs inside the kernel of rms_norm_back.
  static auto backward(const Tensor& dout, const Hidden& layer, const Tensor& gain) {
    return tk::rms_norm_back(tk::silu_back(dout, layer.normed), layer.z, gain, eps);
  }

  Activations forward(const Pixels& pixels) const {
    const Tensor x = (tk::cast<float>(pixels) - 73) / 90;  // the data's mean and deviation
    const Hidden first = hidden(tk::matmul(x, w1_, b1_), gain1_);
    const Hidden second = hidden(tk::matmul(first.out, w2_, b2_), gain2_);
    return {x, first, second, tk::matmul(second.out, w3_, b3_)};
  }

  Tensor w1_, w2_, w3_, b1_, b2_, b3_, gain1_, gain2_;
};
