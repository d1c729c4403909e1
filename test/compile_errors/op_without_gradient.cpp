// error: the op has no gradient for this argument, pass detach(e)
#include "mistake.hpp"

auto mistake(const tk::Var<float, tk::Cpu>& x) { return tk::rms_norm_back(x, x, 1e-5); }
