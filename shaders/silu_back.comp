#version 460
#extension GL_GOOGLE_include_directive : require

// The map for SiLU's gradient, whose formula arrives as a Program like any other. It holds only
// the f32 opcodes which that needs, at under half the size, and it serves every formula that
// needs no more.
#define BASIC_OPS_ONLY
#include "map.glsl"
