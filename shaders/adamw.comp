#version 460
#extension GL_GOOGLE_include_directive : require

// kernels/list.hpp: one Program, such as AdamW's update, over a whole list of tensors. A group
// takes one chunk of one entry.
#include "packs.glsl"

// Operands in each entry.
layout(constant_id = 7) const uint ENTRY_WIDTH = 1;

const uint CHUNK = 4096;
const uint CHUNKS_ARGUMENT = 0, ENTRIES_ARGUMENT = 1, TOTAL_ARGUMENT = 2, OWN_ARGUMENTS = 4;
const uint SLOTS = PACKS;

#include "interpreter.glsl"

// After the addresses of the shared inputs comes a table, all of it past the push constants: each
// entry's first chunk; then for each entry its length and its operands' addresses.
const uint SHARED_END = PROGRAM_ARGUMENTS_END + 2 * (INPUT_COUNT - ENTRY_WIDTH);
const uint TABLE = SHARED_END > PUSHED_ARGUMENTS ? SHARED_END - PUSHED_ARGUMENTS : 0;

const uint COLUMNS = 1, VALUES = 1, VALUE_WORDS = 1;
const bool JOINS_AGAIN = false;
uvec2 join(uint which, uvec2 a, uvec2 b) { return uvec2(BITS(REAL(a.x) + REAL(b.x)), 0); }

#include "team.glsl"

uint table(uint index) { return ArgumentBlock(push.rest).words[TABLE + index]; }

uint entry_of(uint chunk) {
  uint entry = 0;
  [[dont_unroll]] for (uint count = argument(ENTRIES_ARGUMENT); count > 1; count -= count / 2) {
    if (table(entry + count / 2) <= chunk) entry += count / 2;
  }
  return entry;
}

Row rows[INPUT_COUNT];
uint width;

// Sets `rows` and `width` to a chunk.
void locate(uint chunk) {
  const uint entry = entry_of(chunk), first = (chunk - table(entry)) * CHUNK;
  const uint record = argument(ENTRIES_ARGUMENT) + entry * (1 + 2 * ENTRY_WIDTH);
  width = min(table(record) - first, CHUNK);
  [[unroll]] for (uint port = 0; port < INPUT_COUNT; ++port) {
    const uint type = port_at(port).type, size = size_of(type);
    if (port < ENTRY_WIDTH) {
      const Address base = Address(table(record + 1 + 2 * port), table(record + 2 + 2 * port));
      rows[port] = Row(base, first * size, size, type, INTERLEAVED ? DENSE : PACKED);
    } else {
      const uint at = PROGRAM_ARGUMENTS_END + 2 * (port - ENTRY_WIDTH);
      rows[port] = Row(address_argument(at), 0, 0, type, UNIFORM);
    }
  }
}

Pack pack_in(uint slot, uint first) {
  return pack_of_run(first + 4 * GROUP * slot, thread_index(), GROUP, width, false);
}

void main() {
  const uint chunk = group_index();
  if (chunk >= argument(CHUNKS_ARGUMENT)) return;
  locate(chunk);
  vec4 total = vec4(0);
  [[dont_unroll]] for (uint first = 0; first < width; first += 4 * GROUP * PACKS) {
    [[unroll]] for (uint slot = 0; slot < PACKS; ++slot) {
      [[unroll]] for (uint port = 0; port < INPUT_COUNT; ++port) {
        held[slot * INPUT_COUNT + port] = load(rows[port], pack_in(slot, first));
      }
    }
    [[unroll]] for (uint slot = 0; slot < PACKS; ++slot) {
      const Pack pack = pack_in(slot, first);
      const bvec4 live = in_row(pack);
      run(slot, 0, BOTH_PARTS, live);
      [[unroll]] for (uint index = INPUT_COUNT; index < PORT_COUNT; ++index) {
        const Port port = port_at(index);
        if (port.kind == PORT_TOTAL) {
          total += mix(vec4(0), REAL(registers[port.source].low), live);
        } else {
          store(rows[index - INPUT_COUNT], pack, registers[port.source]);
        }
      }
    }
  }
  if (port_at(PORT_COUNT - 1).kind == PORT_TOTAL) {
    team_values[0] = uvec2(BITS((total.x + total.y) + (total.z + total.w)), 0);
    join_team(1);
    if (thread_index() == 0) {
      Word(advance(address_argument(TOTAL_ARGUMENT), chunk * 4)).bits = team_values[0].x;
    }
  }
  report_fault();
}
