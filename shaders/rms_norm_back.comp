#version 460
#extension GL_GOOGLE_include_directive : require

// Row formulas that also add up columns, as a norm's backward pass does for its weight's gradient.
#define COLUMN_TOTALS
#include "row.glsl"
