#pragma once

#include <concepts>
#include <type_traits>
#include <utility>

namespace tensorkit::detail {

template <class Signature>
class FunctionRef;

/// A borrowed callable, through which non-template code calls back. It never allocates.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <std::invocable<Args...> Fn>
    requires(!std::same_as<Fn, FunctionRef>)
  FunctionRef(const Fn& fn)
      : fn_(&fn), call_([](const void* erased, Args... args) -> Result {
          return (*static_cast<const Fn*>(erased))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(fn_, std::forward<Args>(args)...); }

 private:
  const void* fn_;
  Result (*call_)(const void*, Args...);
};

}  // namespace tensorkit::detail
