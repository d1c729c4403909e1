#version 460
#extension GL_GOOGLE_include_directive : require

// The first maximum, as the largest of the keys that kernels/reduce.hpp defines.
#include "reduce_types.glsl"

const uvec2 IDENTITY = uvec2(0, SIGN_BIT);

// An i32 that orders as the value does, with NaN above all else and both zeros equal.
uvec4 rank_of(uvec4 bits) {
  if (VALUE_TYPE != F32) return VALUE_TYPE == U32 ? bits ^ SIGN_BIT : bits;
  const uvec4 rank = mix(bits, SIGN_BIT - bits, greaterThanEqual(bits, uvec4(SIGN_BIT)));
  return mix(rank, uvec4(~SIGN_BIT), is_nan(REAL(bits)));
}

Lanes merge(Lanes a, Lanes b) { return choose(wide_less(a, b), b, a); }

Lanes take(Lanes best, Lanes values, uvec4 columns) {
  return merge(best, VALUE_TYPE == I64 ? values : Lanes(~columns, rank_of(values.low)));
}

Lanes finish(Lanes best) { return OUTPUT_TYPE == I64 ? best : lanes(~best.low); }

#include "reduce.glsl"
