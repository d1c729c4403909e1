#version 460
#extension GL_GOOGLE_include_directive : require

// Maxima and minima. NaN wins.
#include "reduce_types.glsl"

const bool IS_MINIMUM = REDUCER == REDUCE_MINIMUM;
const bool IGNORES_REPEATS = true;

Lanes start(uint step) {
  if (SUM_TYPE == F32) return lanes(uvec4(IS_MINIMUM ? INFINITY_BITS : INFINITY_BITS | SIGN_BIT));
  const uint flip = IS_MINIMUM ? ~0u : 0;
  return splat(uvec2((SUM_TYPE == I32 ? SIGN_BIT : 0) ^ flip, SIGN_BIT ^ flip));
}

Lanes merge(Lanes a, Lanes b) {
  if (SUM_TYPE == F32) {
    const vec4 x = REAL(a.low), y = REAL(b.low);
    return lanes(BITS(IS_MINIMUM ? real_minimum(x, y) : real_maximum(x, y)));
  }
  const bvec4 is_less = SUM_TYPE == I64 ? wide_less(a, b) : integer_less(a.low, b.low, SUM_TYPE);
  return choose(equal(is_less, bvec4(IS_MINIMUM)), a, b);
}

Lanes take(Lanes sums, Lanes values, uint step, bvec4 live) {
  return choose(live, merge(sums, values), sums);
}

Lanes settle(Lanes sums) { return sums; }

Lanes finish(Lanes sums) { return sums; }

#include "reduce.glsl"
