// kernels/row.hpp, spread over threads as vk/row_plan.hpp says. Each thread of a team keeps PACKS
// packs of the row's head in registers. The rest is whole stretches, read again in each phase.
#include "packs.glsl"

// Packs a thread in each stretch: 0 if the head is the whole row.
layout(constant_id = 11) const uint STREAMED = 0;

const uint ROWS_ARGUMENT = 0, GROUP_ROWS_ARGUMENT = 1, HEAD_ARGUMENT = 2, OWN_ARGUMENTS = 3;
const uint SLOTS = PACKS + STREAMED, STRETCH = 4 * TEAM * STREAMED;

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

uvec2 join(uint which, uvec2 a, uvec2 b) {
  return uvec2(BITS(combine(which, REAL(a.x), REAL(b.x))), 0);
}

#include "team.glsl"

const uint TEAMS = GROUP / TEAM;
uint member;
// A team without a row must stay only if it meets other teams at barriers.
const bool MAY_LEAVE = PARTS == 1 || TEAM == GROUP;
bool is_live;  // Whether the team has a row.

uint stretch_start;

// The first PACKS slots take the head, and the others the current stretch. The head falls short of
// its slots by less than a stretch, or than one slot if there are no stretches.
Pack pack_in(uint slot) {
  const bool is_head = slot < PACKS;
  const uint first = is_head ? 4 * TEAM * slot : stretch_start + 4 * TEAM * (slot - PACKS);
  const bool is_whole = slot >= PACKS || slot + max(STREAMED, 1) < PACKS;
  return pack_of_run(first, member, TEAM, argument(HEAD_ARGUMENT), is_whole);
}

#ifdef COLUMN_TOTALS
const uint OUTPUT_COUNT = PORT_COUNT - INPUT_COUNT;
vec4 totals[PACKS * OUTPUT_COUNT];  // Of the head.
bool is_first_row;

Row total_row(uint port) {
  Row row = row_of(port);
  row.offset = group_index() * argument(WIDTH_ARGUMENT) * 4;
  return row;
}

// Stretches are summed in memory, each element by one thread alone: their group is one team.
void add_to_total(uint port, uint slot, Pack pack, vec4 value) {
  if (slot < PACKS) {
    totals[slot * OUTPUT_COUNT + port - INPUT_COUNT] += value;
  } else {
    if (!is_first_row) value += REAL(load(total_row(port), pack).low);
    store(total_row(port), pack, lanes(BITS(value)));
  }
}

shared vec4 team_totals[TEAMS > 1 ? GROUP * PACKS : 1];

