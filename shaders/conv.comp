#version 450
#extension GL_GOOGLE_include_directive : require

#include "conv.glsl"
#include "matmul_plain.glsl"
