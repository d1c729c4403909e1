#pragma once

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/device.hpp"
#include "tensorkit/core/launch.hpp"

namespace tensorkit::detail {

/// Check mode. Defined in debug/check.hpp, which each GPU back end's header includes.
template <class Family>
struct Checker;

template <Device D, class Family>
void execute_on([[maybe_unused]] const Launch& launch) {
  // The pass that writes GPU code cannot digest the CPU's vector types, and has no use for them.
  if constexpr (!(D::is_host && TENSORKIT_DEVICE_PASS)) {
    execute(static_cast<typename D::Context&>(*launch.context), Family{}, launch);
  }
}

template <Device D, class Family>
void run_on(const Launch& launch) {
  if constexpr (!D::is_host && !TENSORKIT_DEVICE_PASS) {  // Checking runs CPU kernels too.
    if (checking()) [[unlikely]]
      return Checker<Family>::run(launch, &execute_on<D, Family>);
  }
  execute_on<D, Family>(launch);
}

/// The back end's kernel for one member of a family in kernels/.
template <Device D, class Family>
inline constexpr Kernel kernel_of = [] {
  Kernel kernel{.run = &run_on<D, Family>};
  if constexpr (requires { Family::program; }) kernel.program = Family::program;
  if constexpr (requires { Family::in_place; }) kernel.in_place = Family::in_place;
  return kernel;
}();

}  // namespace tensorkit::detail
