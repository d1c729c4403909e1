#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <tensorkit/tensorkit.hpp>

#include "trainer.hpp"

/// Some rows of a weight, which a checkpoint stores as a tensor of their own.
struct Part {
  std::string name;
  std::int64_t rows = 0;
};

/// Makes a model's weights, on any devices, and keeps the lists of those that are trained.
class Weights {
 public:
  explicit Weights(const Blueprint& blueprint)
      : read_(blueprint.read),
        lora_rank_(blueprint.job.lora),
        seed_(std::uint64_t{blueprint.job.seed} << 32U) {}

  tk::Parameters matrices;  ///< These take weight decay.
  tk::Parameters vectors;
  std::vector<TrainedWeight> trained;

  /// Above 0, the model's own weights are frozen, and adapters are trained.
  std::int64_t lora_rank() const { return lora_rank_; }

  /// The parts, one below the other. With 0 columns it is a vector.
  template <tk::FloatElement T, tk::Device D>
  tk::Var<T, D> load(const D& device, const std::vector<Part>& parts, const std::string& suffix,
                     std::int64_t columns = 0) {
    std::int64_t rows = 0;
    for (const Part& part : parts) rows += part.rows;
    const tk::Shape shape = columns == 0 ? tk::Shape{rows} : tk::Shape{rows, columns};
    const auto read = [&](const auto& tensor) {
      for (const tk::StateTensor& part : split(tensor, parts, suffix)) read_(part);
      return tensor;
    };
    if (lora_rank_ > 0) return tk::Var<T, D>(read(tk::empty<T>(device, shape)));
    if (read_) return train<T>(read(tk::empty<float>(device, shape)), parts, suffix);
    return train<T>(columns == 0 ? tk::ones(device, shape) : noise(device, shape, 0.02), parts,
                    suffix);
  }

  /// A new matrix of normal values.
  template <tk::FloatElement T, tk::Device D>
  tk::Var<T, D> draw(const D& device, const Part& part, std::int64_t columns, double deviation) {
    return train<T>(noise(device, {part.rows, columns}, deviation), {part}, ".weight");
  }

 private:
  template <tk::Device D>
  tk::Tensor<float, D> noise(const D& device, const tk::Shape& shape, double deviation) {
    return tk::randn(device, shape, seed_++) * deviation;
  }

  static std::vector<tk::StateTensor> split(const auto& tensor, const std::vector<Part>& parts,
                                            const std::string& suffix) {
    std::vector<tk::StateTensor> slices;
    for (std::int64_t row = 0; const Part& part : parts) {
      slices.push_back({part.name + suffix, tensor.slice(0, row, row + part.rows).view()});
      row += part.rows;
    }
    return slices;
  }

  template <tk::FloatElement T, tk::Device D>
  tk::Var<T, D> train(const tk::Tensor<float, D>& initial, const std::vector<Part>& parts,
                      const std::string& suffix) {
    tk::Var<T, D> weight;
    if constexpr (std::same_as<T, float>) {
      weight = tk::param(initial);
    } else {
      weight = tk::param<T>(initial);
    }
    (weight.rank() == 1 ? vectors : matrices).emplace_back(weight);
    const std::vector values = split(weight.master(), parts, suffix);
    const std::vector gradients = split(weight.grad(), parts, suffix);
    for (std::size_t i = 0; i < parts.size(); ++i) trained.push_back({values[i], gradients[i]});
    return weight;
  }

  WeightReader read_;
  std::int64_t lora_rank_;
  std::uint64_t seed_;
};