// Adds the teams' sums in pairs, into the group's row of a total.
void store_total(uint output_index) {
  const uint port = INPUT_COUNT + output_index;
  if (port_at(port).kind != PORT_TOTAL) return;
  const uint thread = thread_index();
  if (TEAMS > 1) {
    barrier();
    [[unroll]] for (uint slot = 0; slot < PACKS; ++slot) {
      team_totals[slot * GROUP + thread] = totals[slot * OUTPUT_COUNT + output_index];
    }
    [[dont_unroll]] for (uint half_group = GROUP / 2; half_group >= TEAM; half_group /= 2) {
      barrier();
      [[unroll]] for (uint at = 0; at < PACKS * GROUP; at += GROUP) {
        if (thread < half_group) team_totals[at + thread] += team_totals[at + thread + half_group];
      }
    }
  }
  [[unroll]] for (uint slot = 0; slot < PACKS; ++slot) {
    const vec4 sums =
        TEAMS > 1 ? team_totals[slot * GROUP + thread] : totals[slot * OUTPUT_COUNT + output_index];
    if (thread < TEAM) store(total_row(port), pack_in(slot), lanes(BITS(sums)));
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

// What is the same all along a row is worked out once, ahead of the slots. A software driver is
// quicker to merge their copies of it than to compile one more.
const uint SLOT_PARTS = IS_SOFTWARE ? BOTH_PARTS : VARYING_PART;

void run_once_a_row(uint phase) {
  if (IS_SOFTWARE) {
    // Empty and not negated, so that vk/link.hpp drops the other branch.
  } else {
    run(0, phase, UNIFORM_PART, bvec4(true));
  }
}

// Takes the pack in a slot through a phase that gathers reductions.
void gather(uint slot, uint phase) {
  const Pack pack = pack_in(slot);
  run(slot, phase, SLOT_PARTS, in_row(pack));
  [[unroll]] for (uint which = 0; which < REDUCTION_COUNT; ++which) {
    const Reduction reduction = reduction_at(which);
    if (reduction.phase == phase) {
      const vec4 v =
          mix(vec4(identity(which)), REAL(registers[reduction.source].low), in_row(pack));
      const float whole = combine(which, combine(which, v.x, v.y), combine(which, v.z, v.w));
      team_values[which] = join(which, team_values[which], uvec2(BITS(whole)));
    }
  }
}

// And through the last.
void finish(uint slot, uint phase) {
  const Pack pack = pack_in(slot);
  run(slot, phase, SLOT_PARTS, in_row(pack));
  if (is_live) write_outputs(slot, pack);
}

// Each phase turns round, and so begins with what the one before left in the cache.
void hold_stretch(uint done, uint phase) {
  const uint last = argument(WIDTH_ARGUMENT) - STRETCH;
  stretch_start = phase % 2 == 0 ? argument(HEAD_ARGUMENT) + done : last - done;
  [[unroll]] for (uint slot = PACKS; slot < SLOTS; ++slot) hold(slot, pack_in(slot));
}

// Calls WORK on all of this thread's packs of the row.
#define SWEEP(WORK)                                                             \
  run_once_a_row(phase);                                                        \
  [[unroll]] for (uint slot = 0; slot < PACKS; ++slot) WORK(slot, phase);       \
  if (STREAMED > 0) {                                                           \
    const uint rest = argument(WIDTH_ARGUMENT) - argument(HEAD_ARGUMENT);       \
    [[dont_unroll]] for (uint done = 0; done < rest; done += STRETCH) {         \
      hold_stretch(done, phase);                                                \
      [[unroll]] for (uint slot = PACKS; slot < SLOTS; ++slot) WORK(slot, phase); \
    }                                                                           \
  }

void gather_phase(uint phase) {
  uint gathered = 0;
  [[unroll]] for (uint which = 0; which < REDUCTION_COUNT; ++which) {
    team_values[which] = uvec2(BITS(identity(which)), 0);
    gathered |= uint(reduction_at(which).phase == phase) << which;
  }
  SWEEP(gather)
  join_team(gathered);
  [[unroll]] for (uint which = 0; which < REDUCTION_COUNT; ++which) {
    if (bool(gathered >> which & 1)) row_results[which] = REAL(team_values[which].x);
  }
}

void last_phase(uint phase) { SWEEP(finish) }

// On that row, if it is before `end`.
void work_on_row(uint row, uint end) {
  is_live = MAY_LEAVE || row < end;
  if (MAY_LEAVE && row >= end) return;
  LOCATE(min(row, end - 1), 0, RANK - 1)
  [[unroll]] for (uint slot = 0; slot < PACKS; ++slot) hold(slot, pack_in(slot));
  EACH(LAST_PHASE, gather_phase)
  last_phase(LAST_PHASE);
}

void main() {
  member = thread_index() % TEAM;
  const uint team = TEAMS == 1 ? 0 : thread_index() / TEAM;
#ifdef COLUMN_TOTALS
  const uint first = group_index() * argument(GROUP_ROWS_ARGUMENT);
  const uint end = min(first + argument(GROUP_ROWS_ARGUMENT), argument(ROWS_ARGUMENT));
  if (first >= end) return;
  [[unroll]] for (uint at = 0; at < PACKS * OUTPUT_COUNT; ++at) totals[at] = vec4(0);
  [[dont_unroll]] for (uint row = first; row < end; row += TEAMS) {
    is_first_row = row == first;
    work_on_row(row + team, end);
  }
  EACH(OUTPUT_COUNT, store_total)
#else
  work_on_row(group_index() * TEAMS + team, argument(ROWS_ARGUMENT));
#endif
  report_fault();
}
