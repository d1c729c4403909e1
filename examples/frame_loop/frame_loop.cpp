// Trains a network inside a renderer's frames: on its device, its queue, its buffers and its
// command buffers, with no wait. The network learns a scene's light from the points that each frame
// samples.

#include <array>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <random>

#include <tensorkit/vk.hpp>

#include "renderer.hpp"

namespace tk = tensorkit;

namespace {

constexpr std::uint32_t frames = 300;
constexpr int samples_per_frame = 256;
constexpr int hidden = 32;

struct Sample {
  float x;
  float y;
  float light;
};
using Samples = std::array<Sample, samples_per_frame>;

/// A real renderer would trace rays here.
void draw(const vk::raii::CommandBuffer& commands, vk::Buffer target, std::mt19937& random) {
  std::uniform_real_distribution<float> coordinate(-1, 1);
  Samples samples{};
  for (auto& [x, y, light] : samples) {
    x = coordinate(random);
    y = coordinate(random);
    light = std::exp(-2 * (x * x + y * y));
  }
  commands.updateBuffer<Sample>(target, 0, samples);
}

}  // namespace

int main() try {
  const Renderer renderer;
  const SharedBuffer drawn = renderer.new_buffer(sizeof(Samples));
  const SharedBuffer losses = renderer.new_buffer(Renderer::frames_in_flight * sizeof(float));

  const tk::Vulkan dev{tk::VulkanHost{.instance = *renderer.instance,
                                      .physical_device = *renderer.physical,
                                      .device = *renderer.device,
                                      .queue_family = renderer.queue_family,
                                      .queue = *renderer.queue}};
  const tk::Tensor samples = tk::wrap<float>(dev, *drawn.buffer, 0, {samples_per_frame, 3});
  const tk::Var w1 = tk::param(tk::randn(dev, {2, hidden}, 1));
  const tk::Var b1 = tk::param(tk::randn(dev, {hidden}, 2));
  const tk::Var w2 = tk::param(tk::zeros(dev, {hidden, 1}));
  tk::AdamW optimizer({w1, b1, w2}, {.lr = 0.02});

  tk::Tensor<float, tk::Vulkan> loss;
  const tk::Graph step = tk::record(dev, [&] {
    optimizer.step([&] {
      const tk::Var features = tk::tanh(tk::matmul(samples.slice(1, 0, 2), w1, b1));
      const auto error = tk::matmul(features, w2) - samples.slice(1, 2, 3);
      const tk::Var mean_square = tk::mean(error * error);
      mean_square.backward();
      loss = mean_square.value();
    });
  });
  const tk::VulkanLocation loss_place = tk::location(loss);

  std::mt19937 random(1);
  for (std::uint32_t frame = 0; frame < frames + Renderer::frames_in_flight; ++frame) {
    const vk::raii::CommandBuffer& commands = renderer.begin_frame(frame);
    const std::uint32_t slot = frame % Renderer::frames_in_flight;
    if (frame >= Renderer::frames_in_flight && (frame - Renderer::frames_in_flight + 1) % 50 == 0) {
      std::cout << "frame " << frame - Renderer::frames_in_flight + 1 << ": loss " << std::fixed
                << losses.values[slot] << '\n';
    }
    draw(commands, *drawn.buffer, random);
    tk::encode(dev, step, *commands);
    commands.copyBuffer(loss_place.buffer, *losses.buffer,
                        vk::BufferCopy(loss_place.offset, slot * sizeof(float), sizeof(float)));
    renderer.end_frame(frame);
  }
  renderer.queue.waitIdle();
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::cerr << "frame_loop: " << error.what() << '\n';
  return EXIT_FAILURE;
}
