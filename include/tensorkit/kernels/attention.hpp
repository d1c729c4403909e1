#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorkit/core/dtype.hpp"
#include "tensorkit/core/launch.hpp"

// With B batches, H query heads over G key heads, Tq queries, Tk keys and heads of width D,
//
//   score[b, h, i, j] = scale * dot(q[b, i, h], k[b, j, h / (H / G)]) + mask[b, h, i, j]
//
// or -inf if `causal` and j > i + Tk - Tq. No operand is empty, and outputs are apart from
// everything else. Sums run in f32 in an order that depends on the shapes alone. A kernel may round
// the probabilities and their gradients to T before it multiplies by them.
//
// A "head operand" has type T and shape [B, tokens, heads, D], with stride 1 along D. Its other
// strides have any sign, and on a GPU they and its address are multiples of `attention_alignment`
// bytes. A "row operand" is contiguous f32 of shape [B, H, Tq]. The mask has type T or f32, shape
// [B, H, Tq, Tk] and any strides and alignment.

namespace tensorkit::detail {

inline constexpr std::int64_t attention_alignment = 16;
inline constexpr std::int64_t attention_width_step = 8;  ///< D is a multiple of this.
inline constexpr std::int64_t attention_max_width = 256;
inline constexpr std::int64_t attention_max_extent = 1 << 30;  ///< Of B, H, Tq and Tk.

struct AttentionParameters {
  float scale = 1;  ///< Finite, of any sign.
  bool causal = false;
  bool has_mask = false;
};

/// The first operands of both families, all head operands. The mask, if any, is the last.
struct AttentionOperands {
  static constexpr std::size_t q = 0;
  static constexpr std::size_t k = 1;
  static constexpr std::size_t v = 2;
};

/// y = softmax(score) · v. A row of scores that are all -inf gives zeros.
template <FloatElement T>
struct AttentionKernel : AttentionOperands {
  static constexpr std::size_t y = 3;            ///< Written; a head operand like q.
  static constexpr std::size_t log_sum_exp = 4;  ///< Written; a row operand. -inf for such a row.
};

/// With p = exp(score - log_sum_exp), or 0 where log_sum_exp is -inf, and
/// ds = scale * p * (dy · vᵀ - delta):  dq = ds · k,  dk = dsᵀ · q,  dv = pᵀ · dy, the last two
/// summed over the query heads that share a key head.
template <FloatElement T>
struct AttentionBackKernel : AttentionOperands {
  static constexpr std::size_t dy = 3;           ///< A head operand like q.
  static constexpr std::size_t log_sum_exp = 4;  ///< A row operand.
  static constexpr std::size_t delta = 5;        ///< A row operand: dot(dy, y) along D.
  static constexpr std::size_t dq = 6;           ///< Head operands, each written in full.
  static constexpr std::size_t dk = 7;
  static constexpr std::size_t dv = 8;
};

/// The sizes and parameters of a launch of either family.
struct AttentionProblem : AttentionParameters {
  explicit AttentionProblem(const Launch& launch)
      : AttentionParameters(launch.parameters<AttentionParameters>()),
        batches(launch.operands[AttentionOperands::q].layout.shape[0]),
        queries(launch.operands[AttentionOperands::q].layout.shape[1]),
        heads(launch.operands[AttentionOperands::q].layout.shape[2]),
        keys(launch.operands[AttentionOperands::k].layout.shape[1]),
        key_heads(launch.operands[AttentionOperands::k].layout.shape[2]),
        width(launch.operands[AttentionOperands::q].layout.shape[3]),
        mask(has_mask ? &launch.operands.back() : nullptr) {}

  /// How many query heads share a key head.
  std::int64_t group() const { return heads / key_heads; }
  /// Query i sees key j only if j <= i + reach().
  std::int64_t reach() const { return causal ? keys - queries : keys; }

  std::int64_t batches;
  std::int64_t queries;
  std::int64_t heads;
  std::int64_t keys;
  std::int64_t key_heads;
  std::int64_t width;
  const Operand* mask;  ///< Null if there is none.
};

}  // namespace tensorkit::detail
