#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>

#include "tensorkit/cpu/attention_product.hpp"
#include "tensorkit/cpu/context.hpp"
#include "tensorkit/cpu/memory.hpp"
#include "tensorkit/kernels/attention.hpp"

// What both directions of attention do with a block of queries. Scores lie with one key a row and
// one query a lane, so softmax never has to reduce across a vector.

namespace tensorkit::cpu::attention {

using detail::AttentionProblem;

inline constexpr int block_queries = 64;
inline constexpr int block_keys = 96;
inline constexpr float infinity = std::numeric_limits<float>::infinity();

/// One value for each query of a block.
template <class T>
using PerQuery = std::array<T, block_queries>;

/// The queries of all heads that share a key head are blocked together, token by token.
inline std::int64_t query_blocks(const AttentionProblem& problem) {
  return ceil_div(problem.queries * problem.group(), block_queries);
}

/// Where a vector of a head operand starts.
template <FloatElement T>
T* head_at(const Operand& heads, std::int64_t batch, std::int64_t token, std::int64_t head) {
  const Strides& strides = heads.layout.strides;
  return heads.host<T>() + batch * strides[0] + token * strides[1] + head * strides[2];
}

/// Hands out a thread's working memory, which lasts until that thread makes another workspace.
class Workspace {
 public:
  explicit Workspace(int width)
      // An odd number of cache lines, so that a column is spread over the whole cache.
      : leading_(detail::round_up(width, line_words) | line_words) {
    thread_local Scratch scratch;
    next_ = scratch.get<float>(most_matrices * (std::max)(leading_, block_queries) * block_keys);
  }

  /// A row for each query or key of a block, as long as a head.
  Matrix by_token() { return take(block_keys, leading_); }
  /// A row for each element of a head, and a column for each query.
  Matrix by_channel() { return take(leading_, block_queries); }
  /// A row for each key, and a column for each query.
  Matrix by_key() { return take(block_keys, block_queries); }

 private:
  static constexpr int line_words = line_bytes / sizeof(float);
  static constexpr std::int64_t most_matrices = 14;
  static_assert(block_keys >= block_queries && block_keys % line_words == 0);

  Matrix take(int rows, int leading) {
    return {std::exchange(next_, next_ + rows * leading), leading};
  }

  int leading_;
  float* next_;
};

/// The rows of a mask that a block of queries sees, in the form that `transpose_block` takes.
template <FloatElement M>
struct MaskLines {
  const M* data;
  const PerQuery<std::int64_t>* offsets;
  std::int64_t stride;
  int queries;
  int keys;

  int word_lines() const { return queries; }
  int words() const { return keys; }

  TENSORKIT_INLINE Floats at(int query, int key) const {
    if (query >= queries) return Floats{};
    const M* from = data + (*offsets)[static_cast<std::size_t>(query)] + key * stride;
    const int count = (std::min)(keys - key, lane_count);
    return stride == 1 ? load(from, count) : gather(from, count);
  }

  __attribute__((noinline)) Floats gather(const M* from, int count) const {
    Floats values{};
    for (int lane = 0; lane < count; ++lane) values[lane] = load(from + lane * stride, 1)[0];
    return values;
  }
};

/// A block of queries, which meets the keys of its head one block after another.
template <FloatElement T>
class Block {
 public:
  static constexpr int terms = product::terms_per_word<T>;

  /// `head` counts key heads through all batches.
  Block(const Launch& launch, const AttentionProblem& problem, std::int64_t head,
        std::int64_t index, Workspace& workspace)
      : launch_(launch),
        problem_(problem),
        batch_(head / problem.key_heads),
        key_head_(head % problem.key_heads),
        width_(static_cast<int>(problem.width)),
        queries_(static_cast<int>(
            part_of(problem.queries * problem.group(), block_queries, index).size())),
        staged_(workspace.by_token()),
        q_(workspace.by_channel()),
        k_(workspace.by_token()),
        scores_(workspace.by_key()),
        mask_(workspace.by_key()) {
    for (std::size_t i = 0; i < block_queries; ++i) {
      const std::int64_t query =
          index * block_queries + (std::min)(static_cast<int>(i), queries_ - 1);
      tokens_[i] = query / problem.group();
      heads_[i] = key_head_ * problem.group() + query % problem.group();
      visible_[i] = static_cast<std::int32_t>(
          std::clamp<std::int64_t>(tokens_[i] + problem.reach() + 1, 0, problem.keys));
    }
    pack_queries(detail::AttentionOperands::q, q_);
  }

  int width() const { return width_; }
  int queries() const { return queries_; }
  /// The current keys, counted up to a multiple of `row_step`. Scores past the last key are -inf.
  int keys() const { return keys_; }
  int first_key() const { return first_key_; }
  /// The current keys as `pack_keys` leaves them.
  const Matrix& k() const { return k_; }

  /// Moves on to the next keys and multiplies the queries by them, if any query sees them.
  bool next_keys() {
    first_key_ += keys_;
    if (first_key_ >= visible_.back()) return false;
    const int seen =
        detail::round_up(visible_.back() - first_key_, terms == 1 ? row_step : square_terms);
    const int left = detail::round_up(static_cast<int>(problem_.keys) - first_key_, row_step);
    keys_ = (std::min)({seen, left, block_keys});
    pack_keys(detail::AttentionOperands::k, k_);
    multiply<terms>(as_stored(k_), q_, scores_, {keys_, queries_, width_}, Result::replace);
    if (problem_.mask != nullptr) {
      problem_.mask->type == DType::f32 ? pack_mask<float>() : pack_mask<T>();
    }
    return true;
  }

