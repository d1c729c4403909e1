#version 460
#extension GL_GOOGLE_include_directive : require

// Sums: floats in f32, integers in i64.
#include "reduce_types.glsl"

const bool IGNORES_REPEATS = false;

Lanes start(uint step) { return lanes(uvec4(0)); }

Lanes merge(Lanes a, Lanes b) {
  return SUM_TYPE == F32 ? lanes(BITS(real_add(REAL(a.low), REAL(b.low)))) : wide_add(a, b);
}

Lanes take(Lanes sums, Lanes values, uint step, bvec4 live) {
  const Lanes terms = VALUE_TYPE == SUM_TYPE ? values : extend(values.low, VALUE_TYPE);
  return choose(live, merge(sums, terms), sums);
}

Lanes settle(Lanes sums) { return sums; }

Lanes finish(Lanes sums) {
  if (SUM_TYPE != F32) return sums;
  return lanes(BITS(real_divide(REAL(sums.low), vec4(REAL(argument(DIVISOR_ARGUMENT))))));
}

#include "reduce.glsl"
