#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "tensorkit/cpu/attention_block.hpp"
#include "tensorkit/cpu/context.hpp"
#include "tensorkit/cpu/vector_ops.hpp"
#include "tensorkit/kernels/attention.hpp"

namespace tensorkit::cpu {
namespace attention {

TENSORKIT_INLINE Floats larger(Floats a, Floats b) { return a > b ? a : b; }

/// What to subtract from a row's scores, given their maximum or log-sum-exp: anything finite will
/// do where all are -inf.
TENSORKIT_INLINE Floats shift_for(Floats level) { return level == -infinity ? Floats{} : level; }

template <std::same_as<Floats> V>
TENSORKIT_INLINE V exponential(V x) {
  return real_op<Opcode::exp>(x, x);
}

inline void clear(const Matrix& matrix, int rows) {
  std::fill(matrix.at(0), matrix.at(rows), 0.0F);
}

/// Multiplies one vector of each row by `factors`.
inline void rescale(const Matrix& matrix, int rows, int column, Floats factors) {
  for (int row = 0; row < rows; ++row) {
    store(matrix.at(row, column), load(matrix.at(row, column)) * factors);
  }
}

/// y and log_sum_exp for one block of queries, with a running maximum and sum for each.
template <FloatElement T>
void forward(const Launch& launch, const AttentionProblem& problem, std::int64_t head,
             std::int64_t index) {
  using Roles = detail::AttentionKernel<T>;
  constexpr int terms = Block<T>::terms;
  Workspace workspace(static_cast<int>(problem.width));
  Block<T> block(launch, problem, head, index, workspace);
  const Matrix v = block.key_term_space(workspace);
  const Matrix p = workspace.by_key();
  const Matrix y = workspace.by_channel();
  PerQuery<float> maxima;
  PerQuery<float> sums{};
  maxima.fill(-infinity);
  clear(y, block.width());

  while (block.next_keys()) {
    for (int query = 0; query < block.queries(); query += lane_count) {
      const Floats before = load(maxima.data() + query);
      Floats maximum = before;
      for (int key = 0; key < block.keys(); key += row_step) {
        const Rows rows = block.scores(key, query);
        maximum = larger(larger(larger(rows[0], rows[1]), larger(rows[2], rows[3])), maximum);
        store_right<1>(p, key, query, rows);
      }
      const Floats shift = shift_for(maximum);
      Floats sum{};
      for (int key = 0; key < block.keys(); key += row_step) {
        Rows rows;
        for_each_constant<row_step>([&](auto i) __attribute__((always_inline)) {
          rows[i] = exponential(load(p.at(key + int{i}, query)) - shift);
        });
        sum += (rows[0] + rows[1]) + (rows[2] + rows[3]);
        store_right<terms>(p, key, query, rows);
      }
      const Floats decay = exponential(before - shift);
      rescale(y, block.width(), query, decay);
      store(sums.data() + query, load(sums.data() + query) * decay + sum);
      store(maxima.data() + query, maximum);
    }
    multiply<terms>(block.pack_key_terms(Roles::v, v), p, y,
                    {block.width(), block.queries(), block.keys()}, Result::add);
  }

  for (int query = 0; query < block.queries(); query += lane_count) {
    const Floats sum = load(sums.data() + query);
    rescale(y, block.width(), query, sum == 0 ? Floats{} : 1 / sum);
  }
  block.write_queries(Roles::y, y);
  for (std::size_t query = 0; query < static_cast<std::size_t>(block.queries()); ++query) {
    block.row_value(Roles::log_sum_exp, query) = maxima[query] + std::log(sums[query]);
  }
}

/// Sums of dk and dv in f32. A key head's query blocks are dealt out to a few parts, each with sums
/// of its own, so that few heads still fill many threads. The shapes alone decide how many.
class KeySums {
 public:
  explicit KeySums(const AttentionProblem& problem)
      : heads_(problem.batches * problem.key_heads),
        parts_((std::min)({ceil_div(enough_tasks, heads_), query_blocks(problem), most_parts})),
        rows_(detail::round_up(problem.keys, row_step)),
        leading_(detail::round_up(static_cast<int>(problem.width), lane_count)),
        data_(memory_.get<float>(heads_ * parts_ * 2 * rows_ * leading_)) {}

  std::int64_t heads() const { return heads_; }
  std::int64_t parts() const { return parts_; }

  /// From `key` on. `which` is 0 for dk and 1 for dv.
  Matrix at(std::int64_t head, std::int64_t part, int which, std::int64_t key) const {
    return {data_ + (((head * parts_ + part) * 2 + which) * rows_ + key) * leading_, leading_};
  }

  void clear(std::int64_t head, std::int64_t part) const {
    std::fill_n(at(head, part, 0, 0).data, 2 * rows_ * leading_, 0.0F);
  }

  /// Adds up the parts of one key, and rounds the result.
  template <FloatElement T>
  void write(std::int64_t head, int which, std::int64_t key, T* to, int width) const {
    for (int channel = 0; channel < width; channel += lane_count) {
      Floats sum{};
      for (std::int64_t part = 0; part < parts_; ++part) {
        sum += load(at(head, part, which, key).data + channel);
      }
      store(to + channel, sum, (std::min)(width - channel, lane_count));
    }
  }