  /// Scaled and masked, from (`key`, `query`) of the block on.
  TENSORKIT_INLINE Rows scores(int key, int query) const {
    Rows rows;
    const float scale = problem_.scale;
    for_each_constant<row_step>(
        [&](auto i) { rows[i] = load(scores_.at(key + int{i}, query)) * scale; });
    if (problem_.mask != nullptr) {
      for_each_constant<row_step>([&](auto i) { rows[i] += load(mask_.at(key + int{i}, query)); });
    }
    if (first_key_ + key + row_step > visible_.front()) {
      const Ints seen = load(visible_.data() + query) - (first_key_ + key);
      for_each_constant<row_step>(
          [&](auto i) { rows[i] = choose(seen > int{i}, rows[i], splat(-infinity)); });
    }
    return rows;
  }

  /// The current keys of k or v, one a row.
  void pack_keys(std::size_t operand, const Matrix& to) const {
    product::copy_block<row_step>(key_lines<true>(operand), Put{to});
  }

  /// The same as the left factor of a sum over the keys. `to` comes from `key_term_space`.
  Factor pack_key_terms(std::size_t operand, const Matrix& to) const {
    if constexpr (terms == 1) {
      pack_keys(operand, to);
      return as_transposed(to);
    } else {
      product::transpose_block(key_lines<false>(operand), Put{to});
      return as_stored(to);
    }
  }

  static Matrix key_term_space(Workspace& workspace) {
    return terms == 1 ? workspace.by_token() : workspace.by_channel();
  }

  /// The block's rows of q or dy, one a column.
  void pack_queries(std::size_t operand, const Matrix& to) const {
    T* const staged = reinterpret_cast<T*>(staged_.data);
    for (int i = 0; i < queries_; ++i) {
      std::copy_n(query_at(operand, i), width_, staged + i * width_);
    }
    product::transpose_block(product::Lines<T, true>{staged, width_, queries_, width_}, Put{to});
  }

  /// The rows that were packed last, at first q's, as the right factor of a sum over the queries.
  void pack_query_terms(const Matrix& to) const {
    const T* const staged = reinterpret_cast<const T*>(staged_.data);
    product::copy_block<row_step / terms>(
        product::Lines<T, false>{staged, width_, queries_, width_}, Put{to});
  }

  /// Rounds `sums`, which has a column for each query, into the block's rows of y or dq.
  void write_queries(std::size_t operand, const Matrix& sums) const {
    product::transpose_block(
        product::Lines<float, false>{sums.data, sums.leading, width_, queries_}, Put{staged_});
    for (int i = 0; i < queries_; ++i) {
      T* const to = query_at(operand, i);
      for (int channel = 0; channel < width_; channel += lane_count) {
        store(to + channel, load(staged_.at(i, channel)), (std::min)(width_ - channel, lane_count));
      }
    }
  }

  /// A query's element of a row operand.
  float& row_value(std::size_t operand, std::size_t query) const {
    const std::int64_t head = batch_ * problem_.heads + heads_[query];
    return launch_.operands[operand].host<float>()[head * problem_.queries + tokens_[query]];
  }

 private:
  struct Put {
    Matrix to;
    void operator()(int row, int column, Floats words) const { store(to.at(row, column), words); }
  };

  T* query_at(std::size_t operand, int query) const {
    const auto i = static_cast<std::size_t>(query);
    return head_at<T>(launch_.operands[operand], batch_, tokens_[i], heads_[i]);
  }

  int real_keys() const { return (std::min)(keys_, static_cast<int>(problem_.keys) - first_key_); }

  template <bool AlongSum>
  product::Lines<T, AlongSum> key_lines(std::size_t operand) const {
    const Operand& heads = launch_.operands[operand];
    return {head_at<T>(heads, batch_, first_key_, key_head_), heads.layout.strides[1], real_keys(),
            width_};
  }

  template <FloatElement M>
  void pack_mask() const {
    const Strides& strides = problem_.mask->layout.strides;
    PerQuery<std::int64_t> offsets;
    for (std::size_t i = 0; i < block_queries; ++i) {
      offsets[i] = heads_[i] * strides[1] + tokens_[i] * strides[2];
    }
    const M* data = problem_.mask->host<M>() + batch_ * strides[0] + first_key_ * strides[3];
    product::transpose_block(MaskLines<M>{data, &offsets, strides[3], queries_, real_keys()},
                             Put{mask_});
  }

  const Launch& launch_;
  const AttentionProblem& problem_;
  std::int64_t batch_;
  std::int64_t key_head_;
  int width_;
  int queries_;
  int first_key_ = 0;
  int keys_ = 0;
  // Entries past the last query repeat it.
  PerQuery<std::int64_t> tokens_;
  PerQuery<std::int64_t> heads_;
  PerQuery<std::int32_t> visible_;  // How many keys each query sees; never falls.
  Matrix staged_;
  Matrix q_;
  Matrix k_;
  Matrix scores_;
  Matrix mask_;
};

}  // namespace tensorkit::cpu::attention
