#pragma once

#include <concepts>
#include <cstddef>
#include <utility>
#include <vector>

#include "tensorkit/core/function_ref.hpp"
#include "tensorkit/core/view.hpp"

namespace tensorkit::detail {

/// The numbers of the draws that a block of code took, so that it can take the same ones again.
class DrawLog {
 public:
  /// Calls `fn`, and notes its draws.
  template <std::invocable Fn>
  auto record(Fn fn) {
    const Scope scope{.log = &numbers_};
    return fn();
  }

  template <std::invocable Fn>
  auto repeat(Fn fn) const {
    const Scope scope{.replay = &numbers_};
    return fn();
  }

  /// The number of this thread's next draw: `fresh()`, unless a block is being repeated.
  static View next(FunctionRef<View()> fresh) { return next(innermost, fresh); }

 private:
  struct Scope {
    std::vector<View>* log = nullptr;
    const std::vector<View>* replay = nullptr;
    mutable std::size_t taken = 0;
    const Scope* outer = std::exchange(innermost, this);
    ~Scope() { innermost = outer; }
  };

  static View next(const Scope* scope, FunctionRef<View()> fresh) {
    if (scope == nullptr) return fresh();
    if (scope->log != nullptr) return scope->log->emplace_back(next(scope->outer, fresh));
    if (scope->taken == scope->replay->size()) {
      fail("recompute: the block drew more random values the second time than the first");
    }
    return (*scope->replay)[scope->taken++];
  }

  static inline thread_local const Scope* innermost = nullptr;
  std::vector<View> numbers_;
};

}  // namespace tensorkit::detail
