#version 460
#extension GL_GOOGLE_include_directive : require
// SortHitsKernel, laid out by gpu::SortGeometry.

#include "index.glsl"

layout(constant_id = 1) const bool FROM_INDICES = false;

const uint FROM = 0, TO = 2, COUNT = 4, RUN = 5, MERGED_RUN = 6, GROUP_HITS = 7, TEAM = 8;

shared uint places[gl_WorkGroupSize.x];

Address hit_at(uint index) {
  return advance(address_argument(FROM), index * (FROM_INDICES ? 4 : 8));
}

void main() {
  const uint run = FROM_INDICES ? 1 : argument(RUN);
  const uint slot = gl_LocalInvocationID.x & (argument(GROUP_HITS) - 1);
  const uint member = gl_LocalInvocationID.x >> findLSB(argument(GROUP_HITS));
  const uint number = group_index() * argument(GROUP_HITS) + slot;
  const uint self = min(number, argument(COUNT) - 1);
  const uint begin = self & ~(argument(MERGED_RUN) - 1);
  const uint end = min(begin + argument(MERGED_RUN), argument(COUNT));
  const uvec2 hit = FROM_INDICES ? uvec2(Word(hit_at(self)).bits, self) : Word2(hit_at(self)).bits;

  uint place = 0;
  for (uint start = begin + member * IN_FLIGHT * run; start < end;
       start += argument(TEAM) * IN_FLIGHT * run) {
    uvec4 before = uvec4(0);
    for (uint step = run; step != 0; step /= 2) {
      [[unroll]] for (uint i = 0; i < IN_FLIGHT; ++i) {
        const uint probe = start + i * run + before[i] + step - 1;
        const uint row = Word(hit_at(min(probe, end - 1))).bits;
        const bool precedes = row < hit.x || (row == hit.x && probe < self);
        if (probe < end && before[i] < run && precedes) before[i] += step;
      }
    }
    place += before.x + before.y + before.z + before.w;
  }
  places[gl_LocalInvocationID.x] = place;
  barrier();
  if (member != 0 || number != self) return;
  for (uint other = 1; other < argument(TEAM); ++other) {
    place += places[other * argument(GROUP_HITS) + slot];
  }
  Word2(advance(address_argument(TO), (begin + place) * 8)).bits = hit;
}
