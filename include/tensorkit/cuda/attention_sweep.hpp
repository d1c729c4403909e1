#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "tensorkit/cuda/attention_fma.hpp"
#include "tensorkit/cuda/attention_mma.hpp"
#include "tensorkit/cuda/attention_wgmma.hpp"

// What the three passes share: a block's walk along its rows of the score matrix.

namespace tensorkit::cuda::fused_attention {

inline constexpr float minus_infinity = -std::numeric_limits<float>::infinity();
inline constexpr float log2_e = 1.44269504F;

template <class C>
using EngineFor = std::conditional_t<
    std::same_as<typename C::Element, float> ||
        (std::same_as<typename C::Element, bf16> && device_target == Target::sm_75),
    FmaEngine<C>,
    std::conditional_t<device_target == Target::sm_90a, WgmmaEngine<C>, MmaEngine<C>>>;

/// A head operand, or the mask with its `tokens` along the rows. Strides are in bytes.
struct Strided {
  __device__ std::byte* at(int batch, int head, int token) const {
    return data + batch * batch_stride + head * head_stride + token * token_stride;
  }

  std::byte* data;
  std::int64_t batch_stride;
  std::int64_t head_stride;
  std::int64_t token_stride;
};

struct SweepArguments {
  Strided resident[2];  ///< What belongs to the rows: q and dy, or k and v.
  Strided streamed[2];  ///< What belongs to the columns: the other pair.
  Strided results[2];   ///< y; dq; or dk and dv.
  Strided mask;         ///< Null if there is none.
  std::int64_t mask_column_stride;
  float* log_sum_exp;
  const float* delta;
  float scale;
  bool mask_is_f32;
  bool mask_in_pairs;  ///< Each even column and the next are one aligned word.
  int row_bytes;       ///< Of a head.
  int rows;
  int columns;
  int reach;  ///< Query i sees key j only if j <= i + reach.
  int heads;  ///< Of the rows.
  int group;
  unsigned sequences;  ///< Batches times `heads`.
  unsigned parts;      ///< The blocks of each sequence.
  unsigned cohort;     ///< How many sequences are worked on together.
};

template <class C>
class Sweep {
 public:
  using Engine = EngineFor<C>;
  using Scores = typename Engine::Scores;
  using Result = typename Engine::Result;

  /// Returns once the rows' operands can be read, with the first steps' on their way.
  __device__ __forceinline__ Sweep(const SweepArguments& arguments, unsigned block)
      : a_(arguments), warp_(__shfl_sync(~0U, static_cast<int>(threadIdx.x / warp_size), 0)) {
    place(block);
#pragma unroll
    for (int which = 0; which < (C::pass == Pass::forward ? 1 : 2); ++which) {
      resident(which).template start_fetch<C::threads, tile_bytes>(block_rows(a_.resident[which]));
    }
    commit_copies();
    aim();
#pragma unroll
    for (int stage = 1; stage < C::stages; ++stage) fetch();
    await_copies<C::stages - 1>();
  }

  __device__ Engine engine(int which) const { return {resident(which), warp_}; }

  /// Calls `start()` and then `finish()` for each step in which this warp has scores. `start` only
  /// starts products, which then hide the cost of fetching a later step's operands.
  template <class Start, class Finish>
  __device__ __forceinline__ void run(const Start& start, const Finish& finish) {
    for (; exists(now_); advance(now_)) {
      if constexpr (C::stages == 1) {
        __syncthreads();
        fetch();
      }
      await_copies<C::stages == 1 ? 0 : C::stages - 2>();
      constexpr int team_rows = Engine::team_warps * warp_rows;
      const int team = first_row_ + warp_ / Engine::team_warps * team_rows;
      if (team_rows < C::rows && (first_seen(team) >= now_.column + C::columns ||
                                  last_seen(team + team_rows - 1) < now_.column)) {
        if constexpr (C::stages > 1) fetch();
        continue;
      }
      start();
      if constexpr (C::stages > 1) fetch();
      finish();
    }
  }

  /// One of this step's two operands.
  __device__ Tile<C::columns> streamed(int which) const { return streamed(now_, which); }
  /// The part of that which goes into this block's results.
  __device__ Tile<C::columns> streamed_slice(int which) const {
    return streamed(which).from(0, slice_ * (result_bytes / panel_bytes));
  }

