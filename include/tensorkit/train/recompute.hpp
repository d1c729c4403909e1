#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "tensorkit/ops/random.hpp"
#include "tensorkit/train/elementwise.hpp"

namespace tensorkit {
namespace detail {

/// What a block's place on the tape needs from the tape that it made.
TENSORKIT_ON_DEMAND
struct BlockTrace {
  BlockTrace(const Edge& result, std::uint64_t oldest) {
    TapeSection<> section(result, oldest);
    inputs = std::move(section.exits);
    for (const auto& [number, entry] : section.nodes) {
      stamps.insert(stamps.end(), entry.node->saved.begin(), entry.node->saved.end());
    }
  }

  /// Call once that tape is gone: keeps the stamps of the buffers that came from outside.
  std::vector<Stamp> outside_stamps() && {
    const auto address = [](const Stamp& stamp) { return stamp.buffer.get(); };
    std::sort(stamps.begin(), stamps.end(),
              [&](const Stamp& a, const Stamp& b) { return std::less{}(address(a), address(b)); });
    stamps.erase(
        std::unique(stamps.begin(), stamps.end(),
                    [&](const Stamp& a, const Stamp& b) { return address(a) == address(b); }),
        stamps.end());
    std::erase_if(stamps, [](const Stamp& stamp) { return stamp.buffer->references == 1; });
    return std::move(stamps);
  }

  std::vector<Edge> inputs;
  std::vector<Stamp> stamps;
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
  Result result = draws.record([&] { return Result(fn(args...)); });
  detail::BlockTrace<> trace(result.edge(), oldest);
  const auto backward = [fn = std::move(fn), args..., draws](const auto& dy, auto /*edges*/) {
    const std::uint64_t again = detail::TapeNode::next_number();
    const detail::Edge edge = draws.repeat([&] { return Result(fn(args...)); }).edge();
    detail::run_backward(edge, dy.view(), again);
  };
  result = detail::taped("recompute", result.value(), std::move(trace.inputs), backward, args...);
  if (result.edge()) {
    for (auto& stamp : std::move(trace).outside_stamps())
      result.edge().node->saved.push_back(stamp);
  }
  return result;
}

}  // namespace tensorkit
