#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>

#include "support/array.hpp"
#include "tensorkit/ops/rope_options.hpp"

// Rotary position embedding, pair by pair in double precision.

namespace tensorkit::test::reference {

struct RopePair {
  std::int64_t first;  ///< Its two channels.
  std::int64_t second;
  std::int64_t row = 0;  ///< Of the positions.
  std::int64_t rank;     ///< Of its frequency.
};

inline RopePair rope_pair(const RopeOptions& o, std::int64_t i) {
  if (o.mode == RopeMode::normal) return {o.offset + 2 * i, o.offset + 2 * i + 1, 0, i};
  const bool vision = o.mode == RopeMode::vision;
  RopePair pair{o.offset + i, o.offset + i + (vision ? o.dims : o.dims / 2), 0, i};
  if (o.mode == RopeMode::neox) return pair;
  const auto [s0, s1, s2, s3] = o.sections;
  const Dims starts{0, s0, s0 + s1, s0 + s1 + s2};
  const std::int64_t u = i % (s0 + s1 + s2 + s3);
  if (o.mode == RopeMode::interleaved) {
    pair.row = u / 3 < o.sections[static_cast<std::size_t>(u % 3)] ? u % 3 : 3;
  } else {
    pair.row = std::count_if(starts.begin(), starts.end(), [=](auto at) { return at <= u; }) - 1;
  }
  if (vision) pair.rank = u - starts[pair.row];
  return pair;
}

/// The share of pair `i` that YaRN leaves unscaled.
inline double yarn_mix(const RopeOptions& o, std::int64_t i) {
  const auto n = static_cast<double>(o.dims);
  const auto edge = [&](double beta) {
    const double wavelengths = static_cast<double>(o.original_context) / (2 * std::numbers::pi);
    return n * std::log(wavelengths / beta) / (2 * std::log(o.freq_base));
  };
  const double low = std::fmax(0, std::floor(edge(o.beta_fast)));
  const double high = std::fmin(n - 1, std::ceil(edge(o.beta_slow)));
  const double along = (static_cast<double>(i) - low) / std::fmax(0.001, high - low);
  return o.ext_factor * (1 - std::clamp(along, 0.0, 1.0));
}

/// `sign` is -1 for the backward op. `o.dims` is not 0.
inline Array rope(const Array& x, const Array& positions, const RopeOptions& o, double sign = 1,
                  const Array& factors = single(1)) {
  const double amplitude =
      o.attn_factor * (o.ext_factor == 0 ? 1 : 1 + 0.1 * std::log(1 / o.freq_scale));
  const bool has_sections = o.mode != RopeMode::normal && o.mode != RopeMode::neox;
  Array y = x;
  for (std::int64_t i = 0; i < (o.mode == RopeMode::vision ? o.dims : o.dims / 2); ++i) {
    const RopePair pair = rope_pair(o, i);
    const double mix = yarn_mix(o, i);
    const double frequency =
        std::pow(o.freq_base, -2 * static_cast<double>(pair.rank) / static_cast<double>(o.dims)) /
        factors.at({i}) * (o.freq_scale * (1 - mix) + mix);
    for (std::int64_t start = 0; start < x.size(); start += x.width()) {
      const Dims at = x.position_of(start);
      const double angle =
          sign * frequency * positions.at({has_sections ? pair.row : at[0], at[1]});
      const double a = amplitude * x[start + pair.first];
      const double b = amplitude * x[start + pair.second];
      y[start + pair.first] = a * std::cos(angle) - b * std::sin(angle);
      y[start + pair.second] = a * std::sin(angle) + b * std::cos(angle);
    }
  }
  return y;
}

}  // namespace tensorkit::test::reference
