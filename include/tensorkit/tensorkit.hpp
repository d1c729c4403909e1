#pragma once

// Everything device-neutral, and tensorkit::Cpu. Needs Eigen alone.

#include "tensorkit/core/tensor.hpp"
#include "tensorkit/cpu/cpu.hpp"
#include "tensorkit/expr/activations.hpp"
#include "tensorkit/expr/primitives.hpp"
#include "tensorkit/graph/graph.hpp"
#include "tensorkit/ops/adamw.hpp"
#include "tensorkit/ops/create.hpp"
#include "tensorkit/ops/cross_entropy.hpp"
#include "tensorkit/ops/evaluate.hpp"
#include "tensorkit/ops/matmul.hpp"
#include "tensorkit/ops/print.hpp"
#include "tensorkit/ops/random.hpp"
#include "tensorkit/ops/reduce.hpp"
#include "tensorkit/ops/rms_norm.hpp"
