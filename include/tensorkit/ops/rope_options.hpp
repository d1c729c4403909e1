#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

#include "tensorkit/core/error.hpp"
#include "tensorkit/ops/checks.hpp"

namespace tensorkit {

/// Which channels pair up, and which row of the positions turns each pair.
enum class RopeMode : std::uint8_t {
  normal,       ///< Pair i is channels 2i and 2i + 1.
  neox,         ///< Pair i is channels i and i + dims / 2.
  multi,        ///< As neox, with the four rows taking `sections` of pairs in turn.
  interleaved,  ///< As neox, with the first three rows taking one pair each in turn.
  vision,       ///< As multi over the whole head, with frequencies that restart in each section.
};

struct RopeOptions {
  RopeMode mode = RopeMode::neox;
  /// How many channels turn; 0 means all. For `vision` it counts pairs, and is half the head.
  std::int64_t dims = 0;
  double freq_base = 10000;
  double freq_scale = 1;   ///< Linear scaling of positions.
  double ext_factor = 0;   ///< Not 0 turns YaRN on.
  double attn_factor = 1;  ///< Multiplies the channels that turn.
  std::int64_t original_context = 0;
  double beta_fast = 32;
  double beta_slow = 1;
  std::array<int, 4> sections{};  ///< In pairs.
  std::int64_t offset = 0;        ///< The first channel that turns.
};

namespace detail {

/// Checked options for one head width, and the frequency of each pair, in double precision.
class RopeFrequencies {
 public:
  RopeFrequencies(std::string_view op, const RopeOptions& options, std::int64_t head_width)
      : options_(options) {
    const bool vision = options.mode == RopeMode::vision;
    if (options.dims == 0) options_.dims = vision ? head_width / 2 : head_width - options.offset;
    const std::int64_t dims = options_.dims;
    if (vision && (dims * 2 != head_width || options.offset != 0)) {
      fail(op, ": vision mode turns a whole head of even width, so dims is half of ", head_width,
           " and offset is 0; they are ", dims, " and ", options.offset);
    }
    if (!vision && (dims < 0 || dims % 2 != 0 || options.offset < 0 || options.offset % 2 != 0 ||
                    options.offset + dims > head_width)) {
      fail(op, ": dims ", dims, " and offset ", options.offset,
           " must be even and fit the head width ", head_width);
    }
    if (!(options.freq_base > 0 && options.freq_scale > 0)) {
      fail(op, ": freq_base ", options.freq_base, " and freq_scale ", options.freq_scale,
           " must be above 0");
    }
    if (options.ext_factor != 0 &&
        !(options.original_context >= 0 && options.beta_fast > 0 && options.beta_slow > 0)) {
      fail(op, ": YaRN needs betas above 0 and a context of 0 or more; got beta_fast ",
           options.beta_fast, ", beta_slow ", options.beta_slow, " and original_context ",
           options.original_context);
    }
    const auto [s0, s1, s2, s3] = options.sections;
    if (has_sections() && ((std::min)({s0, s1, s2, s3}) < 0 || s0 + s1 + s2 == 0)) {
      fail(op, ": this mode needs sections, none negative and not all of the first three 0; got ",
           Dims(options.sections));
    }
  }

  bool has_sections() const { return options_.mode >= RopeMode::multi; }
  std::int64_t pairs() const { return options_.dims / (options_.mode == RopeMode::vision ? 1 : 2); }

  double amplitude() const {
    const bool yarn = options_.ext_factor != 0;
    return options_.attn_factor * (yarn ? 1 - 0.1 * std::log(options_.freq_scale) : 1);
  }

  /// The row of the positions that turns this pair.
  int row(std::int64_t pair) const { return locate(pair).row; }

  /// Whole turns a position.
  double turns(std::int64_t pair) const {
    const std::int64_t rank = options_.mode == RopeMode::vision ? locate(pair).within : pair;
    const double exponent = -2 * static_cast<double>(rank) / static_cast<double>(options_.dims);
    const double unscaled = options_.ext_factor == 0 ? 0 : options_.ext_factor * yarn_ramp(pair);
    return std::pow(options_.freq_base, exponent) *
           (options_.freq_scale * (1 - unscaled) + unscaled) / (2 * std::numbers::pi);
  }

 private:
  struct Section {
    int row = 0;
    std::int64_t within = 0;
  };

  Section locate(std::int64_t pair) const {
    if (!has_sections()) return {};
    const auto size = [this](int row) { return options_.sections[static_cast<std::size_t>(row)]; };
    Section section{0, pair % (size(0) + size(1) + size(2) + size(3))};
    if (options_.mode == RopeMode::interleaved) {
      const auto turn = static_cast<int>(section.within % 3);
      return {section.within < 3 * std::int64_t{size(turn)} ? turn : 3};
    }
    while (section.within >= size(section.row)) section.within -= size(section.row++);
    return section;
  }

  /// 1 for the fast pairs, which YaRN leaves unscaled, falling to 0 for the slow ones.
  double yarn_ramp(std::int64_t pair) const {
    const auto dims = static_cast<double>(options_.dims);
    const auto pair_with = [&](double rotations) {
      const auto context = static_cast<double>(options_.original_context);
      return dims * std::log(context / (2 * std::numbers::pi * rotations)) /
             (2 * std::log(options_.freq_base));
    };
    const double low = (std::max)(0.0, std::floor(pair_with(options_.beta_fast)));
    const double high = (std::min)(dims - 1, std::ceil(pair_with(options_.beta_slow)));
    return 1 -
           std::clamp((static_cast<double>(pair) - low) / (std::max)(0.001, high - low), 0.0, 1.0);
  }

  RopeOptions options_;
};

}  // namespace detail
}  // namespace tensorkit
