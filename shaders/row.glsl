// kernels/row.hpp, spread over threads as gpu::RowGeometry says. A row is cut into stretches. Each
// thread keeps its PACKS packs of the first in registers, and reads the others again in each phase.
#include "packs.glsl"

// Packs a thread in each stretch after the first: 0 if the row has no more.
layout(constant_id = 11) const uint STREAMED = 0;

const uint ROWS_ARGUMENT = 0, ROWS_PER_TEAM_ARGUMENT = 1, OWN_ARGUMENTS = 2;
const uint SLOTS = PACKS + STREAMED;

#include "space.glsl"

const uint COLUMNS = 1, VALUES = REDUCTION_COUNT, VALUE_WORDS = 1;

float identity(uint which) {
  return reduction_at(which).reducer == REDUCE_SUM ? 0.0 : REAL(SIGN_BIT | INFINITY_BITS);
}

float combine(uint which, float a, float b) {
  return reduction_at(which).reducer == REDUCE_SUM ? a + b : max(a, b);
}

uvec2 join(uint which, uvec2 a, uvec2 b) { return uvec2(BITS(combine(which, REAL(a.x), REAL(b.x))), 0); }

#include "team.glsl"

uint team, member;
bool is_live;  // Whether the team has a row. One without still meets the others at barriers.

#ifdef COLUMN_TOTALS
const uint OUTPUT_COUNT = PORT_COUNT - INPUT_COUNT;
vec4 totals[PACKS * OUTPUT_COUNT];  // Of the first stretch.
bool is_first_row;

Row total_row(uint port) {
  Row row = row_of(port);
  row.offset = team * width * 4;
  return row;
}

// Later stretches are summed in memory, each element by one thread alone.
void add_to_total(uint port, uint slot, uint pack, vec4 value) {
  if (slot < PACKS) {
    totals[slot * OUTPUT_COUNT + port - INPUT_COUNT] += value;
  } else {
    if (!is_first_row) value += REAL(load(total_row(port), pack).low);
    store(total_row(port), pack, lanes(BITS(value)));
  }
}

void store_totals() {
  [[unroll]] for (uint at = 0; at < PACKS * OUTPUT_COUNT; ++at) {
    const uint port = INPUT_COUNT + at % OUTPUT_COUNT, pack = member + at / OUTPUT_COUNT * TEAM;
    if (port_at(port).kind == PORT_TOTAL && pack < row_packs()) {
      store(total_row(port), pack, lanes(BITS(totals[at])));
    }
  }
}
#endif

void write_outputs(uint slot, uint pack) {
  [[unroll]] for (uint index = INPUT_COUNT; index < PORT_COUNT; ++index) {
    const Port port = port_at(index);
    const Lanes value = registers[port.source];
    if (port.kind == PORT_OUTPUT || (port.kind == PORT_ROW_OUTPUT && slot == 0 && pack == 0)) {
      store(row_of(index), pack, value);
    }
#ifdef COLUMN_TOTALS
    if (port.kind == PORT_TOTAL) add_to_total(index, slot, pack, REAL(value.low));
#endif
  }
}

// Takes the pack in a slot through one phase.
void work_on(uint slot, uint pack, uint phase) {
  const bool in_range = pack < row_packs();
  run(slot, phase, both(bvec4(in_range && is_live), in_row(pack)));
  [[unroll]] for (uint which = 0; which < REDUCTION_COUNT; ++which) {
    const Reduction reduction = reduction_at(which);
    if (reduction.phase == phase) {
      const vec4 v = mix(vec4(identity(which)), REAL(registers[reduction.source].low), in_row(pack));
      const float whole = combine(which, combine(which, v.x, v.y), combine(which, v.z, v.w));
      const uvec2 so_far = team_values[which];
      team_values[which] = mix(so_far, join(which, so_far, uvec2(BITS(whole))), bvec2(in_range));
    }
  }
  if (phase == LAST_PHASE && in_range && is_live) write_outputs(slot, pack);
}

void hold_pack(uint slot, uint pack) {
  position[RANK - 1] = min(pack, row_packs() - 1);
  hold(slot);
}

// Each phase turns round, and so begins with what the one before left in the cache.
void stream(uint phase) {
  const uint STRETCH = STREAMED == 0 ? 1 : TEAM * STREAMED;
  const uint count = (row_packs() - TEAM * PACKS + STRETCH - 1) / STRETCH;
  [[dont_unroll]] for (uint turn = 0; turn < count; ++turn) {
    const uint first = TEAM * PACKS + (phase % 2 == 0 ? turn : count - 1 - turn) * STRETCH + member;
    [[unroll]] for (uint k = 0; k < STREAMED; ++k) hold_pack(PACKS + k, first + k * TEAM);
    [[unroll]] for (uint k = 0; k < STREAMED; ++k) work_on(PACKS + k, first + k * TEAM, phase);
  }
}

void work_on_row(uint row) {
  is_live = row < argument(ROWS_ARGUMENT);
  LOCATE(min(row, argument(ROWS_ARGUMENT) - 1), 0, RANK - 1)
  [[unroll]] for (uint slot = 0; slot < PACKS; ++slot) hold_pack(slot, member + slot * TEAM);
  [[unroll]] for (uint phase = 0; phase <= LAST_PHASE; ++phase) {
    uint gathered = 0;
    [[unroll]] for (uint which = 0; which < REDUCTION_COUNT; ++which) {
      team_values[which] = uvec2(BITS(identity(which)), 0);
      gathered |= uint(reduction_at(which).phase == phase) << which;
    }
    [[unroll]] for (uint slot = 0; slot < PACKS; ++slot) work_on(slot, member + slot * TEAM, phase);
    if (STREAMED != 0) stream(phase);
    if (phase < LAST_PHASE) join_team(gathered);
    [[unroll]] for (uint which = 0; which < REDUCTION_COUNT; ++which) {
      if (bool(gathered >> which & 1)) row_results[which] = REAL(team_values[which].x);
    }
  }
}

void main() {
  width = argument(WIDTH_ARGUMENT);
  member = thread_index() % TEAM;
  team = group_index() * (GROUP / TEAM) + (TEAM == GROUP ? 0 : thread_index() / TEAM);
#ifdef COLUMN_TOTALS
  const uint count = argument(ROWS_PER_TEAM_ARGUMENT);
  [[unroll]] for (uint at = 0; at < PACKS * OUTPUT_COUNT; ++at) totals[at] = vec4(0);
  [[dont_unroll]] for (uint row = 0; row < count; ++row) {
    is_first_row = row == 0;
    work_on_row(team * count + row);
  }
  if (team * count < argument(ROWS_ARGUMENT)) store_totals();
#else
  work_on_row(team);
#endif
  report_fault();
}
