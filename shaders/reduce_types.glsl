// The constants of a reduction, which its own shader and reduce.glsl both read.
#include "opcodes.glsl"
#include "packs.glsl"

layout(constant_id = 11) const uint REDUCER = REDUCE_SUM;
layout(constant_id = 12) const uint VALUE_TYPE = F32;  // Of the Program's result.
layout(constant_id = 13) const uint SUM_TYPE = F32;    // Of an accumulator.
layout(constant_id = 14) const uint OUTPUT_TYPE = F32;
layout(constant_id = 15) const uint OUTER_RANK = 0;
layout(constant_id = 16) const bool HAS_INNER = false;
layout(constant_id = 17) const uint COLUMNS = 1;

const uint DIVISOR_ARGUMENT = 11, OWN_ARGUMENTS = 12;
