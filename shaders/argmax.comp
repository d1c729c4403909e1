#version 460
#extension GL_GOOGLE_include_directive : require

// The first maximum, as the largest of the keys that kernels/reduce.hpp defines.
#include "reduce_types.glsl"

const bool TAKES_KEYS = VALUE_TYPE == I64;

// An i32 that orders as the value does, with NaN above all else and both zeros equal.
uvec4 rank_of(uvec4 bits) {
  if (VALUE_TYPE != F32) return VALUE_TYPE == U32 ? bits ^ SIGN_BIT : bits;
  const uvec4 rank = mix(bits, SIGN_BIT - bits, greaterThanEqual(bits, uvec4(SIGN_BIT)));
  return mix(rank, uvec4(~SIGN_BIT), is_nan(REAL(bits)));
}

Lanes merge(Lanes a, Lanes b) { return choose(wide_less(a, b), b, a); }

// Until it settles, a lane holds its best rank and the pack that had it. A lane that never meets an
// element names a later column than any that does, so it loses every tie.
Lanes start(uint pack) { return splat(uvec2(TAKES_KEYS ? 0 : pack, SIGN_BIT)); }

Lanes take(Lanes best, Lanes values, uint pack, bvec4 live) {
  if (TAKES_KEYS) return choose(live, merge(best, values), best);
  const uvec4 rank = rank_of(values.low);
  return choose(both(live, integer_less(best.high, rank, I32)), Lanes(uvec4(pack), rank), best);
}

Lanes settle(Lanes best) {
  return TAKES_KEYS ? best : Lanes(~(4 * best.low + uvec4(0, 1, 2, 3)), best.high);
}

Lanes finish(Lanes best) { return OUTPUT_TYPE == I64 ? best : lanes(~best.low); }

#include "reduce.glsl"
