#version 460
#extension GL_GOOGLE_include_directive : require

// Any elementwise formula.
#include "map.glsl"
