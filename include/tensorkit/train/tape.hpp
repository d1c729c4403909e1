#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorkit/core/view.hpp"
#include "tensorkit/train/gradient_ops.hpp"

// The tape is a graph that Vars point into. Each node stands for one value, collects its gradient,
// and knows how to pass that on to the values that it came from.

namespace tensorkit {
namespace detail {

struct TapeNode;

inline thread_local bool taping = true;

/// Turns this thread's tape on or off for as long as it lives.
class TapingScope {
 public:
  explicit TapingScope(bool on) : before_(std::exchange(taping, on)) {}
  TapingScope(const TapingScope&) = delete;
  TapingScope& operator=(const TapingScope&) = delete;
  ~TapingScope() { taping = before_; }

 private:
  bool before_;
};

/// A buffer as it was when an op saved it for the backward pass.
struct Stamp {
  explicit Stamp(Buffer* saved) : buffer(BufferRef::share(saved)), version(saved->version) {}
  bool is_stale() const { return buffer->version != version; }

  BufferRef buffer;
  std::uint64_t version;
};

/// Leads to the gradient of a value, or of a view of one. It may lead nowhere, for a constant.
struct Edge {
  std::shared_ptr<TapeNode> node;
  Layout layout{};  ///< Within that gradient, taken as contiguous.

  explicit operator bool() const { return node != nullptr; }

  /// Where an op may put its term by itself.
  struct Claim {
    View view;
    bool overwrite = false;  ///< It holds nothing yet. Otherwise the term must be added.
  };

  // An op gives each of its edges exactly one term, by one of these four.

  /// The term may have a shape to which the edge's broadcasts. It is kept, and never written.
  void add(View term) const;
  Claim claim() const;
  /// Calls `fill` with a view of this type to overwrite: the gradient's own memory if that is free.
  template <std::invocable<const View&> Fill>
  void write(DType type, Fill fill) const;

  /// The gradient's own memory, if that is free, contiguous and of this type. An op that overwrites
  /// it has given its term. Otherwise the result has no buffer.
  View claim_blank(DType type) const;

  /// Takes out the sum of the terms so far, if there is one of this type, for an op that can add
  /// its own term to it on the way and give back the total. Otherwise the result has no buffer.
  View withdraw(DType type) const;

  bool is_whole() const;
  /// Whether `claim` would give memory of this type to overwrite.
  bool is_blank(DType type) const;
};

struct TapeNode {
  using Backward = std::function<void(const View& gradient, std::span<const Edge> inputs)>;

  TapeNode(std::string_view op, Context& device, DType gradient_type, const Shape& extents,
           const GradientOps& kernels)
      : name(op), context(device.share()), type(gradient_type), shape(extents), ops(&kernels) {}

  TapeNode(const TapeNode&) = delete;
  TapeNode& operator=(const TapeNode&) = delete;

  /// Takes a long chain apart in a loop, since recursion would overflow the stack.
  ~TapeNode() {
    std::vector<Edge> doomed = std::move(inputs);
    backward = nullptr;  // It may hold the inputs too.
    while (!doomed.empty()) {
      const std::shared_ptr<TapeNode> next = std::move(doomed.back().node);
      doomed.pop_back();
      if (next.use_count() != 1) continue;
      for (Edge& input : next->inputs) doomed.push_back(std::move(input));
    }
  }

  /// Nodes are numbered as they are made, so each comes after all of its inputs.
  static std::uint64_t next_number() {
    static std::atomic<std::uint64_t> count{0};
    return count.fetch_add(1, std::memory_order_relaxed);
  }

  View new_gradient() const { return new_view(name, *context, type, shape); }

  std::string_view name;
  std::shared_ptr<Context> context;
  DType type;
  Shape shape;
  const GradientOps* ops;
  std::uint64_t number = next_number();

  std::vector<Edge> inputs;
  Backward backward;  ///< Empty for a parameter, and once it has run.
  std::vector<Stamp> saved;

  bool is_parameter = false;  ///< Its gradient is f32, and lasts.
  View gradient;
  bool is_empty = true;    ///< No term has come yet.
  bool is_shared = false;  ///< `gradient` is a term that was kept, so it must not be written.
  bool is_tiled = false;   ///< The edges that lead here cover it exactly once between them.
};

inline bool Edge::is_whole() const { return layout.stored_count() == node->shape.count(); }

inline bool Edge::is_blank(DType type) const {
  return node->type == type && (node->is_tiled || (node->is_empty && is_whole()));
}

inline Edge::Claim Edge::claim() const {
  const bool overwrite = is_blank(node->type);
  if (!node->gradient.buffer || node->is_shared) {
    const View kept = std::exchange(node->gradient, node->new_gradient());
    if (std::exchange(node->is_shared, false)) node->ops->write(node->gradient, nullptr, kept);
  }
  if (std::exchange(node->is_empty, false) && !overwrite) node->ops->zero(node->gradient);
  return {node->gradient.with(layout), overwrite};
}

inline View Edge::claim_blank(DType type) const {
  return node && is_blank(type) && layout.is_contiguous() ? claim().view : View{};
}

inline View Edge::withdraw(DType type) const {
  if (!node || node->is_parameter || node->is_empty || node->is_tiled || node->type != type ||
      layout.shape != node->shape || !layout.is_contiguous()) {
    return {};
  }
  node->is_empty = true;
  node->is_shared = false;
  return std::exchange(node->gradient, {});
}

inline void Edge::add(View term) const {
  if (!node) return;
  if (term.shape().count() != layout.shape.count()) term = node->ops->sum_to(term, layout.shape);
  term.layout = *reshaped(term.layout, layout.shape);  // Differs only by axes of extent 1.

  // A term for the whole value is kept as it is, or added out of place, with no copy.
  if (!node->is_parameter && is_whole() && layout.is_contiguous()) {
    if (const std::optional<Layout> whole = reshaped(term.layout, node->shape)) {
      if (node->is_empty && term.type == node->type) {
        node->gradient = term.with(*whole);
        node->is_empty = false;
        node->is_shared = true;
        return;
      }
      if (std::exchange(node->is_shared, false)) {
        const View kept = std::exchange(node->gradient, node->new_gradient());
        return node->ops->write(node->gradient, &kept, term.with(*whole));
      }
    }
  }
  const auto [target, overwrite] = claim();
  node->ops->write(target, overwrite ? nullptr : &target, term);
}

template <std::invocable<const View&> Fill>
void Edge::write(DType type, Fill fill) const {
  if (!node) return;
  if (is_blank(type)) return fill(claim().view);
  const View term = new_view(node->name, *node->context, type, layout.shape);
  fill(term);
  add(term);
}

}  // namespace detail

/// While one lives, this thread's ops on Vars keep nothing for a backward pass. For evaluation.
class NoGradients : detail::TapingScope {
 public:
  NoGradients() : TapingScope(false) {}
};

}  // namespace tensorkit
