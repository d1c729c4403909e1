#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_bfloat16 : require

// A device with cooperative matrices has narrow storage.
#ifndef NARROW_STORAGE
#define NARROW_STORAGE
#endif
#define REAL bfloat16_t
#include "conv.glsl"
#include "matmul_cooperative.glsl"
