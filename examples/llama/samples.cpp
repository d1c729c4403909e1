#include "samples.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <string>
#include <utility>

#include <tensorkit/io/file.hpp>

#include "../common/refuse.hpp"

namespace {

std::vector<std::int32_t> read_ids(const tensorkit::InputFile& file, std::int64_t vocabulary) {
  const std::string name = file.path().string();
  if (file.size() % sizeof(std::int32_t) != 0) {
    refuse(name, ": its ", file.size(), " bytes are not a whole number of uint32 ids; ",
           "make it with make_tokens.py");
  }
  std::vector<std::int32_t> ids(file.size() / sizeof(std::int32_t));
  file.read(0, file.size(), ids.data());
  const auto bad = std::ranges::find_if(ids, [=](auto id) { return id < 0 || id >= vocabulary; });
  if (bad != ids.end()) {
    refuse(name, ": token ", bad - ids.begin(), " has id ", static_cast<std::uint32_t>(*bad),
           ", but vocab_size is ", vocabulary, "; make it with make_tokens.py for this model");
  }
  return ids;
}

std::vector<std::int32_t> read_bytes(const tensorkit::InputFile& file) {
  std::vector<std::uint8_t> bytes(file.size());
  file.read(0, bytes.size(), bytes.data());
  return {bytes.begin(), bytes.end()};
}

}  // namespace

Samples::Samples(const Job& job, std::int64_t vocabulary, const Team& team)
    : job_(job), team_(team) {
  const tensorkit::InputFile file(job.text.empty() ? job.tokens : job.text);
  tokens_ = job.text.empty() ? read_ids(file, vocabulary) : read_bytes(file);
  if (std::ssize(tokens_) <= job.seq) {
    refuse(file.path().string(), ": it has ", tokens_.size(), " tokens, but --seq ", job.seq,
           " needs at least ", job.seq + 1);
  }
  order_.resize((tokens_.size() - 1) / job.seq);
}

std::vector<std::int32_t> Samples::for_step(std::int64_t step) {
  const std::int64_t batch_size = job_.batch * job_.seq;
  const std::int64_t rows = job_.accumulate * job_.batch;
  const std::int64_t first = (step - 1) * team_.samples_per_step(job_) + team_.samples_before;
  std::vector<std::int32_t> result(2 * rows * job_.seq);
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto sample = tokens_.begin() + sample_at(first + row) * job_.seq;
    const auto inputs = result.begin() + row * job_.seq + row / job_.batch * batch_size;
    std::copy_n(sample, job_.seq, inputs);
    std::copy_n(sample + 1, job_.seq, inputs + batch_size);
  }
  return result;
}

std::int64_t Samples::sample_at(std::int64_t position) {
  if (job_.no_shuffle) return position % count();
  if (std::exchange(pass_, position / count()) != position / count()) {
    // std::shuffle's order differs between standard libraries, and a resumed run must keep its own.
    std::mt19937_64 random((std::uint64_t{job_.seed} << 32U) + pass_);
    std::iota(order_.begin(), order_.end(), 0);
    for (std::size_t left = order_.size(); left > 1; --left) {
      std::swap(order_[left - 1], order_[random() % left]);
    }
  }
  return order_[position % count()];
}
