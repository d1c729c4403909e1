// Runs Stable Diffusion's networks. vae.hpp and unet.hpp have them, and layers.hpp their layers.

#include <cstdlib>
#include <exception>
#include <iostream>

#include <CLI/CLI.hpp>

#include "../common/options.hpp"
#include "job.hpp"

int main(int argc, char** argv) try {
  Job job;
  CLI::App app("Runs Stable Diffusion 1.5's VAE decoder or UNet in planned memory.",
               "tk-diffusion");
  app.add_option("network", job.network)->required()->check(CLI::IsMember({"vae", "unet"}));
  app.add_option("--model", job.model, "A diffusers folder; without one, weights are random")
      ->check(CLI::ExistingDirectory);
  auto* input = app.add_option("--input", job.input, "Safetensors: latent, and for the UNet text")
                    ->check(CLI::ExistingPath);
  app.option_defaults()->always_capture_default();
  app.add_option("--size", job.size, "Or: random inputs, for an image of this side")
      ->check(CLI::Range(1, 16384))
      ->transform(decimal)
      ->excludes(input);
  app.add_option("--timestep", job.timestep, "The UNet's")->check(CLI::Range(0.0, 1e6));
  add_device_option(app, job.device);
  app.add_option("--precision", job.precision, "Of weights and activations")
      ->check(CLI::IsMember({"f32", "f16"}));
  app.add_option("--runs", job.runs, "Runs to time; 0 stops after the plan")
      ->check(CLI::Range(0, 100'000))
      ->transform(decimal);
  app.add_option("--seed", job.seed, "Decides what is random")->transform(decimal);
  app.add_option("--out", job.out, "Folder for the result, the image and the drawing of the plan");
  CLI11_PARSE(app, argc, argv);
  run(job);
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::cerr << "tk-diffusion: " << error.what() << '\n';
  return EXIT_FAILURE;
}
