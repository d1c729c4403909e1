// Joins values across the threads of a team, in a fixed order. Members are COLUMNS threads apart.
//
// Before including it, a family defines COLUMNS; VALUES, how many each thread brings; VALUE_WORDS,
// 1 or 2; JOINS_AGAIN, whether a value is joined more than once; and
// `uvec2 join(uint which, uvec2 a, uvec2 b)`.
#ifndef TEAM_GLSL
#define TEAM_GLSL

// A team is PARTS parts of NEAR members each. Those of a part share a subgroup.
const uint PART_THREADS = SUBGROUP > COLUMNS ? SUBGROUP : COLUMNS;
const uint NEAR = TEAM < PART_THREADS / COLUMNS ? TEAM : PART_THREADS / COLUMNS;
const uint PARTS = TEAM / NEAR;
// Parts meet in shared memory. Each member reads this many seats, and shuffles join the rest.
const uint READS = PARTS > NEAR ? PARTS / NEAR : 1;
const uint SEATS = PARTS > 1 ? GROUP / PART_THREADS * COLUMNS : 0;
shared uint seats[SEATS * VALUES * VALUE_WORDS + 1];

uvec2 team_values[4];

// `STEP(i);` for each i below COUNT, which is a constant up to 8, where STEP shuffles. NVIDIA's
// driver does not unroll a loop that holds a shuffle, so it gets copies, of which vk/link.hpp drops
// the surplus. A software driver compiles the loop several times sooner.
#define COPY(COUNT, STEP, I) if (COUNT > I) STEP(I);
#define EACH(COUNT, STEP)                                                                   \
  if (IS_SOFTWARE) {                                                                        \
    [[unroll]] for (uint each = 0; each < COUNT; ++each) STEP(each);                        \
  } else {                                                                                  \
    COPY(COUNT, STEP, 0u) COPY(COUNT, STEP, 1u) COPY(COUNT, STEP, 2u) COPY(COUNT, STEP, 3u) \
    COPY(COUNT, STEP, 4u) COPY(COUNT, STEP, 5u) COPY(COUNT, STEP, 6u) COPY(COUNT, STEP, 7u) \
  }

#ifdef NARROW_STORAGE
#define SHUFFLE(WHICH)                                                                    \
  if (WHICH < VALUES && bool(wanted >> WHICH & 1)) {                                      \
    others[WHICH].x = subgroupShuffleXor(team_values[WHICH].x, distance);                 \
    if (VALUE_WORDS == 2) others[WHICH].y = subgroupShuffleXor(team_values[WHICH].y, distance); \
  }

void join_pairs(uint wanted, uint distance) {
  uvec2 others[4];
  SHUFFLE(0) SHUFFLE(1) SHUFFLE(2) SHUFFLE(3)
  [[unroll]] for (uint which = 0; which < VALUES; ++which) {
    if (bool(wanted >> which & 1))
      team_values[which] = join(which, team_values[which], others[which]);
  }
}
#endif

// Across `count` neighbouring members, which share a subgroup.
void join_near(uint wanted, uint count) {
#ifdef NARROW_STORAGE
#define JOIN_LEVEL(LEVEL) if (1u << LEVEL < count) join_pairs(wanted, COLUMNS << LEVEL)
  EACH(7u, JOIN_LEVEL)
#endif
}

uint seat_of(uint which, uint part) {
  return which * VALUE_WORDS * SEATS + part * COLUMNS + thread_index() % COLUMNS;
}

void write_seat(uint which, uint part, uvec2 value) {
  seats[seat_of(which, part)] = value.x;
  if (VALUE_WORDS == 2) seats[seat_of(which, part) + SEATS] = value.y;
}

uvec2 read_seat(uint which, uint part) {
  return uvec2(seats[seat_of(which, part)],
               seats[seat_of(which, part) + (VALUE_WORDS - 1) * SEATS]);
}

// Over `READS` parts, NEAR apart. Runs of 8 keep the rounding error low.
uvec2 join_seats(uint which, uint first) {
  const uint RUN = READS < 8 ? READS : 8;
  uvec2 value;
  for (uint start = 0; start < READS; start += RUN) {
    uvec2 run = read_seat(which, first + start * NEAR);
    [[unroll]] for (uint k = 1; k < RUN; ++k) {
      run = join(which, run, read_seat(which, first + (start + k) * NEAR));
    }
    value = start == 0 ? run : join(which, value, run);
  }
  return value;
}

// Replaces each of `team_values` whose bit is set in `wanted` with the team's result. All threads
// of the group must call it.
void join_team(uint wanted) {
  const uint part = thread_index() / PART_THREADS, place = thread_index() / COLUMNS % NEAR;
  join_near(wanted, NEAR);
  if (PARTS > 1) {
    if (JOINS_AGAIN) barrier();
    [[unroll]] for (uint which = 0; which < VALUES; ++which) {
      if (bool(wanted >> which & 1) && place == 0) write_seat(which, part, team_values[which]);
    }
    barrier();
    [[unroll]] for (uint which = 0; which < VALUES; ++which) {
      if (bool(wanted >> which & 1)) {
        team_values[which] = join_seats(which, part / PARTS * PARTS + place % PARTS);
      }
    }
    join_near(wanted, PARTS / READS);
  }
}

#endif