 private:
  static constexpr std::int64_t enough_tasks = 64;
  static constexpr std::int64_t most_parts = 16;

  std::int64_t heads_;
  std::int64_t parts_;
  std::int64_t rows_;
  int leading_;
  Scratch memory_;
  float* data_;
};

/// dq for one block of queries, and what that block adds to dk and dv.
template <FloatElement T>
void backward(const Launch& launch, const AttentionProblem& problem, std::int64_t head,
              std::int64_t index, const KeySums& key_sums) {
  using Roles = detail::AttentionBackKernel<T>;
  constexpr int terms = Block<T>::terms;
  Workspace workspace(static_cast<int>(problem.width));
  Block<T> block(launch, problem, head, index, workspace);
  const Matrix q_terms = workspace.by_token();
  const Matrix dy_terms = workspace.by_token();
  const Matrix dy = workspace.by_channel();
  const Matrix dq = workspace.by_channel();
  const Matrix v = workspace.by_token();
  const Matrix k = block.key_term_space(workspace);
  const Matrix p = workspace.by_key();
  const Matrix ds = workspace.by_key();
  const Matrix ds_right = terms == 1 ? ds : workspace.by_key();
  block.pack_query_terms(q_terms);
  block.pack_queries(Roles::dy, dy);
  block.pack_query_terms(dy_terms);
  PerQuery<float> levels;
  PerQuery<float> deltas;
  for (std::size_t query = 0; query < block_queries; ++query) {
    const bool real = query < static_cast<std::size_t>(block.queries());
    levels[query] = real ? block.row_value(Roles::log_sum_exp, query) : infinity;
    deltas[query] = block.row_value(Roles::delta, query);
  }
  clear(dq, block.width());

  while (block.next_keys()) {
    block.pack_keys(Roles::v, v);
    multiply<terms>(as_stored(v), dy, ds, {block.keys(), block.queries(), block.width()},
                    Result::replace);
    for (int query = 0; query < block.queries(); query += lane_count) {
      const Floats shift = shift_for(load(levels.data() + query));
      const Floats delta = load(deltas.data() + query);
      for (int key = 0; key < block.keys(); key += row_step) {
        Rows rows = block.scores(key, query);
        Rows slopes;
        for_each_constant<row_step>([&](auto i) __attribute__((always_inline)) {
          rows[i] = exponential(rows[i] - shift);
          slopes[i] = rows[i] * (load(ds.at(key + int{i}, query)) - delta) * problem.scale;
        });
        store_left<terms>(p, key, query, rows);
        store_left<terms>(ds, key, query, slopes);
        if constexpr (terms != 1) store_right<terms>(ds_right, key, query, slopes);
      }
    }
    const auto sums = [&](int which) {
      return key_sums.at(head, index % key_sums.parts(), which, block.first_key());
    };
    const Extents by_key{block.keys(), block.width(), block.queries()};
    multiply<terms>(as_stored(p), dy_terms, sums(1), by_key, Result::add);
    multiply<terms>(as_stored(ds), q_terms, sums(0), by_key, Result::add);
    const Factor k_terms =
        terms == 1 ? as_transposed(block.k()) : block.pack_key_terms(Roles::k, k);
    multiply<terms>(k_terms, ds_right, dq, {block.width(), block.queries(), block.keys()},
                    Result::add);
  }
  block.write_queries(Roles::dq, dq);
}

}  // namespace attention

template <FloatElement T>
void execute(Context& context, detail::AttentionKernel<T> /*family*/, const Launch& launch) {
  const detail::AttentionProblem problem(launch);
  const std::int64_t blocks = attention::query_blocks(problem);
  // Under a causal mask the last blocks take longest, so they start first.
  context.parallel_for(problem.batches * problem.key_heads * blocks, [&](std::int64_t task) {
    attention::forward<T>(launch, problem, task / blocks, blocks - 1 - task % blocks);
  });
}

template <FloatElement T>
void execute(Context& context, detail::AttentionBackKernel<T> family, const Launch& launch) {
  const detail::AttentionProblem problem(launch);
  const attention::KeySums sums(problem);
  context.parallel_for(sums.heads() * sums.parts(), [&](std::int64_t task) {
    const std::int64_t head = task / sums.parts();
    const std::int64_t part = task % sums.parts();
    sums.clear(head, part);
    for (std::int64_t i = part; i < attention::query_blocks(problem); i += sums.parts()) {
      attention::backward<T>(launch, problem, head, i, sums);
    }
  });
  const std::int64_t blocks = ceil_div(problem.keys, attention::block_keys);
  context.parallel_for(sums.heads() * blocks, [&](std::int64_t task) {
    const std::int64_t head = task / blocks;
    const Interval keys = part_of(problem.keys, attention::block_keys, task % blocks);
    for (const int which : {0, 1}) {
      const Operand& gradient = launch.operands[which == 0 ? family.dk : family.dv];
      for (std::int64_t key = keys.begin; key < keys.end; ++key) {
        T* to = attention::head_at<T>(gradient, head / problem.key_heads, key,
                                      head % problem.key_heads);
        sums.write(head, which, key, to, static_cast<int>(problem.width));
      }
    }
  });
}

}  // namespace tensorkit::cpu
