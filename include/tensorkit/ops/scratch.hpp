#pragma once

#include <cstddef>

#include "tensorkit/core/device.hpp"
#include "tensorkit/core/launch.hpp"
#include "tensorkit/core/view.hpp"

// Launching the kernels whose back end may ask for working memory.

namespace tensorkit::detail {

template <Device D, class Family>
std::size_t scratch_bytes_on(const Launch& launch) {
  return scratch_bytes(static_cast<typename D::Context&>(*launch.context), Family{}, launch);
}

/// Submits `launch`, with any scratch that `bytes_for` asks for as one more operand. That goes in
/// `spare`, which must directly follow the launch's operands in their array.
inline void submit_with_scratch(Launch launch, Operand& spare,
                                std::size_t (*bytes_for)(const Launch&)) {
  View scratch;
  if (const std::size_t bytes = bytes_for(launch); bytes != 0) {
    scratch = new_view(launch.name, *launch.context, DType::u8, {bytes});
    spare = scratch.operand(Access::scratch);
    launch.operands = {launch.operands.data(), launch.operands.size() + 1};
  }
  submit(launch);
}

}  // namespace tensorkit::detail
