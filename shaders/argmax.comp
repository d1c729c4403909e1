#version 460
#extension GL_GOOGLE_include_directive : require

// The first maximum, as the largest of the keys that kernels/reduce.hpp defines.
#include "reduce_types.glsl"

const bool TAKES_KEYS = VALUE_TYPE == I64;
const bool IGNORES_REPEATS = true;

// A real's rank is held less this, so that a negative NaN wraps round to the top with the others.
const uint BIAS = 0x800000u, NAN_RANK = INFINITY_BITS - BIAS + 1;

// An i32 that orders as the value does, with NaN above all else and both zeros equal.
uvec4 rank_of(uvec4 bits) {
  if (VALUE_TYPE != F32) return VALUE_TYPE == U32 ? bits ^ SIGN_BIT : bits;
  const uvec4 rank = mix(bits - BIAS, SIGN_BIT - BIAS - bits, lessThan(ivec4(bits), ivec4(0)));
  return uvec4(min(ivec4(rank), int(NAN_RANK)));
}

Lanes merge(Lanes a, Lanes b) { return choose(wide_less(a, b), b, a); }

// Until it settles, a lane holds its best rank and the step that had it. A lane that never meets an
// element names a later column than any that does, so it loses every tie.
Lanes start(uint step) { return splat(uvec2(TAKES_KEYS ? 0 : step, SIGN_BIT)); }

Lanes take(Lanes best, Lanes values, uint step, bvec4 live) {
  if (TAKES_KEYS) return choose(live, merge(best, values), best);
  const uvec4 rank = rank_of(values.low);
  return choose(both(live, integer_less(best.high, rank, I32)), Lanes(uvec4(step), rank), best);
}

Lanes settle(Lanes best) {
  if (TAKES_KEYS) return best;
  const uvec4 real_rank =
      mix(best.high + BIAS, uvec4(~SIGN_BIT), equal(best.high, uvec4(NAN_RANK)));
  const uvec4 index = HAS_INNER ? best.low : 4 * best.low + uvec4(0, 1, 2, 3);
  return Lanes(~index, VALUE_TYPE == F32 ? real_rank : best.high);
}

Lanes finish(Lanes best) { return OUTPUT_TYPE == I64 ? best : lanes(~best.low); }

#include "reduce.glsl"
