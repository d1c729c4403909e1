// The training loop. A GPU always has the next step queued while the host waits for the last.

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <numeric>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>
#include <tensorkit/debug/profile.hpp>
#include <tensorkit/train/schedule.hpp>

#include "../common/refuse.hpp"
#include "files.hpp"
#include "progress.hpp"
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
  Loop(const Job& job, const Team& team, Samples& samples, const Files& files, Trainer& trainer)
      : job_(job),
        team_(team),
        schedule_(schedule_of(job)),
        samples_(samples),
        files_(files),
        trainer_(trainer),
        step_(files.steps_done()) {
    if (team.leads()) progress_.emplace(job, team.samples_per_step(job), step_);
  }

  /// That which stopped the run, on any rank, or 0.
  int signal() const { return signal_; }

  /// Runs to the end or to a signal, and returns the number of the last step.
  std::int64_t run() {
    const std::size_t ahead = team_.all(!trainer_.device().context().is_host()) ? 1 : 0;
    while (step_ < job_.steps) {
      signal_ = std::ranges::max(team_.gather(int{stop_signal}));
      if (signal_ != 0) break;
      if (job_.profile && step_ + 1 == job_.steps) {
        finish_all_but(0);
        std::cout << tk::profile([this] { queue_step(); });
      } else {
        queue_step();
      }
      finish_all_but(ahead);
      if (job_.save_every > 0 && step_ % job_.save_every == 0 && step_ < job_.steps) {
        finish_all_but(0);
        if (!team_.leads()) continue;
        files_.save_checkpoint(trainer_, step_);
        progress_->restart_clock();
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

  /// Over the samples of all ranks.
  double mean_loss(const PendingStep& step) const {
    double own = 0;
    for (const auto& batch : step.losses) own += batch.get()[0];
    const std::vector sums = team_.gather(own * job_.batch);
    return std::accumulate(sums.begin(), sums.end(), 0.0) / team_.samples_per_step(job_);
  }

  void finish_all_but(std::size_t count) {
    constexpr int patience = 50;  // Enough for a loss scale to fall as far as it can.
    for (; pending_.size() > count; pending_.pop_front()) {
      const std::int64_t step = step_ + 1 - std::ssize(pending_);
      const double loss = mean_loss(pending_.front());
      const tk::StepReport report = pending_.front().report.get();
      if (progress_) {
        progress_->report(
            {step, loss, job_.lr * schedule_.factor(step), report.gradient_norm, report.skipped});
      }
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
  const Team& team_;
  tk::Schedule schedule_;
  Samples& samples_;
  const Files& files_;
  Trainer& trainer_;
  std::int64_t step_;                 // the last one queued
  std::optional<Progress> progress_;  // on the leading rank
  int signal_ = 0;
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

/// A line for each device, with the layers that it has.
std::string describe_site(const Trainer& trainer, const Team& team) {
  const Site& site = trainer.site();
  const std::int64_t blocks = site.placement.layers() - 1;
  const std::string rank = team.mpi ? joined("Rank ", team.rank, ", ") : "";
  const auto line = [&](const tk::DeviceHandle& device, std::int64_t first, std::int64_t end) {
    const std::int64_t last = std::min(end, blocks) - 1;
    return joined("  ", rank, device.name(), ": ",
                  first < last    ? joined("layers ", first, " to ", last)
                  : first == last ? joined("layer ", first)
                                  : "no layer",
                  end > blocks ? ", the embedding, the final norm and the head" : "", "; ",
                  mebibytes(device.memory().used), '\n');
  };
  const std::int64_t split = site.placement.gpu_layers();
  return (site.gpu ? line(*site.gpu, 0, split) : "") +
         (split <= blocks ? line(trainer.device(), split, blocks + 1) : "");
}

void print_start(const Job& job, const Team& team, const Trainer& trainer, std::int64_t samples,
                 std::int64_t first_step) {
  const Site& site = trainer.site();
  std::int64_t parameters = 0;
  for (const TrainedWeight& weight : trainer.weights()) {
    parameters += weight.value.view.shape().count();
  }
  if (team.leads()) {
    const bool split = site.gpu && !site.placement.is_all_on_gpu();
    std::cout << "Training " << parameters << " parameters in " << job.precision << " on "
              << (split ? site.gpu->name() + " and " : "") << trainer.device().name() << ", with "
              << samples << " samples, from step " << first_step << '\n';
    if (team.mpi) {
      std::cout << "Ranks: " << team.size << ", joined by "
                << (site.ranks == team.mpi ? "MPI" : "NCCL") << ", with "
                << team.samples_per_step(job) << " samples a step\n";
    }
  }
  std::cout << describe_site(trainer, team) << std::flush;
}

void print_memory(const Trainer& trainer) {
  std::cout << "Peak memory: " << (trainer.device().memory().peak >> 20U) << " MiB\n";
  if (!trainer.site().gpu) return;
  const tk::MemoryUse use = trainer.site().gpu->memory();
  std::cout << "GPU memory: " << mebibytes(use.peak) << " at the peak, " << mebibytes(use.reserved)
            << " reserved" << (use.limit != SIZE_MAX ? " of " + mebibytes(use.limit) : "") << '\n';
}

}  // namespace

int run(const Job& job) {
  const Team team = join_team(job);
  const Config config =
      job.model.empty() ? byte_level_config() : read_config(job.model / "config.json");
  Samples samples(job, config.vocabulary, team);
  Files files(job, config, team, samples.tokens());
  const std::unique_ptr<Trainer> trainer = files.load_trainer();
  print_start(job, team, *trainer, samples.count(), files.steps_done() + 1);
  if (!team.leads()) std::cout.setstate(std::ios::failbit);

  // mpirun passes SIGUSR1 on, and then leaves the ranks all the time that they need.
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) std::signal(signal, ask_to_stop);
  Loop loop(job, team, samples, files, *trainer);
  const std::int64_t done = loop.run();
  print_memory(*trainer);
  const bool stopped = done < job.steps;
  if (team.leads() && !job.out.empty()) {
    std::cout << "Saving step " << done << " to " << job.out.string() << '\n' << std::flush;
    if (stopped || job.resume || job.save_every > 0) files.save_checkpoint(*trainer, done);
    files.save_model(*trainer);
    if (stopped) std::cout << "To go on, run the same command with --resume\n";
  }
  if (team.leads() && !stopped && !job.text.empty()) {
    std::cout << "Sample:\n" << write_sample(job, *trainer, samples.tokens()) << '\n';
  }
  std::cout.flush();
  team.all(true);  // mpirun would kill a rank that is saving, if another left with a status.
  return stopped ? 128 + loop.signal() : EXIT_SUCCESS;
}
