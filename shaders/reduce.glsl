// kernels/reduce.hpp, spread over threads as gpu::ReduceGeometry says.
//
// Include it after reduce_types.glsl and these definitions:
//   IGNORES_REPEATS                  whether a value that is taken again, later, changes nothing
//   Lanes start(uint step)           a thread's state before its first step
//   Lanes take(Lanes state, Lanes values, uint step, bvec4 live)    with the steps in rising order
//   Lanes settle(Lanes state)        from that state to accumulators
//   Lanes merge(Lanes a, Lanes b)    joins accumulators
//   Lanes finish(Lanes sums)         gives what is stored

const uint TEAMS_ARGUMENT = 0, STEPS_ARGUMENT = 1, PIECE_STEPS_ARGUMENT = 2, PIECES_ARGUMENT = 3;
const uint BLOCKS_ARGUMENT = 6, OUTPUT_ARGUMENT = 9;
const uint SLOTS = PACKS;

#include "space.glsl"

// With an inner axis, each lane has a result of its own.
const uint VALUES = HAS_INNER ? 4 : 1;
const uint VALUE_WORDS = SUM_TYPE == I64 ? 2 : 1;
const bool JOINS_AGAIN = false;
const uint REDUCED_END = HAS_INNER ? RANK - 1 : RANK;

uvec2 lane_of(Lanes sums, uint lane) { return uvec2(sums.low[lane], sums.high[lane]); }
uvec2 join(uint which, uvec2 a, uvec2 b) { return lane_of(merge(splat(a), splat(b)), 0); }

#include "team.glsl"

// Lanes past the end repeat earlier elements, unless they are an index's or part of a vector.
bool needs_no_mask() {
  bool repeats = IGNORES_REPEATS;
  [[unroll]] for (uint port = 0; port < INPUT_COUNT; ++port) {
    if (RAGGED && (walk_of(port) == PACKED || port_at(port).kind == PORT_INDEX)) repeats = false;
  }
  return repeats;
}

// Over this thread's share of the steps [first, end).
Lanes gather(uint first, uint end) {
  Lanes sums = start(first);
  [[dont_unroll]] for (uint step = first; step < end; step += TEAM * PACKS) {
    uint packs[PACKS];
    [[unroll]] for (uint slot = 0; slot < PACKS; ++slot) {
      LOCATE(min(step + slot * TEAM, end - 1), OUTER_RANK, REDUCED_END)
      packs[slot] = position[RANK - 1];
      hold(slot, pack_at_position());
    }
    [[unroll]] for (uint slot = 0; slot < PACKS; ++slot) {
      const Pack pack = pack_of_row(packs[slot], argument(WIDTH_ARGUMENT));
      const bvec4 live = both(bvec4(slot == 0 || step + slot * TEAM < end), in_row(pack));
      run(slot, 0, BOTH_PARTS, live);
      const Lanes values = registers[port_at(INPUT_COUNT).source];
      sums = take(sums, values, step + slot * TEAM, either(live, bvec4(needs_no_mask())));
    }
  }
  return settle(sums);
}

void main() {
  const uint width = argument(WIDTH_ARGUMENT);
  const uint thread = thread_index(), member = thread / COLUMNS % TEAM;
  const uint team = group_index() * (GROUP / (COLUMNS * TEAM)) + thread / (COLUMNS * TEAM);
  uint result = team, inner_pack = 0;
  if (HAS_INNER) {
    inner_pack = split(result, BLOCKS_ARGUMENT) * COLUMNS + thread % COLUMNS;
    position[RANK - 1] = inner_pack;
  }
  const bool is_live = team < argument(TEAMS_ARGUMENT) && inner_pack < (width + 3) / 4;
  uint outer = result;
  const uint first = split(outer, PIECES_ARGUMENT) * argument(PIECE_STEPS_ARGUMENT);
  const uint end = min(first + argument(PIECE_STEPS_ARGUMENT), argument(STEPS_ARGUMENT));
  LOCATE(outer, 0, OUTER_RANK)

  Lanes sums = gather(first + member, is_live ? end : 0);
  if (!HAS_INNER) {
    sums = merge(sums, Lanes(sums.low.zwxy, sums.high.zwxy));
    sums = merge(sums, Lanes(sums.low.yxwz, sums.high.yxwz));
  }
  [[unroll]] for (uint lane = 0; lane < VALUES; ++lane) team_values[lane] = lane_of(sums, lane);
  join_team(0xF);
  [[unroll]] for (uint lane = 0; lane < VALUES; ++lane) {
    sums.low[lane] = team_values[lane].x;
    sums.high[lane] = team_values[lane].y;
  }

  if (is_live && member == 0) {
    const uint size = size_of(OUTPUT_TYPE);
    const Row row = Row(address_argument(OUTPUT_ARGUMENT), result * (HAS_INNER ? width : 1) * size,
                        size, OUTPUT_TYPE, HAS_INNER ? DENSE : UNIFORM);
    store(row, pack_of_row(inner_pack, width), finish(sums));
  }
  report_fault();
}
