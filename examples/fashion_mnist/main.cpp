// Trains a classifier on Fashion-MNIST. network.hpp has the model, and train.hpp the loop.

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <string>

#include <CLI/CLI.hpp>

#include "job.hpp"

namespace {

void train_on(const std::string& device, const Job& job) {
#ifdef TENSORKIT_HAVE_CUDA
  if (device == "cuda" || (device == "auto" && has_cuda_gpu())) return train_on_cuda(job);
#endif
#ifdef TENSORKIT_HAVE_VULKAN
  if (device == "vulkan" || (device == "auto" && has_vulkan_gpu())) return train_on_vulkan(job);
#endif
  if (device == "cpu" || device == "auto") return train_on_cpu(job);
  throw std::runtime_error("no " + device +
                           " device: this program was built without that back end");
}

}  // namespace

int main(int argc, char** argv) try {
  Job job;
  std::string device = "auto";
  std::string folder = "/usr/share/datasets/fashion-mnist";
  int images = 60000;

  CLI::App app("Trains a small network on Fashion-MNIST.");
  app.option_defaults()->always_capture_default();
  const CLI::Range counts(1, 1'000'000);
  app.add_option("--device", device, "auto takes CUDA, else a Vulkan GPU, else the CPU")
      ->check(CLI::IsMember({"auto", "cpu", "cuda", "vulkan"}));
  app.add_option("--epochs", job.epochs, "Passes over the images")->check(counts);
  app.add_option("--batch", job.batch, "Images in a step")->check(counts);
  app.add_option("--images", images, "Train on at most this many images")->check(counts);
  app.add_option("--seed", job.seed, "Decides the first weights and the order of the images");
  app.add_option("--data", folder, "Folder with the four .gz files");
  app.add_flag("--eager", job.eager, "Launch each op anew, without recording the step");
  CLI11_PARSE(app, argc, argv);

  job.training = read_dataset(folder, "train");
  job.test = read_dataset(folder, "t10k");
  images = std::min(images, static_cast<int>(job.training.labels.size()));
  job.training.labels.resize(images);
  job.training.pixels.resize(job.training.labels.size() * pixel_count);
  job.batch = std::min(job.batch, images);
  train_on(device, job);
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::cerr << "fashion_mnist: " << error.what() << '\n';
  return EXIT_FAILURE;
}
