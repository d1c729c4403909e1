// From the command line to a blueprint, and from the outcome to a report and files.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <vector>

#include <tensorkit/cpu/cpu.hpp>
#include <tensorkit/graph/plan_svg.hpp>

#include "model_folder.hpp"
#include "png.hpp"

namespace {

namespace fs = std::filesystem;

/// The UNet does not know its VAE. Stable Diffusion's has 8 pixels a side for one of the latent.
void choose_random_inputs(Blueprint& blueprint) {
  const Job& job = blueprint.job;
  const int scale = job.network == "vae" ? 1 << (blueprint.config.levels.size() - 1) : 8;
  if (job.size % scale != 0) refuse("--size ", job.size, " is not a multiple of ", scale);
  blueprint.latent = {1, blueprint.config.in_channels, job.size / scale, job.size / scale};
  blueprint.text = {1, 77, blueprint.config.text_width};
}

void choose_inputs(Blueprint& blueprint, const tk::Safetensors& file) {
  const Config& config = blueprint.config;
  const auto require = [&](bool holds, const char* name, const auto&... need) {
    if (holds && file.shape(name).count() > 0) return;
    refuse(blueprint.job.input.string(), ": ", name, " has shape ", file.shape(name),
           ", but must be ", need..., " and not empty");
  };
  const tk::Shape& latent = blueprint.latent = file.shape("latent");
  require(latent.rank() == 4 && latent[1] == config.in_channels, "latent", "[N, ",
          config.in_channels, ", H, W]");
  if (blueprint.job.network == "unet") {
    const tk::Shape& text = blueprint.text = file.shape("text");
    require(text.rank() == 3 && text[0] == latent[0] && text[2] == config.text_width, "text", "[",
            latent[0], ", tokens, ", config.text_width, "]");
  }
  blueprint.read_input = [&file](const auto& name, const auto& to) { file.load_into(to, name); };
}

void print_report(const Blueprint& blueprint, const Outcome& outcome) {
  const auto megabytes = [](std::size_t bytes) { return static_cast<double>(bytes) / 1e6; };
  const Job& job = blueprint.job;
  std::printf("%s in %s on %s: %s to %s, %zu launches\n", job.network.c_str(),
              job.precision.c_str(), outcome.device.c_str(), to_string(blueprint.latent).c_str(),
              to_string(outcome.shape).c_str(), outcome.launches);
  std::printf("weights  %7.1f MB%s\n", megabytes(outcome.weight_bytes),
              job.model.empty() ? ", random" : "");
  std::printf("working  %7.1f MB at the device's peak\n", megabytes(outcome.working_bytes));
  std::printf(
      "planned  %7.1f MB, %.3f times the most that is live\n", megabytes(outcome.plan.bytes),
      static_cast<double>(outcome.plan.bytes) / static_cast<double>(outcome.plan.live_bytes));
  if (outcome.seconds.empty()) return;
  std::vector sorted = outcome.seconds;
  std::sort(sorted.begin(), sorted.end());
  std::printf("time     %7.2f ms, the median of %d\n", sorted[(sorted.size() - 1) / 2] * 1e3,
              job.runs);
}

fs::path result_file(const Job& job) { return job.out / (job.network + ".safetensors"); }

void write_files(const Job& job, Outcome& outcome) {
  const auto announced = [](const fs::path& path) {
    std::printf("writing  %s\n", path.c_str());
    return path;
  };
  tk::write_file(announced(job.out / (job.network + "-plan.svg")), tk::to_svg(outcome.plan));
  if (job.runs == 0) return;
  if (!std::all_of(outcome.values.begin(), outcome.values.end(),
                   [](float value) { return std::isfinite(value); })) {
    refuse("the result is not finite", job.precision == "f16" ? "; try --precision f32" : "");
  }
  tk::SafetensorsWriter writer;
  writer.add("result", tk::wrap(tk::Cpu{}, outcome.values.data(), outcome.shape).view());
  writer.save(announced(result_file(job)));
  if (job.network == "vae")
    write_png(announced(job.out / "vae.png"), outcome.shape, outcome.values);
}

}  // namespace

void run(const Job& job) {
  const fs::path config = job.model.empty() ? "" : network_folder(job) / "config.json";
  Blueprint blueprint{job, (job.network == "vae" ? read_vae_config : read_unet_config)(config)};
  std::optional<tk::Safetensors> inputs;
  job.input.empty() ? choose_random_inputs(blueprint)
                    : choose_inputs(blueprint, inputs.emplace(job.input));
  std::optional<WeightFile> weights;
  if (!job.model.empty()) {
    weights.emplace(job);
    blueprint.read_weight = [&](const auto& name, const auto& to) { weights->read(name, to); };
    blueprint.check_weights = [&] { weights->require_all_used(); };
  }
  std::error_code error;
  if (fs::equivalent(job.input, result_file(job), error))
    refuse("the result would replace --input");
  fs::create_directories(job.out, error);
  if (error) refuse(job.out.string(), ": cannot make the folder: ", error.message());

  Outcome outcome =
      with_backend(job.device, [&](auto backend) { return run_on(backend, blueprint); });
  print_report(blueprint, outcome);
  write_files(job, outcome);
}
