// Trains Llama models. model.hpp has the model, recorded_trainer.hpp the step, run.cpp the loop.

#include <cstdint>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>

#include "../common/options.hpp"
#include "../common/refuse.hpp"
#include "job.hpp"

namespace {

std::string count_of_layers(const std::string& text) {
  if (text == "auto") return std::to_string(Job::layers_that_fit);
  if (text.empty() || text.size() > 9 ||
      text.find_first_not_of("0123456789") != std::string::npos) {
    throw CLI::ValidationError(text + " is neither auto nor a count of layers");
  }
  return decimal(text);
}

void add_options(CLI::App& command, Job& job) {
  const auto choice = [&](const char* name, std::string& value, const char* help,
                          const std::vector<std::string>& choices) {
    command.add_option(name, value, help)->check(CLI::IsMember(choices))->capture_default_str();
  };
  const auto count = [&](const char* name, std::int64_t& value, const char* help,
                         std::int64_t least, std::int64_t most = 1'000'000'000) {
    return command.add_option(name, value, help)
        ->check(CLI::Range(least, most).description(""))
        ->transform(decimal)
        ->capture_default_str();
  };
  const auto real = [&](const char* name, double& value, const char* help) {
    const auto check = [](const std::string& text) {
      const double number = std::strtod(text.c_str(), nullptr);
      return number >= 0 && number < 1e30 ? "" : text + " is not a finite number of 0 or more";
    };
    return command.add_option(name, value, help)->check(check)->capture_default_str();
  };

  auto* model = command.add_option("--model", job.model, "A Hugging Face Llama folder");
  auto* tokens = command.add_option("--tokens", job.tokens, "Its uint32 ids, from make_tokens.py");
  auto* text = command.add_option("--text", job.text, "Or: text for a new byte-level model");
  auto* out = command.add_option("--out", job.out, "Folder for the result and the checkpoint");
  add_device_option(command, job.device);
  auto* gpu_layers = command
                         .add_option("--gpu-layers", job.gpu_layers,
                                     "The first N go to the GPU, the head last; all by default")
                         ->transform(count_of_layers)
                         ->type_name("N|auto");
  auto* gpu_memory =
      command.add_option("--gpu-memory", job.gpu_memory, "The most to take of it, such as 1500M")
          ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
          ->transform(decimal)
          ->check(CLI::Range(std::uint64_t{1}, std::uint64_t{1} << 50U).description(""))
          ->type_name("SIZE");
  choice("--precision", job.precision, "Of the arithmetic; trained weights stay f32",
         {"f32", "bf16", "f16"});
  count("--batch", job.batch, "Samples in a batch", 1, 1 << 16);
  count("--seq", job.seq, "Tokens in a sample", 1, 1 << 24);
  auto* steps = count("--steps", job.steps, "Updates in all; needed with --model", 0);
  auto* lr = real("--lr", job.lr, "AdamW's learning rate; needed with --model");
  real("--weight-decay", job.weight_decay, "Norm weights and biases take none");
  real("--clip", job.clip, "Largest norm of the gradient; 0 for no limit");
  count("--accumulate", job.accumulate, "Batches in a step", 1, 1 << 16);
  count("--warmup", job.warmup, "Steps over which the rate rises to --lr", 0);
  choice("--decay", job.decay, "How the rate then falls", {"constant", "linear", "cosine"});
  command.add_flag("--no-shuffle", job.no_shuffle, "Take the samples in order");
  command.add_option("--seed", job.seed, "Decides that order and new weights")
      ->transform(decimal)
      ->capture_default_str();
  count("--lora", job.lora, "Train adapters of this rank, and freeze the model", 1, 1 << 12)
      ->needs(model)
      ->default_str("");
  command.add_flag("--recompute", job.recompute, "Save memory by running each layer twice");
  count("--save-every", job.save_every, "Steps between checkpoints", 1)
      ->needs(out)
      ->default_str("");
  command.add_flag("--resume", job.resume, "Go on from the checkpoint in --out")->needs(out);
  command.add_option("--log", job.log, "File for one line of JSON a step");
  command.add_flag("--profile", job.profile, "Time each op of the last step");
  command.add_flag("--no-nccl", job.no_nccl, "Under mpirun, send CUDA's gradients through MPI");

  model->needs(tokens, out, steps, lr)->check(CLI::ExistingDirectory);
  tokens->needs(model);
  text->excludes(model);
  command.callback([&job, gpu_layers, gpu_memory] {
    if (*gpu_memory && !*gpu_layers) job.gpu_layers = Job::layers_that_fit;
    if (job.device == "cpu" && *gpu_layers && job.gpu_layers > 0) {
      refuse("--gpu-layers ", job.gpu_layers, " needs a GPU, but --device is cpu");
    }
  });
}

void check_files(const Job& job) {
  if (job.model.empty() && job.text.empty()) refuse("give --model and --tokens, or --text");
  if (!job.model.empty() && job.out.empty()) refuse("--out is empty");
  for (const std::filesystem::path& input : {job.tokens, job.text}) {
    if (std::error_code ignored; std::filesystem::equivalent(job.log, input, ignored)) {
      refuse("--log would overwrite ", input.string());
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  Job job;
  CLI::App app("Trains Llama models on the CPU, on CUDA or on any Vulkan GPU.", "tk-llama");
  app.require_subcommand(1);
  add_options(*app.add_subcommand("train", "Fine-tune a model, or train a small one"), job);
  CLI11_PARSE(app, argc, argv);
  check_files(job);
  return run(job);
} catch (const std::exception& error) {
  std::cerr << joined("tk-llama: ", error.what(), '\n');  // One write, since ranks share it.
  return EXIT_FAILURE;
}
