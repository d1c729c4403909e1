#include "files.hpp"

#include <charconv>
#include <cstdio>
#include <filesystem>
#include <set>
#include <string_view>

#include <tensorkit/io/checkpoint.hpp>
#include <tensorkit/io/safetensors.hpp>

#include "../common/refuse.hpp"

namespace {

namespace fs = std::filesystem;

constexpr std::string_view checkpoint_name = "checkpoint.tk";

/// FNV-1a, an element at a time.
std::uint64_t hash_of(const auto& values) {
  std::uint64_t hash = 0xCBF29CE484222325U;
  for (const auto value : values) {
    hash = (hash ^ static_cast<std::make_unsigned_t<decltype(value)>>(value)) * 0x100000001B3U;
  }
  return hash;
}

std::string fingerprint(const auto& values) {
  return joined("contents ", std::hex, hash_of(values));
}

tk::Metadata settings_of(const Job& job) {
  const auto real = [](double value) { return nlohmann::json(value).dump(); };
  tk::Metadata settings{
      {"--precision", job.precision}, {"--seq", joined(job.seq)},
      {"--lr", real(job.lr)},         {"--weight-decay", real(job.weight_decay)},
      {"--clip", real(job.clip)},     {"--warmup", joined(job.warmup)},
      {"--decay", job.decay},         {"--no-shuffle", job.no_shuffle ? "on" : "off"},
      {"--lora", joined(job.lora)},   {"--seed", joined(job.seed)}};
  if (job.decay != "constant") settings["--steps"] = joined(job.steps);
  return settings;
}

std::int64_t saved_count(const tk::Checkpoint& checkpoint, const std::string& key) {
  const auto found = checkpoint.metadata().find(key);
  std::int64_t count = -1;
  if (found != checkpoint.metadata().end()) {
    std::from_chars(found->second.data(), found->second.data() + found->second.size(), count);
  }
  if (count < 0) refuse(checkpoint_name, " is damaged: it has no count of ", key);
  return count;
}

/// A tensor that the model has no place for means that it computes something else.
void require_all_used(const tk::Safetensors& model, const std::set<std::string>& used,
                      const fs::path& folder) {
  for (const std::string& name : model.names()) {
    if (used.contains(name) || name.ends_with("rotary_emb.inv_freq")) continue;
    if (name != "lm_head.weight") {
      refuse(folder.string(), ": config.json describes a model with no tensor ", name);
    }
    if (model.bytes(name) != model.bytes("model.embed_tokens.weight")) {
      refuse(folder.string(), ": tie_word_embeddings is true, but ", name, " is not the embedding");
    }
  }
}

std::string adapter_config(const Job& job) {
  nlohmann::json config = nlohmann::json::parse(R"({
    "peft_type": "LORA", "task_type": "CAUSAL_LM", "bias": "none", "lora_dropout": 0.0,
    "target_modules": ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
  })");
  config["r"] = config["lora_alpha"] = job.lora;
  config["base_model_name_or_path"] = fs::absolute(job.model).lexically_normal().string();
  return config.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace

Files::Files(const Job& job, const Config& config, const Team& team,
             std::span<const std::int32_t> tokens)
    : job_(job), config_(config), team_(team), settings_(settings_of(job)) {
  settings_[job.text.empty() ? "--tokens" : "--text"] = fingerprint(tokens);
  if (!job.model.empty()) {
    model_ = std::make_shared<tk::Safetensors>(job.model);
    // Enough to tell models apart, and fine-tuned ones from their base, without reading them whole.
    settings_["--model"] = fingerprint(config.json + model_->bytes("model.norm.weight") +
                                       model_->bytes("model.layers.0.self_attn.v_proj.weight"));
  }
  if (!job.out.empty() && fs::exists(job.out / checkpoint_name)) open_checkpoint();
  require_ranks_agree();
  if (job.out.empty() || !team.leads()) return;
  if (job.resume && !checkpoint_) {
    std::printf("%s has no checkpoint yet, so training starts at step 1\n", job.out.c_str());
  }
  prepare_folder();
}

/// Ranks that differed would train different models, or wait for each other for ever.
void Files::require_ranks_agree() const {
  const auto require = [this](const std::string& what, const std::string& value) {
    const std::vector hashes = team_.gather(hash_of(value));
    if (!team_.all(hashes[team_.rank] == hashes[0])) refuse("the ranks differ in ", what);
  };
  require("--steps", joined(job_.steps));
  require("--decay", job_.decay);  // It decides how many settings there are.
  for (const auto& [option, value] : settings_) require(option, value);
  require("--save-every or --profile", joined(job_.save_every, ' ', job_.profile));
  require("the checkpoint that they see; --out must be one folder for all", joined(steps_done_));
}

void Files::open_checkpoint() {
  const std::string path = (job_.out / checkpoint_name).string();
  const auto checkpoint = std::make_shared<const tk::Checkpoint>(path);
  const std::int64_t done = saved_count(*checkpoint, "steps_done");
  if (!job_.resume) {
    if (done >= saved_count(*checkpoint, "steps_planned")) return;
    refuse(path, " holds an unfinished run, at step ", done,
           "; pass --resume to go on with it, or delete it to start again");
  }
  for (const auto& [option, value] : settings_) {
    const auto saved = checkpoint->metadata().find(option);
    if (saved == checkpoint->metadata().end()) refuse(path, " was made without ", option);
    if (saved->second != value) {
      refuse(path, " was made with ", option, " ", saved->second, ", but this run has ", value);
    }
  }
  // The steps stay the same however their samples are divided.
  const std::int64_t batch = saved_count(*checkpoint, "--batch");
  const std::int64_t accumulate = saved_count(*checkpoint, "--accumulate");
  // Checkpoints without the count come from a single rank.
  const std::int64_t samples = checkpoint->metadata().contains("samples_per_step")
                                   ? saved_count(*checkpoint, "samples_per_step")
                                   : batch * accumulate;
  if (samples != team_.samples_per_step(job_)) {
    refuse(path, " was made with --batch ", batch, " and --accumulate ", accumulate, ", and ",
           samples, " samples a step over all ranks, but this run has ",
           team_.samples_per_step(job_));
  }
  if (done > job_.steps) refuse(path, " is at step ", done, ", past --steps ", job_.steps);
  checkpoint_ = checkpoint;
  steps_done_ = done;
}

void Files::prepare_folder() const {
  std::error_code error;
  if (fs::equivalent(job_.out, job_.model, error)) {
    refuse("--out is the folder of --model, whose weights would be lost");
  }
  // transformers would apply an adapter to a whole model that lies beside it.
  const fs::path other = job_.out / (job_.lora > 0 ? "model.safetensors" : "adapter_config.json");
  if (fs::exists(other)) refuse(other.string(), " is in the way; choose another --out");
  fs::create_directories(job_.out, error);
  if (error) refuse(job_.out.string(), ": cannot make the folder: ", error.message());
  for (const fs::directory_entry& entry : fs::directory_iterator(job_.out)) {
    if (entry.path().extension() == tk::AtomicFile::draft_extension) fs::remove(entry);
  }
  const tk::AtomicFile trial(job_.out / checkpoint_name);  // Fails now, not after the training.
}

std::unique_ptr<Trainer> Files::load_trainer() {
  auto used = std::make_shared<std::set<std::string>>();
  WeightReader read;
  if (model_) {
    read = [model = model_, used](const tk::StateTensor& target) {
      const std::string_view dtype = model->dtype(target.name);
      if (!dtype.starts_with('F') && dtype != "BF16") {
        refuse("tensor ", target.name, " is ", dtype, ", but weights must be floats");
      }
      model->load_into(target.view, target.name);
      used->insert(target.name);
    };
  }
  std::unique_ptr<Trainer> trainer = make_trainer({job_, config_, read, team_});
  if (model_) require_all_used(*model_, *used, job_.model);
  if (checkpoint_) {
    std::exchange(checkpoint_, nullptr)->restore(trainer->state());
    // The state may count the last step's batches, which a step of several would add to.
    if (job_.accumulate > 1) trainer->zero_grad();
  }
  return trainer;
}

void Files::save_checkpoint(const Trainer& trainer, std::int64_t steps_done) const {
  tk::Metadata metadata = settings_;
  metadata["--batch"] = joined(job_.batch);
  metadata["--accumulate"] = joined(job_.accumulate);
  metadata["samples_per_step"] = joined(team_.samples_per_step(job_));
  metadata["steps_done"] = joined(steps_done);
  metadata["steps_planned"] = joined(job_.steps);
  tk::save_checkpoint(job_.out / checkpoint_name, trainer.state(), metadata);
}

void Files::save_model(const Trainer& trainer) const {
  const bool adapter = job_.lora > 0;
  tk::SafetensorsWriter writer;
  for (const TrainedWeight& weight : trainer.weights()) {
    writer.add((adapter ? "base_model.model." : "") + weight.value.name, weight.value.view);
  }
  writer.save(job_.out / (adapter ? "adapter_model.safetensors" : "model.safetensors"),
              {{"format", "pt"}});
  tk::write_file(job_.out / (adapter ? "adapter_config.json" : "config.json"),
                 adapter ? adapter_config(job_) : config_.json);
  if (!model_) return;
  for (const char* name : {"generation_config.json", "tokenizer.json", "tokenizer_config.json",
                           "tokenizer.model", "special_tokens_map.json", "added_tokens.json",
                           "vocab.json", "merges.txt", "chat_template.jinja"}) {
    if (!fs::exists(job_.model / name)) continue;
    tk::write_file(job_.out / name, tk::InputFile(job_.model / name).read_all());
  }
}
