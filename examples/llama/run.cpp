// The training loop. A GPU always has the next step queued while the host waits for the last.

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <random>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>
#include <tensorkit/debug/profile.hpp>
#include <tensorkit/train/schedule.hpp>

#include "files.hpp"
#include "progress.hpp"
#include "refuse.hpp"
#include "samples.hpp"
#include "trainer.hpp"

namespace {

volatile std::sig_atomic_t stop_signal = 0;

void ask_to_stop(int signal) { stop_signal = signal; }

tk::Schedule schedule_of(const Job& job) {
  using enum tk::Decay;
  return {.warmup = job.warmup,
          .steps = job.steps,
          .decay = job.decay == "cosine"   ? cosine
                   : job.decay == "linear" ? linear
                                           : constant};
}

class Loop {
 public:
  Loop(const Job& job, Samples& samples, const Files& files, Trainer& trainer)
      : job_(job),
        schedule_(schedule_of(job)),
        samples_(samples),
        files_(files),
        trainer_(trainer),
        step_(files.steps_done()),
        progress_(job, step_) {}

  /// Runs to the end or to a signal, and returns the number of the last step.
  std::int64_t run() {
    const std::size_t ahead = trainer_.device().context().is_host() ? 0 : 1;
    while (step_ < job_.steps && stop_signal == 0) {
      if (job_.profile && step_ + 1 == job_.steps) {
        finish_all_but(0);
        std::cout << tk::profile([this] { queue_step(); });
      } else {
        queue_step();
      }
      finish_all_but(ahead);
      if (job_.save_every > 0 && step_ % job_.save_every == 0 && step_ < job_.steps) {
        finish_all_but(0);
        files_.save_checkpoint(trainer_, step_);
        progress_.restart_clock();
      }
    }
    finish_all_but(0);
    if (skipped_ > 0) std::cout << skipped_ << " steps in all were skipped\n";
    return step_;
  }

 private:
  void queue_step() {
    ++step_;
    pending_.push_back(trainer_.step(samples_.for_step(step_), schedule_.factor(step_)));
  }

  void finish_all_but(std::size_t count) {
    constexpr int patience = 50;  // Enough for a loss scale to fall as far as it can.
    for (; pending_.size() > count; pending_.pop_front()) {
      const std::int64_t step = step_ + 1 - std::ssize(pending_);
      double loss = 0;
      for (const auto& part : pending_.front().losses) loss += part.get()[0];
      const tk::StepReport report = pending_.front().report.get();
      progress_.report({step, loss / static_cast<double>(job_.accumulate),
                        job_.lr * schedule_.factor(step), report.gradient_norm, report.skipped});
      skipped_ = report.skipped_steps;
      skipped_in_a_row_ = report.skipped ? skipped_in_a_row_ + 1 : 0;
      if (report.skipped) std::cout << "step " << step << " skipped: its gradient is not finite\n";
      if (skipped_in_a_row_ == patience) {
        refuse(patience, " gradients in a row were not finite; try a lower --lr",
               job_.precision == "f16" ? ", or another --precision" : "");
      }
    }
  }

  const Job& job_;
  tk::Schedule schedule_;
  Samples& samples_;
  const Files& files_;
  Trainer& trainer_;
  std::int64_t step_;  // the last one queued
  Progress progress_;
  std::deque<PendingStep> pending_;
  std::int64_t skipped_ = 0;
  int skipped_in_a_row_ = 0;
};

/// Goes on from the text's first bytes. Control codes, which a terminal would obey, become spaces.
std::string write_sample(const Job& job, const Trainer& trainer,
                         std::span<const std::int32_t> text) {
  constexpr std::size_t length = 300;
  constexpr float temperature = 0.7F;
  std::mt19937_64 random(job.seed);
  std::vector<std::int32_t> bytes{text.front()};
  while (bytes.size() < length) {
    const std::size_t seen = std::min<std::size_t>(bytes.size(), job.seq);
    std::vector<float> odds = trainer.predict(std::span(bytes).last(seen));
    const float top = std::ranges::max(odds);
    for (float& odd : odds) odd = std::exp((odd - top) / temperature);
    bytes.push_back(std::discrete_distribution<std::int32_t>(odds.begin(), odds.end())(random));
  }
  std::ranges::replace_if(bytes, [](auto byte) { return byte < ' ' && byte != '\n'; }, ' ');
  // The way through JSON replaces what is not UTF-8.
  const nlohmann::json sample = std::string(bytes.begin(), bytes.end());
  return nlohmann::json::parse(
      sample.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

}  // namespace

int run(const Job& job) {
  const Config config =
      job.model.empty() ? byte_level_config() : read_config(job.model / "config.json");
  Samples samples(job, config.vocabulary);
  Files files(job, config, samples.tokens());
  const std::unique_ptr<Trainer> trainer = files.load_trainer();

  std::int64_t parameters = 0;
  for (const TrainedWeight& weight : trainer->weights()) {
    parameters += weight.value.view.shape().count();
  }
  std::cout << "Training " << parameters << " parameters in " << job.precision << " on "
            << trainer->device().name() << ", with " << samples.count() << " samples, from step "
            << files.steps_done() + 1 << '\n'
            << std::flush;

  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, ask_to_stop);
  const std::int64_t done = Loop(job, samples, files, *trainer).run();
  std::cout << "Peak memory: " << (trainer->device().memory().peak >> 20U) << " MiB\n";

  const bool stopped = done < job.steps;
  if (!job.out.empty()) {
    std::cout << "Saving step " << done << " to " << job.out.string() << '\n' << std::flush;
    if (stopped || job.resume || job.save_every > 0) files.save_checkpoint(*trainer, done);
    files.save_model(*trainer);
    if (stopped) std::cout << "To go on, run the same command with --resume\n";
  }
  if (stopped) return 128 + stop_signal;
  if (!job.text.empty()) {
    std::cout << "Sample:\n" << write_sample(job, *trainer, samples.tokens()) << '\n';
  }
  return EXIT_SUCCESS;
}
