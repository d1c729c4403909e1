#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "tensorkit/core/config.hpp"
#include "tensorkit/core/launch.hpp"
#include "tensorkit/expr/program.hpp"
#include "tensorkit/graph/plan.hpp"
#include "tensorkit/graph/recording.hpp"

namespace tensorkit::detail {

/// Whether the launch would still be right with the buffer of operand `output` laid on `input`.
inline bool may_overwrite(const Launch& launch, std::size_t output, const Buffer* input) {
  const Program* program = launch.kernel->program;
  const Operand& target = launch.operands[output];
  if (!launch.kernel->in_place || target.access != Access::write) return false;
  if (program != nullptr && program->ports[output].kind != PortKind::output) return false;
  for (const Operand& operand : launch.operands) {
    if (operand.buffer == input && (operand.writes() || !coincide(operand, target))) return false;
    if (operand.buffer == target.buffer && &operand != &target) return false;
  }
  return true;
}

/// What the planner needs to know of some unplaced buffers, in their order.
TENSORKIT_ON_DEMAND
std::vector<BufferRequest> requests_for(std::span<Buffer* const> temporaries,
                                        std::span<const KeptLaunch<>> launches) {
  std::vector<BufferRequest> requests(temporaries.size());
  std::map<const Buffer*, std::size_t> positions;
  for (const Buffer* buffer : temporaries) positions.emplace(buffer, positions.size());

  for (std::size_t step = 0; step < launches.size(); ++step) {
    const Launch launch = launches[step].view();
    for (std::size_t port = 0; port < launch.operands.size(); ++port) {
      const Operand& operand = launch.operands[port];
      const auto found = positions.find(operand.buffer);
      if (found == positions.end()) continue;
      BufferRequest& request = requests[found->second];
      if (request.bytes == 0) {  // Its first use. One that is never used takes no memory.
        request = {.bytes = operand.buffer->bytes,
                   .alignment = buffer_alignment,
                   .first_step = step,
                   .label = std::string(launch.name)};
        for (const Operand& input :
             launch.kernel->in_place ? launch.operands : launch.operands.first(0)) {
          const auto candidate = positions.find(input.buffer);
          if (candidate != positions.end() && may_overwrite(launch, port, input.buffer)) {
            request.may_overwrite.push_back(candidate->second);
          }
        }
      }
      request.last_step = step;
      request.traffic += operand.traffic();
    }
  }
  return requests;
}

}  // namespace tensorkit::detail