  /// In `key_back`: this step's log-sum-exp (0) or delta (1) for a column of a fragment.
  __device__ float column_statistic(int which, int column) const {
    const auto* pairs = reinterpret_cast<const float2*>(shared_memory() + statistics(now_, which));
    const float2 pair = pairs[column / 2 + Scores::member()];
    return column % 2 == 0 ? pair.x : pair.y;
  }

  /// In the other passes: where a fragment's row is in a row operand, or -1 past the last query.
  __device__ std::int64_t statistic_index(int row) const {
    const std::int64_t sequence = std::int64_t{batch_} * a_.heads + head_;
    return row_of(row) < a_.rows ? sequence * a_.rows + row_of(row) : -1;
  }

  /// scores = scale * scores + mask
  __device__ __forceinline__ void scale_and_mask(Scores& scores) const {
    scores.each([&](float& score, int, int) { score = __fmul_rn(score, a_.scale); });
    if (a_.mask.data == nullptr) return;
    if (std::same_as<T, float> || a_.mask_is_f32) {
      add_mask<float>(scores);
    } else {
      add_mask<T>(scores);
    }
  }

  /// Puts -inf beyond the causal limit and the last column.
  __device__ __forceinline__ void hide_unseen(Scores& scores) const {
    const int first = first_row_ + warp_ * warp_rows;
    if (first_seen(first + warp_rows - 1) <= now_.column &&
        last_seen(first) >= now_.column + C::columns - 1) {
      return;
    }
    const int start = now_.column + Scores::column_of(0);
    scores.each([&](float& score, int row, int column) {
      const bool early = by_keys && column < first_seen(row_of(row)) - start;
      if (early || column > last_seen(row_of(row)) - start) score = minus_infinity;
    });
  }

  /// Rounds a result and writes it out, through shared memory so that whole rows go together.
  __device__ __forceinline__ void store(int which, Result& result) const {
    const Tile<C::rows> own = resident(which).from(warp_ * warp_rows, 0);
    __syncthreads();
    result.each([&](float& value, int row, int column) {
      if (column % 2 != 0) return;
      T* const pair = own.from(8 * row, 0)
                          .template elements<T>(Result::row_of(0), Engine::result_column(column));
      if constexpr (std::same_as<T, float>) {
        *reinterpret_cast<float2*>(pair) = {value, result.at(row, column + 1)};
      } else {
        *reinterpret_cast<std::uint32_t*>(pair) = narrow_pair<T>(value, result.at(row, column + 1));
      }
    });
    __syncthreads();
    GlobalRows rows = block_rows(a_.results[which]);
    rows.own += slice_ * result_bytes;
    rows.width -= slice_ * result_bytes;
    resident(which).template store<C::threads, result_bytes>(rows);
  }

 private:
  using T = typename C::Element;
  static constexpr bool by_keys = C::pass == Pass::key_back;
  static constexpr int warp_rows = C::strips * strip_rows;
  static constexpr int tile_bytes = C::width * sizeof(T);
  static constexpr int result_bytes = C::result_columns * sizeof(T);

  struct Step {
    int column;
    int head;  ///< Of the columns.
    int stage;
  };

  /// Blocks start in the order of their numbers. Sequences go in cohorts whose operands fit in the
  /// cache together, and within a cohort the rows that see the most columns go first.
  __device__ void place(unsigned block) {
    constexpr unsigned slices = C::width / C::result_columns;
    const unsigned before = block / (a_.cohort * a_.parts) * a_.cohort;
    const unsigned members = umin(a_.cohort, a_.sequences - before);
    const unsigned index = block - before * a_.parts;
    const unsigned sequence = before + index % members;
    const unsigned part = by_keys ? index / members : a_.parts - 1 - index / members;
    batch_ = sequence / a_.heads;
    head_ = sequence % a_.heads;
    slice_ = part % slices;
    first_row_ = part / slices * C::rows;
    first_column_ = first_seen(first_row_) & -C::columns;
    last_column_ = last_seen(first_row_ + C::rows - 1);
    const unsigned group = a_.group;
    now_ = next_ = {first_column_, static_cast<int>(by_keys ? head_ * group : head_ / group), 0};
  }

  __device__ int row_of(int row) const {
    return first_row_ + warp_ * warp_rows + Scores::row_of(row);
  }
  __device__ int first_seen(int row) const { return by_keys ? ::max(row - a_.reach, 0) : 0; }
  __device__ int last_seen(int row) const {
    return by_keys ? a_.columns - 1 : ::min(row + a_.reach, a_.columns - 1);
  }

