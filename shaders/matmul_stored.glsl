// The family of products whose factors and result are all stored matrices.

#define FAMILY_ARGUMENTS 0
#include "matmul.glsl"

void assign_slot(Factor factor, Tile tile, uint slot, uint line, uint count) {}

uint slot_source(Factor factor, Tile tile, uint step, uint slot, uint line, uint term, uint count) {
  return source(factor, tile, step, line, term, count);
}

uvec4 slot_value(Factor factor, uint slot, uvec4 loaded) { return loaded; }

uint result_offset(uint batch, uint row, uint column, uint count) { return offset(RESULT, batch, row, column, count); }
