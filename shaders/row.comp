#version 460
#extension GL_GOOGLE_include_directive : require

// Any formula with row reductions and no column totals: softmax, the norms, cross-entropy.
#include "row.glsl"
