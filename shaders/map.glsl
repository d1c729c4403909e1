// kernels/map.hpp. A group takes PACKS runs of neighbouring packs, one pack of each a thread. With
// crosswise inputs a run is a tile, as gpu/map_tiles.hpp says.
#include "packs.glsl"

layout(constant_id = 11) const uint CROSSWISE = 0;  // A bit a port.
layout(constant_id = 12) const uint CROSSWISE_COUNT = 0;
layout(constant_id = 13) const uint TILE_PACKS = 1;

const uint TOTAL_PACKS_ARGUMENT = 0;
// Only tiles have these: the rows, a Divider for the tiles along each side, and which comes first.
const uint ROWS_ARGUMENT = 1, FAST_ARGUMENT = 2, SLOW_ARGUMENT = 5, GO_DOWN_ARGUMENT = 8;
const uint OWN_ARGUMENTS = CROSSWISE > 0 ? 9 : 1;
const uint SLOTS = PACKS;

#include "space.glsl"

const uint TILE_ROWS = GROUP / TILE_PACKS, OUTER_RANK = RANK > 2 ? RANK - 2 : 0;
shared uvec4 seats[CROSSWISE > 0 ? CROSSWISE_COUNT * PACKS * GROUP : 1];

// Places in a tile: a row and a pack.
uvec2 worked_on() { return uvec2(thread_index() / TILE_PACKS, thread_index() % TILE_PACKS); }
uvec2 loaded() { return uvec2(thread_index() % TILE_ROWS, thread_index() / TILE_ROWS); }

// Each row has its packs in another order, against bank conflicts.
uint seat_of(uint slot, uint port, uvec2 place) {
  const uint tile = bitCount(CROSSWISE & (1u << port) - 1) * PACKS + slot;
  return tile * GROUP + place.x * TILE_PACKS + (place.y ^ place.x % 8);
}

// Moves to a place in a slot's run, and returns whether it exists. If not, moves to one that does.
bool locate(uint slot, uvec2 place) {
  const uint total = argument(TOTAL_PACKS_ARGUMENT);
  const uint first = (group_index() * PACKS + slot) * GROUP;
  if (CROSSWISE == 0) {
    LOCATE(min(first + thread_index(), total - 1), 0, RANK)
    return first + thread_index() < total;
  }
  uint tile = min(first, total - 1) / GROUP;
  const uint fast = split(tile, FAST_ARGUMENT), slow = split(tile, SLOW_ARGUMENT);
  LOCATE(tile, 0, OUTER_RANK)
  place += (argument(GO_DOWN_ARGUMENT) != 0 ? uvec2(fast, slow) : uvec2(slow, fast)) *
           uvec2(TILE_ROWS, TILE_PACKS);
  const uvec2 last = uvec2(argument(ROWS_ARGUMENT) - 1, (argument(WIDTH_ARGUMENT) - 1) / 4);
  position[OUTER_RANK] = min(place.x, last.x);
  position[RANK - 1] = min(place.y, last.y);
  return first < total && all(lessThanEqual(place, last));
}

#define FOR_HELD                                             \
  [[unroll]] for (uint slot = 0; slot < PACKS; ++slot)       \
  [[unroll]] for (uint port = 0; port < INPUT_COUNT; ++port)

bool is_crosswise(uint port) { return bool(CROSSWISE >> port & 1); }

void hold_tiles() {
  FOR_HELD {
    locate(slot, is_crosswise(port) ? loaded() : worked_on());
    held[slot * INPUT_COUNT + port] = fetch(port, pack_at_position());
  }
  FOR_HELD {
    const uint at = slot * INPUT_COUNT + port;
    if (is_crosswise(port)) seats[seat_of(slot, port, loaded())] = held[at].low;
  }
  barrier();
  FOR_HELD {
    const uint at = slot * INPUT_COUNT + port;
    if (is_crosswise(port)) held[at].low = seats[seat_of(slot, port, worked_on())];
  }
}

void hold_runs() {
  [[unroll]] for (uint slot = 0; slot < PACKS; ++slot) {
    locate(slot, worked_on());
    hold(slot, pack_at_position());
  }
}

void main() {
  if (CROSSWISE > 0) hold_tiles();
  else hold_runs();
  [[unroll]] for (uint slot = 0; slot < PACKS; ++slot) {
    const bool is_live = locate(slot, worked_on());
    const Pack pack = pack_at_position();
    run(slot, 0, BOTH_PARTS, both(bvec4(is_live), in_row(pack)));
    [[unroll]] for (uint port = INPUT_COUNT; port < PORT_COUNT; ++port) {
      if (is_live) store(row_of(port), pack, registers[port_at(port).source]);
    }
  }
  report_fault();
}
