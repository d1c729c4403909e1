#pragma once

// Seeded planning problems for the planner's tests and benchmark. They use the engine's raw output
// alone, which the standard fixes, so they are the same with every library.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include <tensorkit/graph/plan.hpp>

namespace tensorkit::test {

using Requests = std::vector<BufferRequest>;

/// Collects the requests of a sequence of ops, as a recorder does.
class OpSequence {
 public:
  /// Adds a step that reads some buffers and writes a new one, and returns the new one.
  std::size_t op(std::string label, std::size_t bytes, const std::vector<std::size_t>& inputs,
                 bool elementwise = false) {
    requests.push_back({.bytes = bytes,
                        .alignment = 256,
                        .first_step = step_,
                        .last_step = step_,
                        .traffic = bytes,
                        .label = std::move(label)});
    if (elementwise) requests.back().may_overwrite = inputs;
    read(inputs);
    return requests.size() - 1;
  }

  /// Adds a step that only reads.
  void read(const std::vector<std::size_t>& inputs) {
    for (const std::size_t input : inputs) {
      requests[input].last_step = step_;
      requests[input].traffic += requests[input].bytes;
    }
    ++step_;
  }

  Requests requests;

 private:
  std::size_t step_ = 0;
};

/// From 256 bytes to 2 MiB, about evenly over the orders of magnitude.
inline std::size_t random_size(std::mt19937_64& random) {
  const std::size_t octave = std::size_t{256} << random() % 13;
  return octave + random() % octave;
}

/// One training step of a residual network of random widths: about `count` buffers. Activations
/// live until the backward pass reaches them, and weight gradients until the update at the end.
inline Requests training_graph(std::size_t count, std::uint64_t seed) {
  struct Layer {
    std::size_t wide_bytes, weight_bytes, x, norm, up, act;
  };
  std::mt19937_64 random(seed);
  const std::size_t batch = std::size_t{32} << random() % 6;
  const std::size_t width = 64 * (1 + random() % 8);
  const std::size_t bytes = 4 * batch * width;

  OpSequence ops;
  std::vector<Layer> layers((std::max)(count / 13, std::size_t{1}));
  std::size_t x = ops.op("input", bytes, {});
  for (Layer& layer : layers) {
    const std::size_t hidden = 48 * (1 + random() % 32);
    layer.wide_bytes = 4 * batch * hidden;
    layer.weight_bytes = 4 * width * hidden;
    layer.x = x;
    layer.norm = ops.op("rms_norm", bytes, {x}, true);
    layer.up = ops.op("matmul", layer.wide_bytes, {layer.norm});
    layer.act = ops.op("silu", layer.wide_bytes, {layer.up}, true);
    x = ops.op("add", bytes, {ops.op("matmul", bytes, {layer.act}), x}, true);
  }
  std::size_t dx = ops.op("loss_back", bytes, {x}, true);
  std::vector<std::size_t> gradients;
  for (auto layer = layers.rbegin(); layer != layers.rend(); ++layer) {
    gradients.push_back(ops.op("weight grad", layer->weight_bytes, {dx, layer->act}));
    const std::size_t dact = ops.op("matmul", layer->wide_bytes, {dx});
    const std::size_t dup = ops.op("silu_back", layer->wide_bytes, {dact, layer->up}, true);
    gradients.push_back(ops.op("weight grad", layer->weight_bytes, {dup, layer->norm}));
    const std::size_t dnorm = ops.op("matmul", bytes, {dup});
    gradients.push_back(ops.op("gain grad", 4 * width, {dnorm, layer->x}));
    dx = ops.op("add", bytes, {ops.op("rms_norm_back", bytes, {dnorm, layer->x}, true), dx}, true);
  }
  ops.read(gradients);
  return std::move(ops.requests);
}

/// Ops of random sizes, each reading up to three results: mostly recent ones, at times any.
inline Requests random_graph(std::size_t count, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  OpSequence ops;
  for (std::size_t i = 0; i < count; ++i) {
    std::vector<std::size_t> inputs(i == 0 ? 0 : 1 + random() % 3);
    for (std::size_t& input : inputs) {
      const std::size_t reach = random() % 8 == 0 ? i : (std::min)(i, std::size_t{12});
      input = i - 1 - random() % reach;
    }
    const bool elementwise = i > 0 && random() % 4 == 0;
    const std::size_t bytes = elementwise ? ops.requests[inputs[0]].bytes : random_size(random);
    ops.op("op", bytes, inputs, elementwise);
  }
  return std::move(ops.requests);
}

/// Lifetimes with no structure at all, of up to `longest` steps each.
inline Requests random_lifetimes(std::size_t count, std::uint64_t seed, std::size_t longest) {
  std::mt19937_64 random(seed);
  Requests requests(count);
  for (BufferRequest& request : requests) {
    request.bytes = seed % 2 == 0 ? random_size(random) : 1 + random() % (1 << 20);
    request.alignment = 256;
    request.first_step = random() % count;
    request.last_step = request.first_step + random() % longest;
    request.traffic = request.bytes * (2 + random() % 4);
  }
  return requests;
}

inline Requests short_lifetimes(std::size_t count, std::uint64_t seed) {
  return random_lifetimes(count, seed, 40);
}

inline Requests long_lifetimes(std::size_t count, std::uint64_t seed) {
  return random_lifetimes(count, seed, count / 2 + 1);
}

}  // namespace tensorkit::test
