#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "trainer.hpp"

namespace tensorkit {
class Checkpoint;
class Safetensors;
}  // namespace tensorkit

/// The model that a job starts from, and the folder that it writes. All ranks read; one writes.
class Files {
 public:
  /// Makes all checks that need no device, those of a checkpoint to resume from too.
  Files(const Job& job, const Config& config, const Team& team,
        std::span<const std::int32_t> tokens);

  /// The steps that the checkpoint has behind it, or 0.
  std::int64_t steps_done() const { return steps_done_; }

  /// With the model's weights, or the checkpoint's state.
  std::unique_ptr<Trainer> load_trainer();

  void save_checkpoint(const Trainer& trainer, std::int64_t steps_done) const;
  /// For transformers, or with LoRA for PEFT.
  void save_model(const Trainer& trainer) const;

 private:
  void open_checkpoint();
  void prepare_folder() const;
  void require_ranks_agree() const;

  const Job& job_;
  const Config& config_;
  const Team& team_;
  std::shared_ptr<const tk::Safetensors> model_;
  std::shared_ptr<const tk::Checkpoint> checkpoint_;
  std::map<std::string, std::string> settings_;  // that a resumed run must share, by option
  std::int64_t steps_done_ = 0;
};