  /// Keys meet the queries of every head in their group, one head after another.
  __device__ bool exists(const Step& step) const {
    return by_keys ? step.head < (head_ + 1) * a_.group : step.column <= last_column_;
  }

  __device__ void advance(Step& step) const {
    step.stage = step.stage == C::stages - 1 ? 0 : step.stage + 1;
    step.column += C::columns;
    if (by_keys && step.column > last_column_) {
      step.column = first_column_;
      ++step.head;
    }
  }

  __device__ static Tile<C::rows> resident(int which) {
    constexpr int bytes = C::shared.resident;
    return {which * bytes};
  }

  __device__ static Tile<C::columns> streamed(const Step& step, int which) {
    constexpr SharedPlan plan = C::shared;
    return {plan.stages_at + (2 * step.stage + which) * plan.streamed};
  }

  __device__ static int statistics(const Step& step, int which) {
    constexpr int start = C::shared.statistics_at;
    return start + (2 * step.stage + which) * C::columns * int{sizeof(float)};
  }

  __device__ std::byte* own_chunk(const Strided& heads, int head, int first_token) const {
    return heads.at(batch_, head, first_token + GlobalRows::own_row()) +
           GlobalRows::own_chunk() * chunk_bytes;
  }

  __device__ GlobalRows block_rows(const Strided& heads) const {
    return {own_chunk(heads, head_, first_row_), heads.token_stride, a_.rows - first_row_,
            a_.row_bytes};
  }

  /// Points the sources at the next step to be fetched.
  __device__ __forceinline__ void aim() {
    sources_[0] = own_chunk(a_.streamed[0], next_.head, next_.column);
    sources_[1] = own_chunk(a_.streamed[1], next_.head, next_.column);
    const std::int64_t sequence = std::int64_t{batch_} * a_.heads * a_.group + next_.head;
    statistic_source_ = (threadIdx.x < C::columns ? a_.log_sum_exp : a_.delta) +
                        (sequence * a_.columns + next_.column + threadIdx.x % C::columns);
  }

  __device__ __forceinline__ void fetch() {
    if (exists(next_)) {
      const int left = a_.columns - next_.column;
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        const std::int64_t stride = a_.streamed[which].token_stride;
        streamed(next_, which)
            .template start_fetch<C::threads, tile_bytes>(
                {sources_[which], stride, left, a_.row_bytes});
        sources_[which] += C::columns * stride;
      }
      static_assert(!by_keys || 2 * C::columns <= C::threads);
      if (by_keys && (2 * C::columns == C::threads || threadIdx.x < 2 * C::columns)) {
        start_copy<float>(statistics(next_, 0) + threadIdx.x * sizeof(float), statistic_source_,
                          static_cast<int>(threadIdx.x % C::columns) < left);
      }
      statistic_source_ += C::columns;
      advance(next_);
      if (by_keys && next_.column == first_column_) aim();
    }
    commit_copies();
  }

  /// Positions outside the matrix take the nearest value inside. Their scores are never used.
  template <class M>
  __device__ __forceinline__ void add_mask(Scores& scores) const {
    const auto line = [&](int row) {
      return a_.mask.at(batch_, by_keys ? now_.head : head_, ::min(row_of(row), a_.rows - 1));
    };
    const int start = now_.column + Scores::column_of(0);
    if (!by_keys && a_.mask_in_pairs && now_.column + C::columns <= a_.columns) {
      struct alignas(2 * sizeof(M)) Pair {
        BitsOf<M> even, odd;
      };
      return scores.each([&](float& score, int row, int column) {
        if (column % 2 != 0) return;
        const Pair pair = reinterpret_cast<const Pair*>(line(row) + start * sizeof(M))[column / 2];
        score += widen<M>(pair.even);
        scores.at(row, column + 1) += widen<M>(pair.odd);
      });
    }
    scores.each([&](float& score, int row, int column) {
      const int at = ::min(start + column, a_.columns - 1);
      score +=
          widen<M>(*reinterpret_cast<const BitsOf<M>*>(line(row) + at * a_.mask_column_stride));
    });
  }

  const SweepArguments& a_;
  int warp_;
  int batch_;
  int head_;
  int slice_;
  int first_row_;
  int first_column_;
  int last_column_;
  Step now_;
  Step next_;  // to be fetched
  std::byte* sources_[2];
  const float* statistic_source_;  // of `key_back`
};

}  // namespace tensorkit::cuda::fused_attention
