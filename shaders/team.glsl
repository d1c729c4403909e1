// Joins values across the threads of a team, in a fixed order. Members are COLUMNS threads apart.
//
// Before including it, a family defines COLUMNS; VALUES, how many each thread brings; VALUE_WORDS,
// 1 or 2; and `uvec2 join(uint which, uvec2 a, uvec2 b)`.
#ifndef TEAM_GLSL
#define TEAM_GLSL

// Threads this far apart are joined through shared memory, RADIX at a time.
const uint FAR = SUBGROUP > COLUMNS ? SUBGROUP : COLUMNS;
const uint RADIX = 8;
const uint SEATS = COLUMNS * TEAM > FAR ? GROUP / FAR * COLUMNS : 0;
shared uint seats[SEATS * VALUES * VALUE_WORDS + 1];

uvec2 team_values[VALUES + 1];

// One round, among the threads that are multiples of `gap` apart. Those nearer already agree.
void join_far(uint wanted, uint gap) {
  const uint count = min(RADIX, COLUMNS * TEAM / gap);
  const uint thread = thread_index(), column = thread % COLUMNS, rank = thread / gap;
  [[unroll]] for (uint word = 0; word < VALUES * VALUE_WORDS; ++word) {
    if (bool(wanted >> word / VALUE_WORDS & 1) && thread % gap == column) {
      seats[word * SEATS + rank * COLUMNS + column] = team_values[word / VALUE_WORDS][word % VALUE_WORDS];
    }
  }
  barrier();
  [[unroll]] for (uint which = 0; which < VALUES; ++which) {
    if (bool(wanted >> which & 1)) {
      [[unroll]] for (uint other = 0; other < RADIX; ++other) {
        if (other < count) {
          const uint seat = which * VALUE_WORDS * SEATS + (rank / count * count + other) * COLUMNS + column;
          const uvec2 value = uvec2(seats[seat], seats[seat + (VALUE_WORDS - 1) * SEATS]);
          team_values[which] = other == 0 ? value : join(which, team_values[which], value);
        }
      }
    }
  }
  barrier();
}

// Replaces each of `team_values` whose bit is set in `wanted` with the team's result. All threads of
// the group must call it.
void join_team(uint wanted) {
#ifdef NARROW_STORAGE
  const uint NEAR = COLUMNS * TEAM < SUBGROUP ? COLUMNS * TEAM : SUBGROUP;
  [[unroll]] for (uint level = 0; level < 7; ++level) {
    [[unroll]] for (uint which = 0; which < VALUES; ++which) {
      if (COLUMNS << level < NEAR && bool(wanted >> which & 1)) {
        const uvec2 own = team_values[which];
        uvec2 other = uvec2(subgroupShuffleXor(own.x, COLUMNS << level), 0);
        if (VALUE_WORDS == 2) other.y = subgroupShuffleXor(own.y, COLUMNS << level);
        team_values[which] = join(which, own, other);
      }
    }
  }
#endif
  const uint LEFT = COLUMNS * TEAM / FAR;
  const uint ROUNDS = LEFT > 512 ? 4 : LEFT > 64 ? 3 : LEFT > 8 ? 2 : LEFT > 1 ? 1 : 0;
  [[unroll]] for (uint round = 0; round < ROUNDS; ++round) join_far(wanted, FAR << 3 * round);
}

#endif
