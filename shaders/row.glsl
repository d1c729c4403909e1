// kernels/row.hpp, spread over threads as vk/row_plan.hpp says. Each thread of a team keeps PACKS
// packs of the row's head in registers. The rest is whole stretches, read again in each phase.
#include "packs.glsl"

// Packs a thread in each stretch: 0 if the head is the whole row.
layout(constant_id = 11) const uint STREAMED = 0;
layout(constant_id = 12) const bool STREAMS = false;

const uint ROWS_ARGUMENT = 0, ROWS_PER_TEAM_ARGUMENT = 1, HEAD_ARGUMENT = 2, OWN_ARGUMENTS = 3;
const uint SLOTS = PACKS + STREAMED;

#include "space.glsl"

const uint COLUMNS = 1, VALUES = REDUCTION_COUNT, VALUE_WORDS = 1;
#ifdef COLUMN_TOTALS
const bool JOINS_AGAIN = true;
#else
const bool JOINS_AGAIN = false;
#endif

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

// The head falls short of its slots by less than a stretch, or than one slot if there are none.
Pack head_pack(uint slot) {
  const bool is_whole = slot + max(STREAMED, 1) < PACKS;
  return pack_of_run(4 * TEAM * slot, member, TEAM, argument(HEAD_ARGUMENT), is_whole);
}

#ifdef COLUMN_TOTALS
const uint OUTPUT_COUNT = PORT_COUNT - INPUT_COUNT;
vec4 totals[PACKS * OUTPUT_COUNT];  // Of the head.
bool is_first_row;

Row total_row(uint port) {
  Row row = row_of(port);
  row.offset = team * argument(WIDTH_ARGUMENT) * 4;
  return row;
}

// Stretches are summed in memory, each element by one thread alone.
void add_to_total(uint port, uint slot, Pack pack, vec4 value) {
  if (slot < PACKS) {
    totals[slot * OUTPUT_COUNT + port - INPUT_COUNT] += value;
  } else {
    if (!is_first_row) value += REAL(load(total_row(port), pack).low);
    store(total_row(port), pack, lanes(BITS(value)));
  }
}

void store_totals() {
  [[unroll]] for (uint at = 0; at < PACKS * OUTPUT_COUNT; ++at) {
    const uint port = INPUT_COUNT + at % OUTPUT_COUNT;
    if (port_at(port).kind == PORT_TOTAL) {
      store(total_row(port), head_pack(at / OUTPUT_COUNT), lanes(BITS(totals[at])));
    }
  }
}
#endif

void write_outputs(uint slot, Pack pack) {
  [[unroll]] for (uint index = INPUT_COUNT; index < PORT_COUNT; ++index) {
    const Port port = port_at(index);
    const Lanes value = registers[port.source];
    if (port.kind == PORT_OUTPUT || (port.kind == PORT_ROW_OUTPUT && slot == 0 && member == 0)) {
      store(row_of(index), pack, value);
    }
#ifdef COLUMN_TOTALS
    if (port.kind == PORT_TOTAL) add_to_total(index, slot, pack, REAL(value.low));
#endif
  }
}

// Takes the pack in a slot through one phase.
void work_on(uint slot, Pack pack, uint phase) {
  run(slot, phase, VARYING_PART, in_row(pack));
  [[unroll]] for (uint which = 0; which < REDUCTION_COUNT; ++which) {
    const Reduction reduction = reduction_at(which);
    if (reduction.phase == phase) {
      const vec4 v = mix(vec4(identity(which)), REAL(registers[reduction.source].low), in_row(pack));
      const float whole = combine(which, combine(which, v.x, v.y), combine(which, v.z, v.w));
      team_values[which] = join(which, team_values[which], uvec2(BITS(whole)));
    }
  }
  if (phase == LAST_PHASE && is_live) write_outputs(slot, pack);
}

Pack streamed_pack(uint first, uint k) { return pack_of_run(first + 4 * TEAM * k, member, TEAM, 0, true); }

// Each phase turns round, and so begins with what the one before left in the cache.
void stream(uint phase) {
  const uint STRETCH = 4 * TEAM * STREAMED;
  const uint head = argument(HEAD_ARGUMENT), rest = argument(WIDTH_ARGUMENT) - head;
  [[dont_unroll]] for (uint done = 0; done < rest; done += STRETCH) {
    const uint first = head + (phase % 2 == 0 ? done : rest - STRETCH - done);
    [[unroll]] for (uint k = 0; k < STREAMED; ++k) hold(PACKS + k, streamed_pack(first, k));
    [[unroll]] for (uint k = 0; k < STREAMED; ++k) work_on(PACKS + k, streamed_pack(first, k), phase);
  }
}

void work_on_phase(uint phase) {
  uint gathered = 0;
  [[unroll]] for (uint which = 0; which < REDUCTION_COUNT; ++which) {
    team_values[which] = uvec2(BITS(identity(which)), 0);
    gathered |= uint(reduction_at(which).phase == phase) << which;
  }
  run(0, phase, UNIFORM_PART, bvec4(true));
  [[unroll]] for (uint slot = 0; slot < PACKS; ++slot) work_on(slot, head_pack(slot), phase);
  if (STREAMS) stream(phase);
  if (phase < LAST_PHASE) join_team(gathered);
  [[unroll]] for (uint which = 0; which < REDUCTION_COUNT; ++which) {
    if (bool(gathered >> which & 1)) row_results[which] = REAL(team_values[which].x);
  }
}

void work_on_row(uint row) {
  is_live = row < argument(ROWS_ARGUMENT);
  LOCATE(min(row, argument(ROWS_ARGUMENT) - 1), 0, RANK - 1)
  [[unroll]] for (uint slot = 0; slot < PACKS; ++slot) hold(slot, head_pack(slot));
  if (IS_SOFTWARE) {
    [[unroll]] for (uint phase = 0; phase <= LAST_PHASE; ++phase) work_on_phase(phase);
  } else {
    // That loop compiles sooner, but a GPU's driver may decline to unroll one so large.
    work_on_phase(0);
    if (LAST_PHASE >= 1) work_on_phase(1);
    if (LAST_PHASE >= 2) work_on_phase(2);
    if (LAST_PHASE >= 3) work_on_phase(3);
  }
}

void main() {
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
