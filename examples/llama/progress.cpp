#include "progress.hpp"

#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <string>
#include <utility>

#include "../common/refuse.hpp"

namespace {

/// JSON has no NaN and no infinity.
std::string json_number(double value) {
  std::ostringstream text;
  text.precision(9);
  text << value;
  return std::isfinite(value) ? text.str() : "null";
}

void keep_first_lines(const std::filesystem::path& path, std::int64_t last_step) {
  std::ifstream file(path, std::ios::binary);
  std::uintmax_t bytes = 0;
  for (std::string line; std::getline(file, line) && !file.eof(); bytes += line.size() + 1) {
    std::int64_t step = 0;
    if (std::sscanf(line.c_str(), "{\"step\": %" SCNd64, &step) != 1 || step > last_step) break;
  }
  std::filesystem::resize_file(path, bytes);
}

}  // namespace

Progress::Progress(const Job& job, std::int64_t samples_per_step, std::int64_t steps_done)
    : job_(job), tokens_per_step_(static_cast<double>(samples_per_step * job.seq)) {
  if (job.log.empty()) return;
  if (std::filesystem::is_regular_file(job.log)) keep_first_lines(job.log, steps_done);
  log_.open(job.log, std::ios::app | std::ios::binary);
  if (!log_) refuse(job.log.string(), ": cannot write the log: ", std::strerror(errno));
}

void Progress::report(const StepResult& result) {
  const Clock::time_point now = Clock::now();
  const double seconds =
      std::chrono::duration<double>(now - std::exchange(last_step_, now)).count();
  if (log_.is_open() && log_) {
    log_ << "{\"step\": " << result.step << ", \"loss\": " << json_number(result.loss)
         << ", \"tokens_per_s\": " << json_number(tokens_per_step_ / seconds)
         << ", \"lr\": " << json_number(result.lr)
         << ", \"grad_norm\": " << json_number(result.gradient_norm)
         << ", \"skipped\": " << (result.skipped ? "true" : "false") << "}\n"
         << std::flush;
    if (!log_) std::fprintf(stderr, "%s: cannot write it; training goes on\n", job_.log.c_str());
  }

  // A moving mean, which forgets the first step: that one also compiles kernels.
  mean_seconds_ += (seconds - mean_seconds_) / std::clamp<double>(timed_steps_++, 1, 50);
  if (now - last_line_ < std::chrono::seconds(1) && result.step != job_.steps) return;
  last_line_ = now;
  const auto left = static_cast<std::int64_t>(mean_seconds_ * (job_.steps - result.step));
  std::printf("step %" PRId64 "/%" PRId64 "  loss %.4f  %.0f tokens/s  %" PRId64
              ":%02d:%02d left\n",
              result.step, job_.steps, result.loss, tokens_per_step_ / mean_seconds_, left / 3600,
              static_cast<int>(left / 60 % 60), static_cast<int>(left % 60));
  std::fflush(stdout);
}
