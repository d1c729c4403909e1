// kernels/map.hpp. A group takes PACKS runs of neighbouring packs, one pack of each a thread.
#include "packs.glsl"

const uint TOTAL_PACKS_ARGUMENT = 0, OWN_ARGUMENTS = 1;
const uint SLOTS = PACKS;

#include "space.glsl"

void main() {
  const uint total = argument(TOTAL_PACKS_ARGUMENT);
  const uint first = group_index() * GROUP * PACKS + gl_LocalInvocationID.x;
  [[unroll]] for (uint slot = 0; slot < PACKS; ++slot) {
    LOCATE(min(first + slot * GROUP, total - 1), 0, RANK)
    hold(slot, pack_at_position());
  }
  [[unroll]] for (uint slot = 0; slot < PACKS; ++slot) {
    const bool is_live = first + slot * GROUP < total;
    LOCATE(min(first + slot * GROUP, total - 1), 0, RANK)
    const Pack pack = pack_at_position();
    run(slot, 0, BOTH_PARTS, both(bvec4(is_live), in_row(pack)));
    [[unroll]] for (uint port = INPUT_COUNT; port < PORT_COUNT; ++port) {
      if (is_live) store(row_of(port), pack, registers[port_at(port).source]);
    }
  }
  report_fault();
}
