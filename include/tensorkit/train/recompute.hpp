#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "tensorkit/ops/draw_log.hpp"
#include "tensorkit/train/elementwise.hpp"

namespace tensorkit {
namespace detail {

/// While it lives, notes the buffers that this thread's launches read and do not write: all that
/// a block of code takes from outside.
TENSORKIT_ON_DEMAND
class InputLog final : public Interceptor {
 public:
  void launch(const Launch& launch) override {
    for (const Operand& operand : launch.operands) {
      if (operand.writes()) {
        buffers_[operand.buffer].reset();
      } else if (operand.buffer != nullptr) {
        buffers_.try_emplace(operand.buffer, Stamp(operand.buffer));
      }
    }
    outer_ != nullptr ? outer_->launch(launch) : launch.kernel->run(launch);
  }

  BufferRef allocate(Context& context, std::size_t bytes) override {
    const InterceptorScope scope(outer_);
    return detail::allocate(context, bytes);
  }

  bool defers() const override { return outer_ != nullptr && outer_->defers(); }
  bool defers_write(const Buffer& buffer) const override {
    return outer_ != nullptr && outer_->defers_write(buffer);
  }

  std::vector<Stamp> stamps() const {
    std::vector<Stamp> inputs;
    for (const auto& [buffer, stamp] : buffers_) {
      if (stamp) inputs.push_back(*stamp);
    }
    return inputs;
  }

 private:
  std::map<const Buffer*, std::optional<Stamp>> buffers_;  // Nothing for one that was written.
  Interceptor* outer_ = interceptor;
  InterceptorScope scope_{this};
};

}  // namespace detail

/// `fn(args...)`, keeping nothing from inside it: the backward pass calls it again. It may use any
/// other Vars, and its random draws repeat. A copy of `fn` is kept, so whatever it refers to must
/// outlive the backward pass.
template <class Fn, Expression... Args>
  requires Differentiable<std::invoke_result_t<const Fn&, const Args&...>>
auto recompute(Fn fn, const Args&... args) {
  using Result = VarOf<std::invoke_result_t<const Fn&, const Args&...>>;
  if (!detail::taping) return Result(fn(args...));

  const std::uint64_t oldest = detail::TapeNode::next_number();
  detail::DrawLog draws;
  detail::InputLog<> inputs;
  const Result first = draws.record([&] { return Result(fn(args...)); });
  const auto backward = [fn = std::move(fn), args..., draws](const auto& dy, auto /*edges*/) {
    const detail::TapingScope scope(true);
    const std::uint64_t again = detail::TapeNode::next_number();
    const detail::Edge edge = draws.repeat([&] { return Result(fn(args...)); }).edge();
    detail::run_backward(edge, dy.view(), again);
  };
  Result result = detail::taped("recompute", first.value(),
                                detail::TapeSection<>(first.edge(), oldest).exits, backward);
  if (result.edge()) result.edge().node->saved = inputs.stamps();
  return result;
}

}  // namespace tensorkit
