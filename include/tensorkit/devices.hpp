#pragma once

// Listing devices, and choosing one at run time. Include the headers of the back ends that you
// name.

#include <algorithm>
#include <charconv>
#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "tensorkit/core/catalogue.hpp"
#include "tensorkit/cpu/catalogue.hpp"

namespace tensorkit {

/// The devices of these back ends, in this order. It opens none.
template <Device... Backends>
std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> all;
  for (const auto& devices : {detail::Catalogue<Backends>::list()...}) {
    all.insert(all.end(), devices.begin(), devices.end());
  }
  return all;
}

/// How many of a back end's devices are GPUs, which have the lowest indices. It opens none.
template <Device D>
int gpu_count() {
  if constexpr (!D::is_host) {
    if (D::count() == 0) return 0;  // A broken driver gives 0 here, where listing would throw.
  }
  return static_cast<int>(std::ranges::count_if(list_devices<D>(), &DeviceInfo::is_gpu));
}

namespace detail {

/// "kind" or "kind:index".
struct DeviceId {
  explicit DeviceId(std::string_view id) : kind(id.substr(0, id.find(':'))) {
    if (kind == id) return;
    const char* const end = id.data() + id.size();
    const auto read = std::from_chars(id.data() + kind.size() + 1, end, index.emplace());
    if (read.ec != std::errc{} || read.ptr != end) {
      fail("with_device: \"", id, "\" needs a number after its colon");
    }
  }

  std::string_view kind;
  std::optional<int> index;
};

template <Device D>
D open_device(std::optional<int> index) {
  if constexpr (!D::is_host) {
    if (index) return D{*index};
  } else if (index.value_or(0) != 0) {
    fail("with_device: there is no CPU ", *index);
  }
  return D{};
}

/// The first back end with a GPU, else `otherwise`. Those after it are not asked.
template <Device First, Device... Rest>
std::string_view kind_with_gpu(std::string_view otherwise) {
  if (gpu_count<First>() > 0) return Catalogue<First>::kind;
  if constexpr (sizeof...(Rest) > 0) {
    return kind_with_gpu<Rest...>(otherwise);
  } else {
    return otherwise;
  }
}

/// The first back end with a GPU, else the CPU, else the first.
template <Device First, Device... Rest>
std::string_view best_kind() {
  return kind_with_gpu<First, Rest...>((Rest::is_host || ...) ? Catalogue<Cpu>::kind
                                                              : Catalogue<First>::kind);
}

/// One of the back ends has that kind.
template <Device First, Device... Rest, class Fn>
decltype(auto) call_on(const DeviceId& id, Fn& fn) {
  if constexpr (sizeof...(Rest) > 0) {
    if (id.kind != Catalogue<First>::kind) return call_on<Rest...>(id, fn);
  }
  return fn(open_device<First>(id.index));
}

}  // namespace detail

/// Opens the device that `id` names, and returns `fn(device)`, which has one type for all back
/// ends. "cuda" is that back end's best device. "auto" is the best of the first back end that has a
/// GPU, or else the CPU.
template <Device... Backends, class Fn>
  requires(sizeof...(Backends) > 0 && (std::invocable<Fn&, Backends> && ...))
decltype(auto) with_device(std::string_view id, Fn&& fn) {
  const detail::DeviceId wanted(id == "auto" ? detail::best_kind<Backends...>() : id);
  if (((wanted.kind != detail::Catalogue<Backends>::kind) && ...)) {
    detail::fail("with_device: \"", id, "\" names no back end of this program; it has auto",
                 detail::text(", ", detail::Catalogue<Backends>::kind)...);
  }
  return detail::call_on<Backends...>(wanted, fn);
}

}  // namespace tensorkit
