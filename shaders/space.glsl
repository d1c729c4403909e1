// The operands of a map, reduce or row launch: strided views over one space. vk/space.hpp is the
// other side. Include it after packs.glsl and the definitions that interpreter.glsl asks for.
#ifndef SPACE_GLSL
#define SPACE_GLSL

#include "interpreter.glsl"

layout(constant_id = 7) const uint RANK = 1;
// Two bits a port: how it is reached along the last axis.
layout(constant_id = 8) const uint WALKS = 0;
// 1 if a port's arguments include its stride along the last axis.
layout(constant_id = 9) const uint HAS_LAST_STRIDES = 0;
// 1 if they include the offset of its first element, which only negative strides make other than 0.
layout(constant_id = 10) const uint HAS_STARTS = 0;

// The arguments: the width; a Divider for each axis but the first; then for each port its lowest
// address and its strides in bytes.
const uint WIDTH_ARGUMENT = PROGRAM_ARGUMENTS_END;
const uint PORT_ARGUMENTS = WIDTH_ARGUMENT + 1 + 3 * (RANK - 1);
const uint PORT_WORDS = 2 + (RANK - 1) + HAS_LAST_STRIDES + HAS_STARTS;

// The last axis counts packs.
uint position[RANK];

// Moves to the row-major `index` within the axes [FIRST, END).
#define LOCATE(index, FIRST, END)                                             \
  {                                                                           \
    uint rest = index;                                                        \
    [[unroll]] for (int axis = int(END) - 1; axis > int(FIRST); --axis) {     \
      position[axis] = split(rest, WIDTH_ARGUMENT + 1 + 3 * (axis - 1));      \
    }                                                                         \
    if (FIRST < END) position[FIRST] = rest;                                  \
  }

uint walk_of(uint port) { return WALKS >> 2 * port & 3; }

// A port's part of the row at `position`.
Row row_of(uint port) {
  const uint at = PORT_ARGUMENTS + port * PORT_WORDS;
  Row row = Row(address_argument(at), 0, 0, port_at(port).type, walk_of(port));
  if (HAS_STARTS != 0) row.offset = argument(at + PORT_WORDS - 1);
  [[unroll]] for (uint axis = 0; axis < RANK - 1; ++axis) {
    row.offset += position[axis] * argument(at + 2 + axis);
  }
  row.stride = row.walk == STRIDED ? argument(at + 1 + RANK) : 1;
  return row;
}

Pack pack_at_position() { return pack_of_row(position[RANK - 1], argument(WIDTH_ARGUMENT)); }

// An index is its own address.
Lanes indices_of(Row row, Pack pack) {
  if (row.walk == DENSE)
    return wide_add(splat(advance(row.base, row.offset)), lanes(columns_of(pack)));
  return wide_add(splat(row.base), lanes(offsets_of(row, columns_of(pack))));
}

Lanes fetch(uint port, Pack pack) {
  const Row row = row_of(port);
  return port_at(port).kind == PORT_INDEX ? indices_of(row, pack) : load(row, pack);
}

// Loads the inputs of a pack of the row at `position` into a slot.
void hold(uint slot, Pack pack) {
  [[unroll]] for (uint port = 0; port < INPUT_COUNT; ++port) {
    held[slot * INPUT_COUNT + port] = fetch(port, pack);
  }
}

#endif
