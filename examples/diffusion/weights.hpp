#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

#include <tensorkit/tensorkit.hpp>

#include "blueprint.hpp"

/// The weights whose names have some prefix: `weights / "resnets" / 0` are those of "resnets.0.".
template <tk::FloatElement T, tk::Device D>
class Weights {
 public:
  Weights(const D& device, const Blueprint& blueprint)
      : blueprint_(&blueprint), rng_(device, blueprint.job.seed) {}

  Weights operator/(std::string_view part) const {
    Weights inner = *this;
    inner.prefix_.append(part).append(".");
    return inner;
  }
  Weights operator/(std::size_t index) const { return *this / std::to_string(index); }

  D device() const { return rng_.device(); }
  const Config& config() const { return blueprint_->config; }

  /// From the model, or else normal with a variance of 1 over the number of a row's elements.
  tk::Tensor<T, D> load(const char* name, const tk::Shape& shape) const {
    if (!blueprint_->read_weight && blueprint_->job.runs > 0) {
      return tk::randn<T>(rng_, shape) * std::sqrt(1.0 * shape[0] / shape.count());
    }
    const tk::Tensor tensor = tk::empty<T>(device(), shape);
    if (blueprint_->read_weight) blueprint_->read_weight(prefix_ + name, tensor.view());
    return tensor;
  }

 private:
  const Blueprint* blueprint_;
  tk::Rng<D> rng_;
  std::string prefix_;
};
