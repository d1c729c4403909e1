// Trains a classifier on Fashion-MNIST. network.hpp has the model, and train.hpp the loop.

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <string>

#include <CLI/CLI.hpp>

#include "../common/options.hpp"
#include "job.hpp"

int main(int argc, char** argv) try {
  Job job;
  std::string device = "auto";
  std::string folder = "/usr/share/datasets/fashion-mnist";
  int images = 60000;

  CLI::App app("Trains a small network on Fashion-MNIST.");
  app.option_defaults()->always_capture_default();
  const auto count = [&app](const char* name, int& value, const char* help) {
    app.add_option(name, value, help)->check(CLI::Range(1, 1'000'000))->transform(decimal);
  };
  add_device_option(app, device);
  count("--epochs", job.epochs, "Passes over the images");
  count("--batch", job.batch, "Images in a step");
  count("--images", images, "Train on at most this many images");
  app.add_option("--seed", job.seed, "Decides the first weights and the order of the images")
      ->transform(decimal);
  app.add_option("--data", folder, "Folder with the four .gz files");
  app.add_flag("--eager", job.eager, "Launch each op anew, without recording the step");
  CLI11_PARSE(app, argc, argv);

  job.training = read_dataset(folder, "train");
  job.test = read_dataset(folder, "t10k");
  images = std::min(images, static_cast<int>(job.training.labels.size()));
  job.training.labels.resize(images);
  job.training.pixels.resize(job.training.labels.size() * pixel_count);
  job.batch = std::min(job.batch, images);
  with_backend(device, [&job](auto backend) { train_on(backend, job); });
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::cerr << "fashion_mnist: " << error.what() << '\n';
  return EXIT_FAILURE;
}
